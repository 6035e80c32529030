"""Whether two tensors of a function have the same shape and layout in every call."""

import functools
import re
from collections.abc import Hashable

import libcst as cst

from compliance.fix.syntax import operators
from compliance.fix.syntax.facts import arithmetic_operands, is_setting
from compliance.fix.syntax.nodes import (
    code,
)
from compliance.fix.syntax.operators import Operation, is_elementwise
from compliance.fix.syntax.scope import Scope

_RESHAPES_IN_PLACE = re.compile(r"\.(resize|resize_as|(un)?squeeze|t|transpose|set|as_strided)_\(")


def are_alike(scope: Scope, first: cst.CSTNode, second: cst.CSTNode) -> bool:
    """Whether both come from one tensor by elementwise steps, and so share its shape and layout."""
    is_reshaped = _RESHAPES_IN_PLACE.search(code(scope.function.body))
    return not is_reshaped and _model(scope, first) == _model(scope, second)


@functools.lru_cache(maxsize=10_000)
def _model(scope: Scope, node: cst.CSTNode) -> Hashable:
    if isinstance(node, cst.Name):
        held, on_entry = scope.reaching(node.value, node)
        if scope.loops(node) and (len(held) + on_entry > 1 or node.value in scope.not_local):
            return node  # it may be another tensor in each round
        if value := scope.only_value(node):
            return _model(scope, value)
        return node.value, tuple(held)
    operands = arithmetic_operands(node)
    if isinstance(getattr(node, "operator", None), cst.MatrixMultiply):
        return node
    if (operation := Operation.of(scope, node)) and is_elementwise(operation.name):
        is_kept = "memory_format" not in code(node) and operation.operands
        operands = operation.operands if is_kept else []
        if operation.name in operators.CASTS | operators.LIKES:
            operands = operands[:1]
    models = {_model(scope, it) for it in operands if not is_setting(scope, it)}
    return models.pop() if len(models) == 1 else node
