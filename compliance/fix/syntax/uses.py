"""Follows a tensor through variables, views and lists, to what its function does with it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import libcst as cst

from compliance.fix.syntax.facts import arithmetic_operands
from compliance.fix.syntax.nodes import code, name_called
from compliance.fix.syntax.operators import MAY_SHARE, VIEW_ATTRIBUTES, Operation, is_in_place
from compliance.fix.syntax.scope import ABOUT_A_TENSOR, Scope

Kind = Literal[
    "described",  # only its shape, dtype, device or a Python copy of its values is taken
    "operand",  # a known operator computes a new tensor from it
    "written",
    "returned",
    "passed",  # to a function that may do anything with it
    "kept",  # in an attribute, a container, a global or a closure
]
_LOOK_ONLY = {"len", "isinstance", "float", "int", "bool", "print", "type", "is_tensor", "sum"}
_ITERATE = {"zip", "enumerate", "reversed", "list", "tuple"}
_KEEP = {"append", "extend", "insert", "update", "setdefault", "add", "save_for_backward"}
_PASS_IT_ON = cst.IfExp | cst.BooleanOperation | cst.Element | cst.Index | cst.SubscriptElement


class Use(NamedTuple):
    kind: Kind
    node: cst.CSTNode  # the call, the expression or the statement


def uses_of(scope: Scope, node: cst.CSTNode) -> list[Use]:
    """Of the expression's value, and of whatever may share its memory."""
    return list(_Follower(scope).follow(node))


class _Follower:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._seen = scope, set[cst.CSTNode]()

    def follow(self, node: cst.CSTNode, *, is_list: bool = False) -> Iterator[Use]:
        """`is_list` says that the node only holds the tensor."""
        scope, source = self._scope, self._scope.source
        if node in self._seen:
            return
        self._seen.add(node)
        parent = source.parent(node)
        bindings = [it for it in scope.bindings if it.value is node]
        for binding in bindings:
            name = binding.name.value
            if name in scope.not_local:
                yield Use("kept", binding.name)
            for read in scope.reads(name):
                if source.function_around(read) is not scope.function:
                    yield Use("kept", source.function_around(read) or read)
                elif binding in scope.reaching(name, read)[0]:
                    yield from self.follow(read, is_list=is_list)
        if isinstance(parent, cst.Assign | cst.AnnAssign | cst.AugAssign | cst.AssignTarget):
            yield from self._in_assignment(node, parent, is_list)
        elif bindings and not isinstance(parent, cst.NamedExpr):
            return
        elif isinstance(parent, cst.Attribute):
            yield from self._with_attribute(parent)
        elif isinstance(parent, cst.Arg):
            yield from self._as_argument(parent)
        elif isinstance(parent, cst.Subscript):
            if node is not parent.value:
                yield Use("operand", parent)
            else:
                yield from self.follow(parent, is_list=is_list)
        elif isinstance(parent, cst.Tuple | cst.List | cst.ListComp | cst.GeneratorExp):
            yield from self.follow(parent, is_list=True)
        elif isinstance(parent, _PASS_IT_ON | cst.NamedExpr | cst.StarredElement):
            yield from self.follow(parent, is_list=is_list)
        elif isinstance(parent, cst.ComparisonTarget):
            yield Use("operand", source.parent(parent))
        elif isinstance(parent, cst.Comparison) or (arithmetic_operands(parent) and not is_list):
            yield Use("operand", parent)
        elif isinstance(parent, cst.Return | cst.Yield | cst.Lambda):
            yield Use("returned", parent)
        elif isinstance(parent, cst.If | cst.While | cst.Assert | cst.Expr | cst.Del | cst.Slice):
            yield Use("described", parent)
        elif not isinstance(parent, cst.For | cst.CompFor | cst.FormattedStringExpression):
            yield Use("kept", parent)

    def _in_assignment(
        self, node: cst.CSTNode, parent: cst.CSTNode, is_list: bool
    ) -> Iterator[Use]:
        if isinstance(parent, cst.AssignTarget):
            yield Use("written", self._scope.source.parent(parent))
        elif isinstance(parent, cst.AugAssign):
            if node is parent.target:
                yield Use("written", parent)
            else:
                yield Use("kept", parent.target) if is_list else Use("operand", parent)
        elif isinstance(parent, cst.Assign | cst.AnnAssign):
            holders = parent.targets if isinstance(parent, cst.Assign) else [parent]
            for target in (it.target for it in holders):
                if isinstance(target, cst.Subscript) and self._scope.is_tensor(target.value):
                    yield Use("operand", parent)
                elif not _binds_only(target):
                    yield Use("kept", target)

    def _with_attribute(self, attribute: cst.Attribute) -> Iterator[Use]:
        call, name = self._scope.source.parent(attribute), attribute.attr.value
        if name == "requires_grad_" or isinstance(call, cst.AssignTarget):
            yield Use("kept", attribute)  # a new tensor would be no leaf, or lack the attribute
        elif name in ABOUT_A_TENSOR or name.startswith("is_") or name == "requires_grad":
            yield Use("described", attribute)
        elif isinstance(call, cst.Call):
            yield from self._in_call(call, is_first=True)
        elif name in VIEW_ATTRIBUTES:
            yield from self.follow(attribute)
        else:
            yield Use("kept", attribute)

    def _as_argument(self, arg: cst.Arg) -> Iterator[Use]:
        call = self._scope.source.parent(arg)
        operation = Operation.of(self._scope, call)
        if not isinstance(call, cst.Call):
            yield Use("kept", call)
        elif arg.keyword and arg.keyword.value == "out":
            yield Use("written", call)
            yield from self.follow(call)
        elif operation:
            shares_any = operation.name in ("einsum", "broadcast_tensors", "meshgrid")
            yield from self._in_call(call, shares_any or operation.operands[0] is arg.value)
        elif code(call.func) in _ITERATE:
            yield from self.follow(call, is_list=True)
        elif code(call.func) in _LOOK_ONLY:
            yield Use("described", call)
        elif name_called(call) in _KEEP and isinstance(call.func, cst.Attribute):
            yield Use("kept", call.func.value)
        else:
            yield Use("passed", call)

    def _in_call(self, call: cst.Call, is_first: bool) -> Iterator[Use]:
        operation = Operation.of(self._scope, call)
        if operation is None:
            yield Use("passed", call)
        elif operation.name in _LOOK_ONLY - {"sum", "float", "int", "bool", "type"}:
            yield Use("described", call)
        elif is_first and (is_in_place(operation.name) or operation.has_effect):
            yield Use("written", call)
            yield from self.follow(call)
        elif is_first and operation.name in MAY_SHARE:
            yield from self.follow(call)
        elif operation.makes_new or operation.name in MAY_SHARE or is_in_place(operation.name):
            yield Use("operand", call)
        else:
            yield Use("passed", call)


def _binds_only(target: cst.CSTNode) -> bool:
    """Whether it is `a` or `a, (b, c)`."""
    if isinstance(target, cst.Tuple | cst.List):
        return all(_binds_only(it.value) for it in target.elements)
    return isinstance(target, cst.Name)
