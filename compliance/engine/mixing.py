"""Chooses which mixes of plain and wrapped tensors to run. See docs/architecture.md."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from compliance.engine.sample import bits
from compliance.engine.scenario import Observation, Scenario

MOST_EXHAUSTIVE_SOURCES = 12
# Up to here, running each source alone in every side scenario costs a constant factor.
_FEW_SOURCES = 4


class TooManyTensors(Exception):
    """Exhaustive mixing would take too long."""


class Mixer:
    """Explores the scenarios of one check, remembering across an op's samples what it has seen."""

    def __init__(self, exhaustive: bool) -> None:
        self.sample_is_new = True  # whether the last main scenario ran new code
        self._exhaustive = exhaustive
        self._operators: set[str] = set()
        self._traces: set[Hashable] = set()
        self._followed: set[Hashable] = set()

    def explore(self, scenario: Scenario) -> dict[tuple[int, bool], Observation]:
        """What each run showed, by its mix and whether it was the run for scratch tensors."""
        everything = scenario.sources
        seen: dict[tuple[int, bool], Observation] = {}

        def attempt(mix: int, scratch: bool = False) -> Observation:
            mix |= scenario.forced
            seen[mix, scratch] = scenario.observe(mix, scratch=scratch)
            return seen[mix, scratch]

        if self._exhaustive:
            _refuse_too_many(everything)
            mix = everything
            while mix:
                attempt(mix)
                mix = mix - 1 & everything
            attempt(everything, scratch=True)
            return seen
        all_wrapped = attempt(everything)
        is_new = self._is_new(scenario, all_wrapped)
        if scenario.main:
            self.sample_is_new = is_new
        if scenario.main or is_new:
            # ATen asks of each operand whether it is a subclass, so each must be one alone.
            for index in bits(everything):
                attempt(1 << index)
        if is_new or (all_wrapped.uses_scratch and not scenario.is_one_of_many):
            attempt(everything, scratch=True)
        self._follow_leads(scenario, attempt, scenario.main or is_new)
        return seen

    def _is_new(self, scenario: Scenario, all_wrapped: Observation) -> bool:
        """Whether the scenario runs code that no earlier one of this op has run."""
        if scenario.is_one_of_many and scenario.sources.bit_count() > _FEW_SOURCES:
            is_new = not self._operators.issuperset(all_wrapped.trace)
        else:
            trace = (
                scenario.label,
                scenario.sources,
                scenario.sample.switches,
                frozenset(all_wrapped.trace),
            )
            is_new = trace not in self._traces
            self._traces.add(trace)
        self._operators.update(all_wrapped.trace)
        return is_new

    def _follow_leads(
        self, scenario: Scenario, attempt: Callable[[int], Observation], thorough: bool
    ) -> None:
        """For each write into a wrapper, runs the mix that should leave its target plain."""
        pending = [scenario.sources]
        calls: set[Hashable] = set()
        repeats = thorough or scenario.sources.bit_count() <= _FEW_SOURCES
        while pending:
            mix = pending.pop()
            # A smaller mix shows the same writes again. Following those too is exponential.
            suspects = [lead for lead in attempt(mix).suspects if lead.call not in calls]
            for lead in suspects:
                calls.add(lead.call)
                key = lead.call, lead.target
                if repeats or key not in self._followed:
                    self._followed.add(key)
                    pending.append(mix & ~lead.target)


def smallest_mix(scenario: Scenario, mix: int, triggers: Callable[[Observation], bool]) -> int:
    """A part of `mix` that still triggers, and from which nothing more can be left out."""
    optional = list(bits(mix & ~scenario.forced))
    for index in optional:
        if triggers(scenario.observe(1 << index | scenario.forced)):
            mix, optional = 1 << index | scenario.forced, [index]
            break
    for index in optional:
        smaller = mix & ~(1 << index)
        if smaller and triggers(scenario.observe(smaller)):
            mix = smaller
    return mix


def _refuse_too_many(sources: int) -> None:
    count = sources.bit_count()
    if count > MOST_EXHAUSTIVE_SOURCES:
        raise TooManyTensors(
            f"exhaustive mixing takes at most {MOST_EXHAUSTIVE_SOURCES} tensors, counting "
            f"cotangents and tangents, and this needs {count}: use guided mixing"
        )
