"""An `if` on a tensor's value, whose sides only compute values, becomes `torch.where`.

Unsafe: both sides now run, so the result has the dtype and shape of both together, and a gradient
where only the other side had one.
"""

from collections.abc import Iterator, Sequence

import libcst as cst

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import nodes
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import (
    Changes,
    Small,
    atom,
    code,
    expression,
    name_called,
    statement,
    within,
)
from compliance.fix.syntax.operators import is_elementwise
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selecting import guarded, is_boolean, reads_a_tensor, unnested, where
from compliance.fix.syntax.writes import operator_of

_SUMMARY = "`where` chooses between the two sides"
_COST = "both sides are computed"
_RETURNED = "return"
_MOST_STATEMENTS = 6
# Beside the elementwise ones. None of them raises for some values, or has an effect.
_TOTAL = {
    *("sum", "mean", "prod", "norm", "std", "var", "max", "min", "amax", "amin", "any", "all"),
    *("softmax", "log_softmax", "logsumexp", "cumsum", "flip", "matmul", "linear", "normalize"),
    *("new_zeros", "new_ones", "new_full", "new_tensor", "zeros", "ones", "tensor"),
    *("full", "eye", "arange", "size", "numel", "masked_fill", "squeeze", "unsqueeze", "finfo"),
}
Values = dict[str, str]  # of variables, in terms of those before the branch


def edits(spot: Spot) -> Iterator[Edit]:
    if spot.validations():
        return
    for node in spot.nodes(cst.IfExp)[-1:]:
        rewrite = _rewrite(spot.scope(node))
        if (text := _value(rewrite.scope, node, {})) != code(node):
            rewrite.replace(node, _unnested(rewrite, text, node))
            yield rewrite.edit(_SUMMARY, cost=_COST)
    for branch in spot.branches():
        if isinstance(spot.source.parent(branch), cst.IndentedBlock | cst.If):
            rewrite = _rewrite(spot.scope(branch))
            rewrite.changes = _changes(rewrite.scope, branch)
            yield rewrite.edit(_SUMMARY, cost=_COST)


def _rewrite(scope: Scope) -> Rewrite:
    rewrite = Rewrite(scope)
    doubt = (
        "both sides give tensors of one dtype and shape, and have finite gradients when not taken"
    )
    rewrite.assume(doubt, Waiver.UNLIKE_TENSORS, Waiver.NUMBERS)
    return rewrite


def _unnested(rewrite: Rewrite, text: str, at: cst.CSTNode) -> str:
    if not rewrite.has_room_before(at):
        return text
    *lines, text = unnested(rewrite.scope, text)
    for line in lines:
        rewrite.put_before(at, line)
    return text


def _changes(scope: Scope, branch: cst.If) -> Changes:
    source, test = scope.source, branch.test
    flag = None  # `if training and x.max() > 1` goes on asking `training` first
    if (
        isinstance(test, cst.BooleanOperation)
        and isinstance(test.operator, cst.And)
        and not (branch.orelse or reads_a_tensor(scope, test.left))
    ):
        flag, test = test.left, test.right
    block, after = source.parent(branch), list[cst.CSTNode]()
    if within(branch, cst.Return) and isinstance(block, cst.IndentedBlock):
        after = list(block.body[block.body.index(branch) + 1 :])
    if sum(len(within(it, Small)) for it in (branch, *after)) > _MOST_STATEMENTS:
        raise Refusal("the sides of the branch are too long to compute both")
    values = _merged(scope, branch, test, after, {})
    if _RETURNED in values:
        start, result = "return", values[_RETURNED]
    else:
        live = {k: it for k, it in values.items() if _is_read_later(scope, k, branch)}
        if not live:
            raise Refusal("the branch computes nothing that is used")
        start, result = f"{', '.join(live)} =", ", ".join(live.values())
    *named, result = unnested(scope, result)
    lines = [statement(it) for it in (*named, f"{start} {result}")]
    body = cst.IndentedBlock(lines)
    if flag:
        return {branch: branch.with_changes(test=flag, body=body)}
    if isinstance(block, cst.If):
        return {branch: cst.Else(body, leading_lines=branch.leading_lines)}
    return {branch: lines, **{it: [] for it in after}}


