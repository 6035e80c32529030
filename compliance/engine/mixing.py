"""Chooses which mixes of plain and wrapped tensors to run. See docs/architecture.md."""

import collections
import itertools
import math
from collections.abc import Callable, Hashable

from compliance.calls.tensor_sets import TensorSet
from compliance.engine.conversions import sources_outside
from compliance.engine.judging import Observation, Observations
from compliance.engine.roles import FEW, representatives
from compliance.engine.scenario import Scenario, parts_of
from compliance.errors import UsageError

MOST_EXHAUSTIVE_SOURCES = 12
_FEW_TO_REPEAT = 4  # with more tensors, a side scenario is new only for a new operator
_MOST_TARGETS = 4  # of one write, to follow among many tensors


class Mixer:
    """Explores the scenarios of one check, remembering across an op's samples what it has seen."""

    def __init__(self, exhaustive: bool) -> None:
        self.sample_is_new = True  # whether the last main scenario was
        self.is_brief = False  # whether that sample gets no side scenario, and no tensor alone
        self._exhaustive = exhaustive
        self._traces: set[Hashable] = set()
        self._roles: dict[Hashable, set[Hashable]] = collections.defaultdict(set)

    def explore(self, scenario: Scenario) -> Observations:
        everything = scenario.sources
        seen: Observations = {}

        def attempt(mix: TensorSet, scratch: bool = False) -> Observation:
            mix = mix | scenario.forced if scenario.forced else mix
            observation = seen[mix, scratch] = scenario.observe(mix, scratch)
            return observation

        if self._exhaustive:
            for mix in _every_mix(everything):
                attempt(mix)
            attempt(everything, scratch=True)
            return seen
        all_wrapped = attempt(everything)
        is_new = self._is_new(scenario, all_wrapped)
        if is_new or (scenario.main and not self.is_brief):
            # ATen asks of each operand whether it is a subclass, so each must be one alone.
            for index in self._alone(scenario):
                attempt(frozenset([index]))
        if is_new or (all_wrapped.uses_scratch and not (scenario.is_one_of_many or self.is_brief)):
            attempt(everything, scratch=True)
        _follow_suspects(scenario, attempt)
        return seen

    def parts(self, whole: TensorSet, forward: Scenario | None = None) -> list[TensorSet]:
        """The inputs, outputs or tangents to keep in each side scenario, once the main one ran."""
        if self.is_brief:
            return []
        if len(whole) <= FEW:
            return [it for it in parts_of(whole) if self.sample_is_new or len(it) + 1 == len(whole)]
        ordered = sorted(whole)
        alone = (
            representatives(forward.survey(), whole, set())
            if forward
            else ordered[:: len(whole) - 1]
        )
        # Each is left out once, while its neighbours, such as a weight's bias, stay.
        thirds = (whole.difference(ordered[start::3]) for start in range(3))
        return [*thirds, *(frozenset([index]) for index in alone if self.sample_is_new)]

    def _is_new(self, scenario: Scenario, all_wrapped: Observation) -> bool:
        """Whether the scenario runs code that no earlier one of this op has run."""
        operators, sample = frozenset(all_wrapped.trace), scenario.sample
        has_many = scenario.is_one_of_many and len(scenario.sources) > _FEW_TO_REPEAT
        if has_many or (sample.is_torchs and not scenario.main):
            is_new = not self._traces.issuperset(operators)
        else:
            switches = () if sample.is_torchs else sample.switches
            trace = scenario.label, scenario.sources, switches, operators
            is_new = trace not in self._traces
            self._traces.add(trace)
        self._traces.update(operators)
        if scenario.main:
            self.sample_is_new = is_new
            # A branch of the user's may depend on anything, such as a size.
            self.is_brief = sample.is_torchs and not is_new
        return is_new

    def _alone(self, scenario: Scenario) -> list[int]:
        if len(scenario.sources) <= FEW:
            return sorted(scenario.sources)
        if scenario.main:
            self._roles.clear()
        known = self._roles[None if scenario.main or scenario.is_one_of_many else scenario.label]
        return representatives(scenario.survey(), scenario.sources, known)


def _follow_suspects(scenario: Scenario, attempt: Callable[[TensorSet], Observation]) -> None:
    """For each write into a wrapper, runs the mix that should leave its target plain."""
    pending = [scenario.sources]
    followed: set[Hashable] = set()
    while pending:
        mix = pending.pop()
        targets: dict[Hashable, dict[int, None]] = {}
        # A smaller mix shows the same writes again. Following those too is exponential.
        for write in attempt(mix).suspects:
            if write.call not in followed:
                targets.setdefault(write.call, {})[write.target] = None
        followed.update(targets)
        for each in targets.values():
            step = 1 if len(scenario.sources) <= FEW else math.ceil(len(each) / _MOST_TARGETS)
            pending += [sources_outside(mix, target) for target in list(each)[::step]]


def smallest_mix(
    scenario: Scenario, mix: TensorSet, triggers: Callable[[Observation], bool]
) -> TensorSet:
    """A part of `mix` that still triggers, and from which nothing more can be left out."""
    forced, is_few = scenario.forced, len(mix) <= FEW
    for index in sorted(mix - forced):
        alone = forced | {index}
        if (is_few or (alone, False) in scenario.observations) and triggers(
            scenario.observe(alone)
        ):
            mix = alone
            break
    size = len(mix - forced)
    while size:  # it leaves out halves, then quarters, down to single ones
        size = 1 if is_few else math.ceil(size / 2)
        optional = sorted(mix - forced)
        for start in range(0, len(optional), size):
            smaller = mix.difference(optional[start : start + size])
            if smaller and triggers(scenario.observe(smaller)):
                mix = smaller
        size *= size > 1
    return mix


def _every_mix(sources: TensorSet) -> list[TensorSet]:
    if len(sources) > MOST_EXHAUSTIVE_SOURCES:
        raise UsageError(
            f"exhaustive mixing takes at most {MOST_EXHAUSTIVE_SOURCES} tensors, counting "
            f"cotangents and tangents, and this needs {len(sources)}: use guided mixing"
        )
    sizes, ordered = range(len(sources), 0, -1), sorted(sources)
    return [frozenset(mix) for size in sizes for mix in itertools.combinations(ordered, size)]
