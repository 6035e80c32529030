"""`view` of a cotangent becomes `reshape`."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Changes


def edits(spot: Spot) -> Iterator[Edit]:
    names = [it.attr for it in spot.nodes(cst.Attribute) if it.attr.value in ("view", "view_as")]
    for chosen in (*([name] for name in names), names):
        changes: Changes = {it: cst.Name(it.value.replace("view", "reshape")) for it in chosen}
        yield Edit(spot.source, "`reshape` stands for `view`", changes)
