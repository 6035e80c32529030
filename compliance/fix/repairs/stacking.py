"""`torch.tensor([a, b])` of tensors becomes `torch.stack([a, b])`."""

import itertools
from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import (
    atom,
    code,
    elements,
    expression,
    keywords,
    literal,
    method_of,
    positional,
    without_reads,
)
from compliance.fix.syntax.scope import Scope

_MAKERS = ("tensor", "as_tensor", "Tensor", "FloatTensor")


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        method, name = method_of(call), spot.source.torch_function(call)
        owner = method[0] if method and method[1] == "new_tensor" else None
        if not (owner or name in _MAKERS) or not call.args or "requires_grad" in keywords(call):
            continue
        scope, data = spot.scope(call), without_reads(positional(call)[0])
        given, torch = keywords(call).get("dtype"), spot.source.torch
        dtype = code(given) if given else owner and f"{atom(code(owner))}.dtype"
        dtypes = [dtype or f"{torch}.get_default_dtype()"]
        tensors = [code(it) for it in _leaves(data) if scope.is_tensor(it)]
        if elements(data) and tensors:
            like = min(tensors, key=len)
            stacked, otherwise = _stacked(scope, data, like), ""
            # A Python float among the parts counts as one of the default dtype.
            dtypes += [f"{torch}.promote_types({atom(like)}.dtype, {dtypes[0]})"] * (not dtype)
        elif isinstance(data, cst.Name | cst.ListComp) and code(data) not in scope.dtypes:
            parts = data.for_in.iter if isinstance(data, cst.ListComp) else data
            stacked, empty = f"{torch}.stack({code(data)})", code(call, {call.args[0].value: "[]"})
            otherwise = f" if len({code(parts)}) else {empty}"
        else:
            continue
        # The factory took only the values, and a part with one element as a number.
        ends = ("", ".detach()", ".detach().squeeze(-1)")
        casts = ("", *(f".to({it})" for it in dtypes))
        for adjusted in map("".join, itertools.product([stacked], ends, casts, ("", otherwise))):
            is_operand = not isinstance(spot.source.parent(call), cst.BaseSmallStatement)
            text = atom(adjusted) if is_operand else adjusted
            yield Edit(scope.source, "`stack` joins the tensors", {call: expression(text)})


def _leaves(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    parts = elements(node)
    return [node] if parts is None else [leaf for part in parts for leaf in _leaves(part)]


def _stacked(scope: Scope, node: cst.BaseExpression, like: str) -> str:
    torch = scope.source.torch
    if (parts := elements(node)) is not None:
        texts = {it: _stacked(scope, it, like) for it in parts}
        has_layout = "\n" in code(node)
        listed = code(node, texts) if has_layout else scope.source.list_of([*texts.values()])
        return f"{torch}.stack({listed})"
    if scope.is_tensor(node):
        return code(node)
    kind = "zeros" if literal(node) == 0 else "ones" if literal(node) == 1 else None
    return f"{torch}.{kind}_like({like})" if kind else f"{torch}.full_like({like}, {code(node)})"
