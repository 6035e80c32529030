"""A new tensor that is filled part by part becomes a `stack` or a `cat` of the parts."""

import itertools
from collections.abc import Iterator, Sequence

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import bare, code, literal, names_in, only, statement
from compliance.fix.syntax.writes import ItemAssignment, unused_factory


def edits(spot: Spot) -> Iterator[Edit]:
    for write in filter(None, map(ItemAssignment.of, spot.nodes(cst.Assign))):
        scope, source = spot.scope(write.node), spot.source
        parts = _run_around(write, source.parent(source.line_of(write.node)).body)
        made = unused_factory(scope, write.name, parts[0].node) if parts else None
        alongs = [along for it in parts if (along := it.along())]
        if not made or len(alongs) < len(parts) or len({dim for dim, _ in alongs}) != 1:
            continue
        (factory, line), dim, indices = made, alongs[0][0], [index for _, index in alongs]
        if not (joiner := _joiner(indices, factory.size_at(dim))):
            continue
        values, torch = source.list_of([bare(it.value) for it in parts]), source.torch
        *others, last = (source.line_of(it.node) for it in parts)
        lists = [values, *[f"{torch}.broadcast_tensors({values[1:-1]})"] * (joiner == "stack")]
        for listed, cast in itertools.product(lists, ("", f".to({factory.dtype})")):
            text = f"{write.name} = {torch}.{joiner}({listed}, dim={dim}){cast}"
            changes = {**{it: [] for it in (line, *others)}, last: [statement(text)]}
            yield Edit(source, f"`{joiner}` joins the parts", changes)


def _run_around(write: ItemAssignment, lines: Sequence[cst.CSTNode]) -> list[ItemAssignment]:
    """The assignments that stand next to it, and fill the same tensor without reading it."""

    def fills(it: ItemAssignment | None) -> bool:
        return it is not None and it.name == write.name and it.name not in names_in(it.value)

    runs = itertools.groupby((ItemAssignment.of(only(line)) for line in lines), fills)
    found = ([*filter(None, run)] for does, run in runs if does)
    return next((run for run in found if write.node in [it.node for it in run]), [])


def _joiner(indices: Sequence[cst.CSTNode], size: str | None) -> str | None:
    """None unless they cover the dimension in order, whatever its size."""
    if [literal(it) for it in indices] == list(range(len(indices))):
        return "stack" if size == str(len(indices)) else None
    slices = [it for it in indices if isinstance(it, cst.Slice) and it.step is None]
    if len(slices) < len(indices):
        return None
    starts = [code(it.lower) if it.lower else "0" for it in slices]
    *ends, last = (it.upper and code(it.upper) for it in slices)
    return "cat" if starts == ["0", *ends] and last in (None, size) else None