def _is_read_later(scope: Scope, name: str, branch: cst.If) -> bool:
    if name in scope.not_local:
        raise Refusal(f"the branch binds `{name}`, which outlives the call")
    outside = (it for it in scope.reads(name) if branch not in scope.source.ancestors(it))
    return any(scope.source.is_before(branch, it) or scope.loops(branch) for it in outside)


def _merged(
    scope: Scope,
    branch: cst.If,
    test: cst.BaseExpression,
    after: Sequence[cst.CSTNode],
    before: Values,
) -> Values:
    other = branch.orelse.body.body if isinstance(branch.orelse, cst.Else) else [branch.orelse]
    sides = [_run(scope, [*it, *after], before) for it in (branch.body.body, filter(None, other))]
    if (_RETURNED in sides[0]) != (_RETURNED in sides[1]):
        raise Refusal("only one side of the branch returns")
    condition = _asked(scope, test, before)
    names = [_RETURNED] if _RETURNED in sides[0] else dict.fromkeys([*sides[0], *sides[1]])
    return {k: _chosen(scope, condition, sides[0].get(k, k), sides[1].get(k, k)) for k in names}


def _run(scope: Scope, statements: Sequence[cst.CSTNode], before: Values) -> Values:
    values = dict(before)
    for place, line in enumerate(statements):
        if isinstance(line, cst.If):
            return _merged(scope, line, line.test, statements[place + 1 :], values)
        node = nodes.only(line) or line
        pairs = nodes.assigned(node)
        if isinstance(node, cst.Return) and node.value:
            return {_RETURNED: _value(scope, node.value, values)}
        if isinstance(node, cst.AugAssign) and isinstance(node.target, cst.Name):
            name = node.target.value
            if require_temporary(scope, node.target, node, name):
                raise Refusal(f"a side of the branch writes `{name}`, which others may have")
            operand = _value(scope, node.value, values)
            values[name] = nodes.operation(values.get(name, name), operator_of(node), operand)
        elif pairs and all(isinstance(target, cst.Name) for target, _ in pairs):
            values |= {code(target): _value(scope, value, values) for target, value in pairs}
        elif not isinstance(node, cst.Pass):
            raise Refusal("a side of the branch does more than compute values")
    return values


def _value(scope: Scope, node: cst.BaseExpression, values: Values) -> str:
    if isinstance(node, cst.IfExp) and reads_a_tensor(scope, node.test):
        first, second = (_value(scope, it, values) for it in (node.body, node.orelse))
        return _chosen(scope, _asked(scope, node.test, values), first, second)
    for name in map(name_called, within(node, cst.Call)):
        if not (is_elementwise(name) or name in _TOTAL):
            raise Refusal(f"`{name}` may raise, or have an effect, on the side that is not taken")
    if any(scope.is_tensor(it) for it in within(node, cst.Index)):
        raise Refusal("an index may be out of range on the side that is not taken")
    known = (it for it in within(node, cst.Name) if it.value in values)
    return code(node, {it: atom(values[it.value]) for it in known})


def _chosen(scope: Scope, condition: str, first: str, second: str) -> str:
    if first == second:
        return first
    left, right = (nodes.elements(expression(it)) for it in (first, second))
    if left and right and len(left) == len(right):
        pairs = zip(left, right, strict=True)
        return ", ".join(_chosen(scope, condition, code(a), code(b)) for a, b in pairs)
    otherwise = guarded(scope, second, condition, is_chosen_if=False)
    return where(scope, condition, guarded(scope, first, condition), otherwise)


def _asked(scope: Scope, test: cst.BaseExpression, values: Values) -> str:
    return _condition(scope, expression(_value(scope, nodes.without_reads(test), values)))


def _condition(scope: Scope, test: cst.BaseExpression) -> str:
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return f"~{atom(_condition(scope, test.expression))}"
    if isinstance(test, cst.BooleanOperation):
        sign = " & " if isinstance(test.operator, cst.And) else " | "
        return sign.join(atom(_condition(scope, it)) for it in (test.left, test.right))
    if not scope.is_tensor(test):
        raise Refusal(f"the branch also asks `{code(test)}`, which is no tensor")
    text = code(test) if is_boolean(scope, test) else f"{atom(code(test))} != 0"
    is_plain = not within(test, cst.Call) and not within(test, cst.Subscript)
    may_be_number = is_plain and all(it in scope.parameters for it in scope.tensors_in(test))
    return f"{scope.source.torch}.as_tensor({text})" if may_be_number else text
