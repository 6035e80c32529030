"""Reading `x.data` becomes `x.detach()`."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Changes, code, expression


def edits(spot: Spot) -> Iterator[Edit]:
    source = spot.source
    reads = [
        node
        for node in spot.nodes(cst.Attribute)
        if node.attr.value == "data"
        and spot.scope(node).is_tensor(node.value)
        and not isinstance(source.parent(node), cst.AssignTarget)
        and node is not getattr(source.parent(node), "target", None)
    ]
    changes: Changes = {it: expression(f"{code(it.value)}.detach()") for it in reads}
    yield Edit(source, "`detach()` stands for `.data`", changes)
