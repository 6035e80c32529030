"""A new tensor that a loop fills row by row becomes a `stack` of the rows."""

import re
from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import atom, bare, code, small, statement, within
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import Factory, ItemAssignment, unused_factory


def edits(spot: Spot) -> Iterator[Edit]:
    for write in filter(None, map(ItemAssignment.of, spot.nodes(cst.Assign))):
        scope, source, name = spot.scope(write.node), spot.source, write.name
        line, along = source.line_of(write.node), write.along()
        loop = source.parent(source.parent(line))
        if not (along and isinstance(loop, cst.For) and code(loop.target) == code(along[1])):
            continue
        uses = [it for it in within(loop, cst.Name) if it.value == name]
        leaves_early = within(loop, cst.Break) or bool(within(loop, cst.Continue))
        made = unused_factory(scope, name, loop)
        if uses[1:] or leaves_early or not (made and _covers(scope, loop, made[0], along[0])):
            continue
        rows, value = scope.fresh_name("rows", f"{name}_rows"), bare(write.value)
        for row in (value, f"{atom(value)}.expand_as({code(write.target)})"):
            for cast in ("", f".to({name}.dtype)"):
                stacked = f"{source.torch}.stack({rows}, dim={along[0]}){cast}"
                new = loop.deep_replace(write.node, small(f"{rows}.append({row})"))
                assert isinstance(new, cst.For)
                lines = [statement(f"{rows} = []"), new.with_changes(leading_lines=())]
                lines.append(statement(f"{name} = {stacked} if {rows} else {name}"))
                yield Edit(source, "`stack` joins the rows", {loop: lines})


def _covers(scope: Scope, loop: cst.For, factory: Factory, dim: int) -> bool:
    """Whether the loop counts up to the size of that dimension."""
    if not (counted := re.fullmatch(r"range\(([^,]+)\)", code(loop.iter))):
        return False
    if factory.like is None:
        return counted[1] == factory.size_at(dim)
    like = code(factory.like)
    sizes = [counted[1], *(code(it.value) for it in scope.bindings if it.name.value == counted[1])]
    forms = (f"len({like})", f"{like}.shape", f"{like}.size(")
    return any(size.startswith(forms) and not re.search(r"[-+*/] ", size) for size in sizes)
