"""`torch.tensor([a, b])` of tensors becomes `torch.stack([a, b])`.

Safe if every part is a reduction over a whole tensor, and the call says the device. Without one it
gave a tensor on the CPU, wherever the parts were.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import (
    atom,
    bare,
    code,
    elements,
    keywords,
    literal,
    method_of,
    positional,
)
from compliance.fix.syntax.rewriting import Rewrite


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        method, name, given = method_of(call), spot.source.torch_function(call), keywords(call)
        owner = method[0] if method and method[1] == "new_tensor" else None
        is_maker = owner or name in ("tensor", "as_tensor")
        if not is_maker or len(positional(call)) != 1 or given.keys() - {"dtype", "device"}:
            continue
        rewrite = Rewrite(spot.scope(call))
        kinds = {it: f"{atom(code(owner))}.{it}" for it in ("device", "dtype")} if owner else {}
        kinds |= {key: code(value) for key, value in given.items()}
        if "device" not in kinds:
            rewrite.assume("the result may be on the device of its parts, and not on the CPU")
        cast = ", ".join(f"{key}={value}" for key, value in kinds.items())
        if stacked := _stacked(rewrite, call, f".to({cast})" * bool(cast)):
            rewrite.replace(call, f"{stacked}.detach()")
            yield rewrite.edit("`stack` joins the tensors")


def _stacked(rewrite: Rewrite, call: cst.Call, cast: str) -> str | None:
    """Each part is cast, as `stack` would promote them to a dtype that may be narrower."""
    scope, data = rewrite.scope, positional(call)[0]
    tensors = [it for it in _leaves(data) if scope.is_tensor(it)]
    if elements(data) and tensors:
        if not all(facts.has_no_dimensions(scope, it) for it in _leaves(data)):
            doubt = "the tensors among the parts are floats of one dtype, with no dimensions"
            rewrite.assume(
                doubt,
                Waiver.NARROW_DTYPES,
                Waiver.UNLIKE_TENSORS,
                Waiver.OTHER_RANKS,
                Waiver.NUMBERS,
            )
        has_numbers = len(tensors) < len(_leaves(data))
        like = rewrite.named("part", min(map(code, tensors), key=len), call) if has_numbers else ""
        return _nested(rewrite, data, like, cast)
    if isinstance(data, cst.Name | cst.ListComp) and code(data) not in scope.dtypes:
        doubt = f"`{bare(data)}` holds tensors with no dimensions, and is never empty"
        rewrite.assume(doubt, Waiver.OTHER_RANKS, Waiver.NUMBERS)
        return f"{rewrite.torch}.stack({code(data)}){cast}"
    return None


def _leaves(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    parts = elements(node)
    return [node] if parts is None else [leaf for part in parts for leaf in _leaves(part)]


def _nested(rewrite: Rewrite, node: cst.BaseExpression, like: str, cast: str) -> str:
    torch = rewrite.torch
    if (parts := elements(node)) is not None:
        return f"{torch}.stack([{', '.join(_nested(rewrite, it, like, cast) for it in parts)}])"
    if rewrite.scope.is_tensor(node):
        return atom(code(node)) + cast if cast else code(node)
    kind = "zeros" if literal(node) == 0 else "ones" if literal(node) == 1 else None
    model = like + cast
    return f"{torch}.{kind}_like({model})" if kind else f"{torch}.full_like({model}, {code(node)})"
