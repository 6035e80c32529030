"""`torch.tensor(t)` around a tensor becomes a detached copy.

Always safe: `as_tensor` stands in where `t` may be something else.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import arguments, atom, code, elements, keywords, positional
from compliance.fix.syntax.rewriting import Rewrite


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        if spot.source.torch_function(call) != "tensor" or len(positional(call)) != 1:
            continue
        scope, data, given = spot.scope(call), positional(call)[0], keywords(call)
        is_listed = elements(data) is not None or isinstance(data, cst.BaseComp)
        is_plain = given.keys() <= {"dtype", "device"} and not any(it.star for it in call.args)
        if is_listed or not is_plain or not scope.is_tensor(data):
            continue
        rewrite = Rewrite(scope)
        if facts.is_tensor(scope, data) and not given:
            tensor = atom(code(data))
        else:
            tensor = f"{rewrite.torch}.as_tensor({', '.join(arguments(call))})"
        rewrite.replace(call, f"{tensor}.detach().clone()")
        yield rewrite.edit("the tensor is copied, and not built anew")
