"""`moveaxis`, which vmap has no rule for, becomes `movedim`.

Always safe: the first is torch's other name for the second.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Changes
from compliance.fix.syntax.operators import Operation


def edits(spot: Spot) -> Iterator[Edit]:
    changes: Changes = {}
    for call in spot.nodes(cst.Call):
        operation = Operation.of(spot.scope(call), call)
        if operation and operation.name == "moveaxis" and isinstance(call.func, cst.Attribute):
            changes[call.func.attr] = cst.Name("movedim")
    yield Edit(spot.source, "`movedim` stands for `moveaxis`", changes)
