"""`view` of a cotangent becomes `reshape`, which is the same view wherever `view` had one.

Safe if the arguments are sizes, and nothing can write the result: where `view` raised, a write
would now go into a copy.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import bare, code, elements, name_called
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.uses import uses_of


def edits(spot: Spot) -> Iterator[Edit]:
    calls = [it for it in spot.nodes(cst.Call) if name_called(it) in ("view", "view_as")]
    calls = [
        it for it in calls if not any(facts.is_dtype(spot.scope(it), a.value) for a in it.args)
    ]
    for chosen in filter(None, (*([call] for call in calls), calls)):
        scope = spot.scope(chosen[0])
        rewrite = Rewrite(scope)
        for call in chosen:
            kinds = {use.kind for use in uses_of(scope, call)}
            if "written" in kinds:
                raise Refusal("the view is written, and `reshape` may give a copy")
            if kinds & {"passed", "kept"}:
                rewrite.assume(f"nothing writes `{bare(call)}`")
            if name_called(call) == "view" and not _has_sizes(scope, call):
                rewrite.assume(f"`{bare(call)}` is given a shape, and no dtype")
            assert isinstance(call.func, cst.Attribute)
            rewrite.changes[call.func.attr] = cst.Name(name_called(call).replace("view", "reshape"))
        yield rewrite.edit("`reshape` stands for `view`")


def _has_sizes(scope: Scope, call: cst.Call) -> bool:
    first = call.args[0]
    is_shape = "shape" in code(first.value) or "size" in code(first.value)
    is_listed = call.args[1:] or first.star or elements(first.value) is not None
    return bool(is_listed) or is_shape or facts.is_int(scope, first.value)
