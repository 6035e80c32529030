"""A tensor that several operands are written into is first multiplied by a 1 made from each.

That is exact, and keeps every write as it is, so it serves where no out-of-place form does.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import require_temporary, sharers
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import Small, statement
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import Write, writes_in, writes_sharing

_MOST_OPERANDS = 4


def edits(spot: Spot) -> Iterator[Edit]:
    for write in (it for node in spot.nodes(Small) for it in writes_in(node)):
        scope = spot.scope(write.node)
        names = [it for it in sharers(scope, write.target) if isinstance(it, cst.Name)]
        if not names:
            continue
        name, writes = names[-1], writes_sharing(scope, write.target)
        line = spot.source.line_of(name)
        loops = [it for it in scope.loops(line) if name.value in scope.visible(it)]
        for before, settled in [(loops[-1] if loops else line, writes), (line, [write])]:
            try:
                require_temporary(scope, name, before, name.value)
            except Refusal:
                continue
            yield from _lifted(scope, name.value, before, settled)


def _lifted(scope: Scope, name: str, before: cst.CSTNode, writes: list[Write]) -> Iterator[Edit]:
    operands = [operand for it in writes for operand in it.operands]
    feeding = [it for it in scope.feeding(operands, before) if it != name]
    direct = [it for it in feeding if any(it in scope.tensors_in(node) for node in operands)]
    given = [it for it in feeding if it.partition(".")[0] in scope.parameters]
    for chosen in (feeding[:1], direct, given):
        if 0 < len(chosen) <= _MOST_OPERANDS:
            ones = "".join(f" * {it}.new_ones((), dtype={name}.dtype)" for it in chosen)
            why = f"# Under vmap, `{name}` must be batched if what is written into it is."
            lift = statement(f"{why}\n{name} = {name}{ones}")
            summary = f"`{name}` takes on the kind of tensor that is written into it"
            settles = [it.node for it in writes]
            yield Edit(
                scope.source, summary, {before: [lift, before]}, settles, is_last_resort=True
            )
