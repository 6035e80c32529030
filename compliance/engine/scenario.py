"""One way through one phase of a sample. It makes each mix's run once, and keeps what it showed."""

import abc
import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from compliance.engine import judging, wording
from compliance.engine.confirming import Confirmation
from compliance.engine.conversions import Conversion, Wrapping, WrappingScratchToo
from compliance.engine.failures import PlainFailure
from compliance.engine.judging import EarlierPhaseFailed, Mismatch, Observation, Observations
from compliance.engine.phases import Pass
from compliance.engine.roles import Calls
from compliance.engine.sample import Sample
from compliance.numerics.agreement import SAME_STEPS, Values
from compliance.numerics.comparison import other_keys
from compliance.progress import RUNS
from subclasses import location
from subclasses.recorder import Log, is_raw_read


class Scenario(abc.ABC):
    """A mix is the part of `sources` that a run converts.

    The main scenario is the sample as given. There are as many others as there are tensors, unless
    `is_one_of_many` is false. With a `stand_in`, it may need no plain run of its own.
    """

    label: Hashable  # what tells it from the check's others
    has_stand_in = False

    def __init__(self, sample: Sample, sources: TensorSet, *, main: bool, few: bool = False):
        self.sample = sample
        self.sources = sources
        self.forced = sample.mutated & sample.mixable  # converted whenever anything is
        self.main = main
        self.is_one_of_many = not (main or few)
        self.observations: Observations = {}
        self._reference: Log | None = None

    @abc.abstractmethod
    def describe(self) -> str | None:
        """How it departs from the sample, such as "only `x` requires grad"."""

    @abc.abstractmethod
    def run(self, mix: TensorSet, scratch: bool = False, alone: bool = False) -> Log:
        """The log's value is a list of leaves. With `alone`, nothing is shared with other runs."""

    @abc.abstractmethod
    def value_name(self, index: int) -> str:
        """What to call one of the leaves."""

    def source_name(self, index: int) -> str:
        return self.sample.names[index]

    def conversion(self, mix: TensorSet, scratch: bool, made: Pass | None = None) -> Conversion:
        after = made.conversion if made else None
        return (WrappingScratchToo if scratch else Wrapping)(mix, after, self.forced)

    @abc.abstractmethod
    def survey(self) -> Calls:
        """The operator calls of the all-wrapped run."""

    def stand_in(self) -> Sequence[object] | None:
        """Another scenario's plain values, which this one should repeat.

        Freezing an input changes no value. An all-wrapped run that gives these needs no plain run.
        """
        return None

    def earlier_mismatch(self, mix: TensorSet) -> bool:
        """Whether an earlier phase already goes wrong with this mix."""
        return False

    @property
    def reference(self) -> Log:
        """The run on plain tensors."""
        if self._reference is None:
            self._reference = self.run(NO_TENSORS)
            if self._reference.error is not None:
                self._reference = self.run(NO_TENSORS, alone=True)
        return self._reference

    @property
    def plain_error(self) -> Exception | None:
        """Why it fails on plain tensors. Any finished mixed run shows that it does not."""
        if any(not seen.stopped for seen in self.observations.values()):
            return None
        return self.reference.error

    def observe(self, mix: TensorSet, scratch: bool = False) -> Observation:
        key = mix, scratch
        if key not in self.observations:
            self.sample.subject.progress[RUNS] += 1
            self.observations[key] = self._observe_scratch(mix) if scratch else self.judge(mix)
        return self.observations[key]

    def judge(self, mix: TensorSet, log: Log | None = None) -> Observation:
        """Compares the mix's run, made here unless it is given, with the plain run."""
        if self.has_stand_in and mix == self.sources:
            log = log or self.run(mix)
            if self.agrees_with_stand_in(log):
                return Observation.of(log)
        expected, comparer = self.reference, self.sample.subject.comparer
        if expected.error is not None:
            return Observation(stopped=True)
        log = log or self.run(mix)
        if isinstance(log.error, EarlierPhaseFailed):
            return Observation(stopped=True, unseen=[str(log.error)])
        agrees = is_raw_read(log.error) if log.error else comparer.agree(log.value, expected.value)
        if agrees and not log.events:
            return Observation.of(log)
        if agrees or self.earlier_mismatch(mix):
            observation = Observation.of(log)
        else:
            log, observation = self._confirmed(mix, log)
        observation.events = judging.located(log.events, lambda: self.run(mix, alone=True))
        return observation

    def _confirmed(self, mix: TensorSet, first: Log) -> tuple[Log, Observation]:
        """The mix's run once more, sharing nothing, and whether it really differs."""
        logs: list[Log] = []

        def converted() -> Values:
            logs.append(self.run(mix, alone=True))
            return self._named(logs[-1])

        def plain() -> Values:
            return self._named(self.run(NO_TENSORS, alone=True))

        confirmation = Confirmation(converted, plain, self.sample.subject.comparer, SAME_STEPS)
        mismatch = None
        try:
            if how := confirmation.difference():
                mismatch = Mismatch(f"with a subclass {how}")
        except PlainFailure as failure:
            problem = wording.first_line(failure.__cause__ or failure)
            confirmation.notes.append(
                f"the op cannot be run twice, even on plain tensors: {problem}"
            )
        except Exception as error:
            if not (is_raw_read(error) or isinstance(error, EarlierPhaseFailed)):
                message = f"with a subclass the op raises {wording.first_line(error)}"
                mismatch = Mismatch(message, location.where_raised(error))
        log = logs[0] if logs else first
        return log, replace(Observation.of(log), mismatch=mismatch, unseen=confirmation.notes)

    def _named(self, log: Log) -> Values:
        if log.error is not None:
            raise log.error
        values, expected = log.value, self.reference.value
        if len(values) == len(expected) and not other_keys(values, expected):
            return {self.value_name(index): value for index, value in enumerate(values)}
        paths = getattr(values, "paths", ())
        return {f"output{paths[i] if i < len(paths) else [i]}": it for i, it in enumerate(values)}

    def agrees_with_stand_in(self, log: Log) -> bool:
        if log.error is not None or log.events:
            return False
        expected = self.stand_in()
        return expected is not None and self.sample.subject.comparer.agree(log.value, expected)

    def _observe_scratch(self, mix: TensorSet) -> Observation:
        if self.plain_error:
            return Observation(stopped=True)
        again = functools.partial(self.run, mix, scratch=True, alone=True)
        if (log := self.run(mix, scratch=True)).error is not None:
            log = again()
        resizes = [event for event in log.events if event.rule == "resize"]
        observation = Observation(judging.located(resizes, again))
        if log.error is not None and not self.observe(mix).stopped:
            problem = wording.first_line(log.error)
            observation.unseen = [f"resizes of scratch tensors were not looked for: {problem}"]
        return observation


def parts_of(whole: TensorSet) -> list[TensorSet]:
    """The parts that lack one member, then those that have only one."""
    if len(whole) < 2:
        return []
    singles = [frozenset([index]) for index in sorted(whole)]
    return list(dict.fromkeys([*(whole - single for single in singles), *singles]))
