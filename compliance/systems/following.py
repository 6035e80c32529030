"""The systems that explain a wrong answer by following both runs operator by operator."""

import abc
from dataclasses import replace

from torch import Tensor

from compliance.engine import wording
from compliance.engine.causes import Cause
from compliance.explaining.parting import Comparison, Parting
from compliance.explaining.recording import Recording
from compliance.numerics.agreement import Values, difference
from compliance.systems.base import System
from compliance.systems.harness import SystemRun


class FollowedSystem(System):
    @abc.abstractmethod
    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        """What it means under this system that the runs part there."""

    def recorded(self, run: SystemRun) -> tuple[Recording, Values]:
        """The system's run, and its answers."""
        recording = Recording()
        self.empty_caches()
        return recording, recording.follow(run.actual).log.value or {}

    def differs(self, actual: Tensor, expected: Tensor) -> bool:
        """Whether two tensors on the way to the answers are further apart than rounding."""
        comparer, agreement = self.subject.comparer, replace(self.agreement, dtypes=False)
        slack = {"": comparer.small_slack(expected)}
        return bool(difference(comparer, {"": actual}, {"": expected}, agreement, slack))

    def wrong_among(self, actual: Values, expected: Values) -> list[Tensor]:
        """Those of the plain run's tensors that the system did not give."""
        pairs = ((actual.get(name), it) for name, it in expected.items() if isinstance(it, Tensor))
        return [it for got, it in pairs if isinstance(got, Tensor) and self.differs(got, it)]

    def wrong_answer(self, run: SystemRun, how: str) -> Cause:
        branch = super().wrong_answer(run, how)
        under, actual = self.recorded(run)
        plain = Recording()
        self.empty_caches()
        wrong = self.wrong_among(actual, plain.follow(run.expected).log.value or {})
        if (parting := Comparison(plain, under, self.differs).parting(wrong)) is None:
            return with_draws(branch, plain)
        cause = with_draws(self.cause_at(parting, under, how), plain)
        if branch.site is None or branch.site == cause.site:
            return cause
        note = f"the two runs take different branches at {wording.shown_site(branch.site)}"
        return replace(cause, notes=(*cause.notes, note), torch_gap=False)


def with_draws(cause: Cause, recording: Recording) -> Cause:
    """With a note on the first random number that torch knows nothing of."""
    if not recording.draws or recording.draws[0] == cause.site:
        return cause
    note = f"a random number is drawn outside torch at {wording.shown_site(recording.draws[0])}"
    return replace(cause, notes=(*cause.notes, note))
