"""`torch.tensor([a, b])` of tensors becomes `torch.stack([a, b])`."""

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
_LONGEST_ROW = 80


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        method, name = method_of(call), spot.source.torch_function(call)
        owner = method[0] if method and method[1] == "new_tensor" else None
        if not (owner or name in _MAKERS) or not call.args or "requires_grad" in keywords(call):
            continue
        scope, data = spot.scope(call), without_reads(positional(call)[0])
        given = keywords(call).get("dtype")
        dtype = code(given) if given else owner and f"{atom(code(owner))}.dtype"
        casts = [f".to({dtype or f'{scope.source.torch}.get_default_dtype()'})"]
        for stacked in _stacks(scope, call, data):
            # The factory took only the values, and flattened parts that had one element.
            for end in ("", ".detach()", ".flatten().detach()"):
                for cast in ["", *casts]:
                    text = stacked.replace("\0", end + cast)
                    yield Edit(scope.source, "`stack` joins the tensors", {call: expression(text)})


def _stacks(scope: Scope, call: cst.Call, data: cst.BaseExpression) -> Iterator[str]:
    """A NUL marks where the result is adjusted."""
    torch = scope.source.torch
    if isinstance(data, cst.Name | cst.ListComp) and code(data) not in scope.dtypes:
        yield f"{torch}.stack({code(data)})\0"
        empty = code(call, {call.args[0].value: "[]"})
        held = data.for_in.iter if isinstance(data, cst.ListComp) else data
        text = f"{torch}.stack({code(data)})\0 if len({code(held)}) else {empty}"
        is_whole = isinstance(scope.source.parent(call), cst.BaseSmallStatement)
        yield text if is_whole else f"({text})"
    elif elements(data) and (first := next(filter(scope.is_tensor, _leaves(data)), None)):
        like = min(
            (code(it) for it in _leaves(data) if scope.is_tensor(it)), key=len, default=first
        )
        yield f"{_stacked(scope, data, str(like))}\0"


def _leaves(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    parts = elements(node)
    return [node] if parts is None else [leaf for part in parts for leaf in _leaves(part)]


def _stacked(scope: Scope, node: cst.BaseExpression, like: str) -> str:
    torch = scope.source.torch
    if (parts := elements(node)) is not None:
        texts = {it: _stacked(scope, it, like) for it in parts}
        if "\n" not in code(node) and len(", ".join(texts.values())) > _LONGEST_ROW:
            rows = "".join(f"{scope.source.module.default_indent}{it},\n" for it in texts.values())
            return f"{torch}.stack([\n{rows}])"
        return f"{torch}.stack({code(node, texts)})"
    if scope.is_tensor(node):
        return code(node)
    kind = {0: "zeros", 1: "ones"}.get(literal(node))  # type: ignore[arg-type]
    return f"{torch}.{kind}_like({like})" if kind else f"{torch}.full_like({like}, {code(node)})"
