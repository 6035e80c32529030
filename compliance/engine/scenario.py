"""One way through one phase of a sample, run with any mix of plain and wrapped tensors."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from compliance import private
from compliance.engine import wording
from compliance.engine.sample import Sample, bits
from compliance.numerics.comparison import except_overflow
from subclasses import location
from subclasses.location import Place
from subclasses.recorder import Event, Log, Recorder, SuspectWrite, is_raw_read
from subclasses.wrapper import wrap

_ALWAYS_WRAPPED = -1  # as origins: a tensor that is wrapped in every mix derives from all inputs


@dataclass(frozen=True)
class Mismatch:
    message: str
    raised_at: Place | None = None


@dataclass(slots=True)
class Observation:
    """What one mixed run showed. It holds no tensor, so it is cheap to keep."""

    events: Sequence[Event] = ()
    suspects: Sequence[SuspectWrite] = ()
    trace: Sequence[str] = ()
    uses_scratch: bool = False  # a written plain tensor met a wrapper, or a plain one was returned
    mismatch: Mismatch | None = None
    stopped: bool = False  # the run raised
    unseen: str | None = None  # what could not be looked at, and why


class EarlierPhaseFailed(Exception):
    """The run never reached this phase. The earlier phase's check reports why."""


class Scenario(abc.ABC):
    """A mix is a mask over `sources`: the sample's tensors, then the cotangents or tangents."""

    def __init__(self, sample: Sample, sources: int, main: bool) -> None:
        self.sample = sample
        self.sources = sources
        self.forced = sample.mutated & sample.mixable  # wrapped whenever anything is
        self.main = main
        self.is_one_of_many = not main  # the number of such scenarios grows with the tensors
        self.has_stand_in = False
        self.observations: dict[tuple[int, bool], Observation] = {}
        self._reference: Log | None = None

    @property
    @abc.abstractmethod
    def label(self) -> Hashable:
        """What tells this scenario from the check's others."""

    @abc.abstractmethod
    def describe(self) -> str | None:
        """How the scenario departs from the sample, such as "only `x` requires grad"."""

    @abc.abstractmethod
    def run(self, mix: int, *, scratch: bool = False, alone: bool = False) -> Log:
        """The log's value is a list of leaves. With `alone`, nothing is shared with other runs."""

    @abc.abstractmethod
    def value_name(self, index: int) -> str:
        """What to call one of the leaves."""

    def source_name(self, index: int) -> str:
        return self.sample.names[index]

    def stand_in(self) -> Sequence[Any] | None:
        """Another scenario's plain values, which this one should repeat, if `has_stand_in`.

        Freezing an input changes no value. An all-wrapped run that gives these needs no plain run.
        """
        return None

    def earlier_mismatch(self, mix: int) -> bool:
        """Whether an earlier phase already goes wrong with this mix."""
        return False

    @property
    def reference(self) -> Log:
        """The run on plain tensors."""
        if self._reference is None:
            self._reference = self.run(0)
            if self._reference.error is not None:
                self._reference = self.run(0, alone=True)
        return self._reference

    @property
    def plain_error(self) -> Exception | None:
        """Why it fails on plain tensors. Any finished mixed run shows that it does not."""
        if any(not seen.stopped for seen in self.observations.values()):
            return None
        return self.reference.error

    def observe(self, mix: int, *, scratch: bool = False) -> Observation:
        key = mix, scratch
        if key not in self.observations:
            self.observations[key] = self._observe_scratch(mix) if scratch else self.judge(mix)
        return self.observations[key]

    def judge(self, mix: int, log: Log | None = None) -> Observation:
        """Compares the mix's run, made here unless it is given, with the plain run."""
        if mix == self.sources and self.has_stand_in:
            log = log or self.run(mix)
            if self.agrees_with_stand_in(log):
                return _observation_of(log, ())
        expected = self.reference
        if expected.error is not None:
            return Observation(stopped=True)
        log = log or self.run(mix)
        if isinstance(log.error, EarlierPhaseFailed):
            return Observation(stopped=True, unseen=str(log.error))
        mismatch = unseen = None
        if log.error is None:
            suspect = not self.sample.subject.comparer.agree(log.value, expected.value)
        else:
            suspect = not is_raw_read(log.error)
        if suspect and not self.earlier_mismatch(mix):
            log, mismatch, unseen = self._confirm(mix)
        events = self._located(log.events, mix, scratch=False)
        return _observation_of(log, events, mismatch, unseen)

    def agrees_with_stand_in(self, log: Log) -> bool:
        if log.error is not None or log.events:
            return False
        expected = self.stand_in()
        return expected is not None and self.sample.subject.comparer.agree(log.value, expected)

    def mixed(
        self, tensors: list[torch.Tensor], mix: int, recorder: Recorder, first: int = 0
    ) -> list[torch.Tensor]:
        """Wraps those of the tensors that are in the mix. `first` is the first one's source."""
        for i in bits(mix >> first & (1 << len(tensors)) - 1):
            source = 1 << first + i
            origins = _ALWAYS_WRAPPED if source & self.forced else source
            tensors[i] = wrap(tensors[i], origins, recorder)
        return tensors

    def _observe_scratch(self, mix: int) -> Observation:
        if self.plain_error:
            return Observation(stopped=True)
        log = self.run(mix, scratch=True)
        if log.error is not None:
            log = self.run(mix, scratch=True, alone=True)
        resizes = [event for event in log.events if event.rule == "resize"]
        observation = Observation(self._located(resizes, mix, scratch=True))
        if log.error is not None and not self.observe(mix).stopped:
            problem = wording.first_line(log.error)
            observation.unseen = f"resizes of scratch tensors were not looked for: {problem}"
        return observation

    def _confirm(self, mix: int) -> tuple[Log, Mismatch | None, str | None]:
        """Runs again from scratch, twice each way, to tell a mismatch from chance."""
        with private.deterministic():
            plain, wrapped, again, wrapped_again = [self.run(m, alone=True) for m in (0, mix) * 2]
        if error := plain.error or again.error:
            problem = (
                f"the op cannot be run twice, even on plain tensors: {wording.first_line(error)}"
            )
            return wrapped, None, problem
        if error := wrapped.error or wrapped_again.error:
            if is_raw_read(error) or isinstance(error, EarlierPhaseFailed):
                return wrapped, None, None
            message = f"with a subclass the op raises {wording.first_line(error)}"
            return wrapped, Mismatch(message, location.where_raised(error)), None
        counts = [len(log.value) for log in (plain, wrapped, again, wrapped_again)]
        if counts[0] == counts[2] != counts[1]:
            message = f"with a subclass the op gives {counts[1]} values, not {counts[0]}"
            return wrapped, Mismatch(message), None
        values = zip(plain.value, wrapped.value, again.value, wrapped_again.value, strict=False)
        return wrapped, *self._first_stable_difference(list(values))

    def _first_stable_difference(self, values: list[Any]) -> tuple[Mismatch | None, str | None]:
        difference = self.sample.subject.comparer.difference
        unseen = None
        for index, (plain, wrapped, again, wrapped_again) in enumerate(values):
            stable = not difference(again, plain) and not difference(wrapped_again, wrapped)
            if not stable:
                unseen = f"{self.value_name(index)} differs from run to run, so it was not compared"
            if difference(again, plain, values=False):
                continue
            if how := difference(except_overflow(wrapped, plain), plain, values=stable):
                return Mismatch(f"with a subclass {self.value_name(index)} {how}"), unseen
            if stable and difference(wrapped, plain):
                unseen = f"{self.value_name(index)} was not compared where it overflows float16"
        return None, unseen

    def _located(self, events: list[Event], mix: int, scratch: bool) -> list[Event]:
        """A fault in one of torch's own backward formulas belongs to a line of the forward."""
        if not any(event.node and event.place.user is None for event in events):
            return events
        with torch.autograd.set_detect_anomaly(True, check_nan=False):
            traced = self.run(mix, scratch=scratch, alone=True).events
        rules = {event.rule for event in events}
        return [event for event in traced if event.rule in rules] or events


def _observation_of(
    log: Log, events: Sequence[Event], mismatch: Mismatch | None = None, unseen: str | None = None
) -> Observation:
    uses_scratch = log.meets_scratch or torch.Tensor in map(type, log.value or ())
    stopped = log.error is not None
    return Observation(events, log.suspects, log.trace, uses_scratch, mismatch, stopped, unseen)


def parts_of(mask: int, *, alone_too: bool = True) -> list[int]:
    """The parts of `mask` that lack one member, then those that have only one."""
    singles = [1 << index for index in bits(mask)]
    parts = dict.fromkeys([*(mask ^ single for single in singles), *singles * alone_too])
    return [part for part in parts if part not in (0, mask)]
