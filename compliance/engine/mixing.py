"""Chooses which mixes of plain and wrapped tensors to run. See docs/architecture.md."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from compliance.engine.branch import Branch, Observation
from compliance.engine.sample import bits

MOST_EXHAUSTIVE_SOURCES = 12
# Up to here, running each source alone in every side branch costs a constant factor.
_FEW_SOURCES = 4


class TooManyTensors(Exception):
    """Exhaustive mixing would take too long."""


class Mixer:
    """Explores the branches of one check, remembering across an op's samples what it has seen."""

    def __init__(self, exhaustive: bool) -> None:
        self.sample_is_new = True  # whether the last main branch ran new code
        self._exhaustive = exhaustive
        self._operators: set[str] = set()
        self._traces: set[Hashable] = set()
        self._followed: set[Hashable] = set()

    def explore(self, branch: Branch) -> dict[tuple[int, bool], Observation]:
        """What each run showed, by its mix and whether it was the run for scratch tensors."""
        everything = branch.sources
        seen: dict[tuple[int, bool], Observation] = {}

        def attempt(mix: int, scratch: bool = False) -> Observation:
            mix |= branch.forced
            seen[mix, scratch] = branch.observe(mix, scratch=scratch)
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
        is_new = self._is_new(branch, all_wrapped)
        if branch.main:
            self.sample_is_new = is_new
        if branch.main or is_new:
            # ATen asks of each operand whether it is a subclass, so each must be one alone.
            for index in bits(everything):
                attempt(1 << index)
        if is_new or (all_wrapped.uses_scratch and not branch.is_one_of_many):
            attempt(everything, scratch=True)
        self._follow_leads(branch, attempt, branch.main or is_new)
        return seen

    def _is_new(self, branch: Branch, all_wrapped: Observation) -> bool:
        """Whether the branch runs code that no earlier one of this op has run."""
        if branch.is_one_of_many and branch.sources.bit_count() > _FEW_SOURCES:
            is_new = not self._operators.issuperset(all_wrapped.trace)
        else:
            trace = (
                branch.label,
                branch.sources,
                branch.sample.switches,
                frozenset(all_wrapped.trace),
            )
            is_new = trace not in self._traces
            self._traces.add(trace)
        self._operators.update(all_wrapped.trace)
        return is_new

    def _follow_leads(
        self, branch: Branch, attempt: Callable[[int], Observation], thorough: bool
    ) -> None:
        """For each write into a wrapper, runs the mix that should leave its target plain."""
        pending = [branch.sources]
        calls: set[Hashable] = set()
        repeats = thorough or branch.sources.bit_count() <= _FEW_SOURCES
        while pending:
            mix = pending.pop()
            # A smaller mix shows the same writes again. Following those too is exponential.
            leads = [lead for lead in attempt(mix).leads if lead.call not in calls]
            for lead in leads:
                calls.add(lead.call)
                key = lead.call, lead.target
                if repeats or key not in self._followed:
                    self._followed.add(key)
                    pending.append(mix & ~lead.target)


def smallest_mix(branch: Branch, mix: int, triggers: Callable[[Observation], bool]) -> int:
    """A part of `mix` that still triggers, and from which nothing more can be left out."""
    optional = list(bits(mix & ~branch.forced))
    for index in optional:
        if triggers(branch.observe(1 << index | branch.forced)):
            mix, optional = 1 << index | branch.forced, [index]
            break
    for index in optional:
        smaller = mix & ~(1 << index)
        if smaller and triggers(branch.observe(smaller)):
            mix = smaller
    return mix


def _refuse_too_many(sources: int) -> None:
    count = sources.bit_count()
    if count > MOST_EXHAUSTIVE_SOURCES:
        raise TooManyTensors(
            f"exhaustive mixing takes at most {MOST_EXHAUSTIVE_SOURCES} tensors, counting "
            f"cotangents and tangents, and this needs {count}: use guided mixing"
        )
