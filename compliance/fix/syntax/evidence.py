"""What a function shows of a value by asking about it, or by how it uses it."""

import re
from collections.abc import Iterator

import libcst as cst

from compliance.fix.syntax import operators
from compliance.fix.syntax.nodes import (
    assigned,
    bare,
    code,
    keywords,
    method_of,
    walk,
    within,
)
from compliance.fix.syntax.operators import Operation
from compliance.fix.syntax.scope import Scope


def is_shown_to_be_a_tensor(scope: Scope, node: cst.Name | cst.Attribute) -> bool:
    """Whether the function asks, or uses the same value in a way that only a tensor allows."""
    text, root = code(node), within(node, cst.Name)[:1]
    if not root or not all(part.isidentifier() for part in text.split(".")):
        return False
    name = root[0].value
    stores = (code(it) for part in walk(scope.function.body) for it, _ in assigned(part))
    if isinstance(node, cst.Attribute) and text in stores:
        return False
    asked = re.compile(rf"isinstance\({text}, (\w+\.)?Tensor\)|\w+\.is_tensor\({text}\)")
    is_rebound = any(it.name.value == name for it in scope.bindings)
    if not is_rebound and any(map(asked.fullmatch, conditions(scope, node))):
        return True
    for read in scope.reads(name):
        use = next(it for it in scope.source.ancestors(read) if len(code(it)) >= len(text))
        if (
            code(use) == text
            and _needs_a_tensor(scope, use)
            and scope.reaching(name, read) == scope.reaching(name, node)
            and scope.runs_whenever(use, node)
            and not (scope.source.is_before(node, use) and is_updated(scope, text))
        ):
            return True
    return False


def conditions(scope: Scope, node: cst.CSTNode) -> Iterator[str]:
    """The tests that are true whenever it runs."""
    for inner in scope.source.ancestors(node):
        outer = scope.source.parent(inner)
        if isinstance(outer, cst.If | cst.IfExp) and inner is outer.body:
            tests = [outer.test]
            for test in tests:
                if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And):
                    tests += [test.left, test.right]
                yield bare(test)


def is_updated(scope: Scope, name: str) -> bool:
    """`total += x` makes a tensor of a number, so a later use shows nothing of an earlier one."""
    return any(code(it.target) == name for it in within(scope.function, cst.AugAssign))


def _needs_a_tensor(scope: Scope, node: cst.CSTNode) -> bool:
    parent = scope.source.parent(node)
    outer = scope.source.parent(parent)
    if isinstance(parent, cst.Attribute):
        name, call = parent.attr.value, outer if method_of(outer) else None
        is_torchs_form = isinstance(call, cst.Call) and (
            name == "size" or {"dim", "keepdim"} & keywords(call).keys()
        )
        is_given_to_torch = isinstance(outer, cst.Arg) and scope.source.torch_function(
            scope.source.parent(outer)
        )
        is_sure = is_torchs_form or (name == "dtype" and is_given_to_torch)
        return scope.is_tensor(node) and bool(is_sure or name in operators.ONLY_OF_TENSORS)
    operation = Operation.of(scope, outer) if isinstance(parent, cst.Arg) else None
    if not operation or operation.is_method:
        return False
    return operation.operands[0] is node and operation.needs_a_tensor_first
