"""`y[index] = value` with tensors for indices becomes `index_put`, which reads none as a number.

Unsafe: an assignment also takes lists and numbers for indices, and more shapes of value.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Small, atom, bare, code
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.selecting import is_boolean
from compliance.fix.syntax.writes import ItemAssignment


def edits(spot: Spot) -> Iterator[Edit]:
    for write in filter(None, map(ItemAssignment.of, spot.nodes(Small))):
        scope, name, indices = spot.scope(write.node), write.name, write.indices
        is_advanced = all(scope.is_tensor(it) and not isinstance(it, cst.Slice) for it in indices)
        if not is_advanced or any(is_boolean(scope, it) for it in indices):
            continue
        rewrite = Rewrite(scope, require_temporary(scope, write.target, write.node, name))
        for index in indices:
            doubt = f"`{code(index)}` is always a tensor of indices, and no mask"
            rewrite.assume(doubt, Waiver.NUMBERS, Waiver.NARROW_DTYPES)
        if facts.is_number(scope, write.node.value) and isinstance(write.node, cst.Assign):
            value = f"{name}.new_full((), {bare(write.value)})"
        else:
            value = f"{atom(code(write.value))}.to({name}.dtype)"
        doubt = f"`{bare(write.node.value)}` has no more dimensions than its place"
        rewrite.assume(doubt, Waiver.OTHER_RANKS, Waiver.NUMBERS)
        listed = ", ".join(map(code, indices))
        rewrite.replace(write.node, f"{name} = {name}.index_put([{listed}], {value})")
        yield rewrite.edit("the item assignment is out of place", is_last_resort=True)
