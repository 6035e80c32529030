"""Picks the few tensors that stand for all. See docs/architecture.md."""

import functools
import operator
from collections.abc import Hashable, Iterable

from compliance.calls.tensor_sets import TensorSet

FEW = 12  # up to here, every tensor stands for itself
_LONGEST_CALL = 8  # of more operands, as in `cat`, only the first and the last are told apart

Calls = Iterable[tuple[Hashable, list[int]]]  # a site, and each operand's sources as bits


def representatives(calls: Calls, sources: TensorSet, known: set[Hashable]) -> list[int]:
    """Enough sources that, wrapped one at a time, they fill every role that is not `known` yet.

    A role is a site, with the operands there that derive from the source. The roles are added.
    """
    everything = sum(1 << source for source in sources)
    holders: dict[Hashable, int] = {}
    unmet = everything
    for site, origins in calls:
        for pattern, bits in _by_operands(origins, everything).items():
            holders[site, pattern] = holders.get((site, pattern), 0) | bits
            unmet &= ~bits
    holders["unmet"] = unmet
    chosen = 0 if known else everything & -everything  # the first is the one that people batch
    for role, bits in sorted(holders.items(), key=lambda item: item[1].bit_count()):
        if bits and role not in known and not bits & chosen:
            chosen |= 1 << bits.bit_length() - 1  # the last, which leaves most of a run plain
    known.update(holders)
    return [source for source in sorted(sources) if chosen >> source & 1]


def _by_operands(origins: list[int], everything: int) -> dict[tuple[bool, ...], int]:
    """The sources that reach the call, by which of its operands they reach."""
    if len(origins) > _LONGEST_CALL:
        origins = [origins[0], functools.reduce(operator.or_, origins[1:-1]), origins[-1]]
    groups: dict[tuple[bool, ...], int] = {(): everything}
    for operand in origins:
        split = (
            ((*key, side), bits & (operand if side else ~operand))
            for key, bits in groups.items()
            for side in (True, False)
        )
        groups = {key: bits for key, bits in split if bits}
    return {key: bits for key, bits in groups.items() if any(key)}
