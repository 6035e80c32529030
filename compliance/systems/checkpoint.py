"""`checkpoint`: forward and backward under `checkpoint(use_reentrant=False)`."""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from torch.utils import checkpoint

from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause, notes_on
from compliance.engine.failures import Skip
from compliance.engine.phases import Seeds
from compliance.engine.sample import Op
from compliance.engine.tracing import Trace
from compliance.explaining import answers
from compliance.explaining.known_errors import UNDER_CHECKPOINT
from compliance.explaining.parting import Comparison, Parting
from compliance.explaining.recording import Recording
from compliance.explaining.traits import ON_PLAIN_TENSORS
from compliance.numerics.agreement import SAME_STEPS, Values
from compliance.systems.converted import Converter, forward_and_backward
from compliance.systems.derivatives import require_derivative
from compliance.systems.following import FollowedSystem, with_draws
from compliance.systems.harness import SystemRun
from compliance.systems.series import state_after

_DRAWS = 32  # for an op that may choose a branch by Python's random numbers, and so agree by luck
Around = Callable[[Callable[[], object]], object]  # runs one pass through the op


class _Drawing(Converter):
    """With `around`, the op runs in a checkpoint."""

    def __init__(self, reseed: Callable[[], None], around: Around | None) -> None:
        self._reseed, self._around = reseed, around

    def through(self, op: Op) -> Op:
        def run(*args: object, **kwargs: object) -> object:
            self._reseed()
            if (around := self._around) is None:
                return op(*args, **kwargs)
            return checkpoint.checkpoint(
                lambda *args: around(lambda: op(*args, **kwargs)), *args, use_reentrant=False
            )

        return run


class Checkpoint(FollowedSystem):
    agreement = SAME_STEPS
    traits = replace(ON_PLAIN_TENSORS, own_errors=UNDER_CHECKPOINT)
    takes_any_tensor = True
    leaves_tensors = False

    def runs(self, call: Call) -> Iterator[SystemRun]:
        require_derivative(call)

        def answers(seeds: Seeds, draw: int = 0, around: Around | None = None) -> Values:
            converter = _Drawing(functools.partial(self.subject.reseed, draw), around)
            values = forward_and_backward(call, seeds, converter)
            return values | state_after(call, self.sample_set.captured)

        if (plain := self.record(lambda: answers(call.seeds[0]))).error is not None:
            raise Skip(
                f"nothing to differentiate: backward raises {wording.first_line(plain.error)}"
            )
        for draw in range(_DRAWS if self._has_drawn_outside_torch() else 1):
            expected = functools.partial(answers, call.seeds[0], draw)
            self._run_with = expected
            actual = functools.partial(expected, lambda run: run())
            when = "it runs in a checkpoint, which runs it again in backward"
            yield SystemRun(when, actual, expected, call.given, None if draw else plain.value)

    def _has_drawn_outside_torch(self) -> bool:
        """In the latest call."""
        after = random.random(), np.random.random()
        self.subject.reseed()
        return after != (random.random(), np.random.random())

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        """torch sees only that other tensors are saved. The two passes show where that starts."""
        cause = super().refusal(run, error)
        if cause.rule != "recomputed-differently":
            return cause
        passes: list[tuple[Recording, Trace]] = []

        def following(action: Callable[[], object]) -> object:
            recording = Recording()
            passes.append((recording, trace := recording.follow(action)))
            if trace.log.error is not None:
                raise trace.log.error
            return trace.log.value

        with checkpoint.set_checkpoint_early_stop(False):
            self.record(lambda: self._run_with(following))
        said = cause.notes[-1:]
        if len(passes) < 2:
            return cause
        (first, first_trace), (again, trace_again) = passes[:2]
        if site := next(answers.branches(first_trace, trace_again), None):
            message = "the recomputation takes another branch than forward did"
            return with_draws(replace(cause, message=message, site=site, notes=said), first)
        if parting := Comparison(first, again, self.differs).parting(()):
            return replace(cause, site=parting.place.site, notes=(*notes_on(parting.place), *said))
        return cause

    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        rule = "updated-twice" if parting.kind == "update" else "recomputed-differently"
        return parting.cause(rule, "checkpoint", how)


CHECK = Checkpoint
