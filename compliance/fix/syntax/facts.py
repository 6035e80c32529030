"""What the source proves of an expression, for every call. The samples prove nothing."""

import re
from collections.abc import Callable

import libcst as cst

from compliance.fix.syntax import operators
from compliance.fix.syntax.evidence import conditions, is_shown_to_be_a_tensor, is_updated
from compliance.fix.syntax.nodes import (
    assigned,
    code,
    keywords,
    literal,
    name_called,
    positional,
    walk,
    within,
)
from compliance.fix.syntax.operators import Operation, is_elementwise, is_in_place
from compliance.fix.syntax.scope import Scope

_TENSOR = re.compile(r"((\w+\.)?(\w*Tensor|Parameter)|\w+\[(\w+\.)?Tensor,['\"].*\])")
_NUMBER = re.compile(r"(int|float|bool)(\|(int|float|bool))*")
_OPTIONAL = re.compile(r"(?:typing\.)?Optional\[(.*)\]|(.*)\|None")
_SIZES = ("dim", "numel", "ndimension", "nelement")
_Question = Callable[[Scope, cst.CSTNode], bool]


def is_tensor(scope: Scope, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name | cst.Attribute) and is_shown_to_be_a_tensor(scope, node):
        return True
    if isinstance(node, cst.Name):
        if node.value in ("None", "True", "False"):
            return False
        return _holds(scope, node, is_tensor, _TENSOR, _has_tensor_parts)
    if isinstance(node, cst.Attribute):
        if node.attr.value in operators.VIEW_ATTRIBUTES:
            return is_tensor(scope, node.value) or _has_tensor_parts(scope, node.value)
        return _holds_since_init(scope, node, is_tensor)
    if isinstance(node, cst.Subscript):
        return _has_tensor_parts(scope, node.value)
    if isinstance(node, cst.IfExp):
        return is_tensor(scope, node.body) and is_tensor(scope, node.orelse)
    if operation := Operation.of(scope, node):
        return _gives_tensors(scope, operation) and not _gives_several(operation)
    if isinstance(node, cst.Call):
        return name_called(node) == "Parameter"
    return any(is_tensor(scope, it) for it in arithmetic_operands(node))


def is_tensor_at(scope: Scope, name: str, at: cst.CSTNode) -> bool:
    """The same of a variable or an attribute, where no expression names it."""
    root = name.partition(".")[0]
    for read in scope.reads(root):
        whole = next(it for it in scope.source.ancestors(read) if len(code(it)) >= len(name))
        if code(whole) != name or scope.reaching(root, read) != scope.reaching(root, at):
            continue
        is_later = scope.source.is_before(at, whole) and is_updated(scope, name)
        if scope.runs_whenever(whole, at) and is_tensor(scope, whole) and not is_later:
            return True
    if name not in scope.parameters or scope.reaching(name, at)[0]:
        return False
    declared, may_be_none = scope.annotation(name)
    return bool(_TENSOR.fullmatch(declared)) and not may_be_none


def is_dtype(scope: Scope, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name):
        return _holds(scope, node, is_dtype, re.compile(r"\w+\.dtype"))
    if isinstance(node, cst.Attribute):
        return node.attr.value == "dtype" or scope.source.qualified(node.value) == "torch"
    return scope.source.torch_function(node) in ("get_default_dtype", "promote_types")


def is_number(scope: Scope, node: cst.CSTNode) -> bool:
    """A Python int, float or bool."""
    if isinstance(node, cst.Float) or code(node) in ("True", "False") or is_int(scope, node):
        return True
    if isinstance(node, cst.Name):
        return _holds(scope, node, is_number, _NUMBER)
    if isinstance(node, cst.Attribute):
        is_limit = scope.source.torch_function(node.value) in ("finfo", "iinfo")
        is_constant = node.attr.value in ("inf", "nan", "pi", "e") and scope.source.qualified(node)
        return is_limit or bool(is_constant) or _holds_since_init(scope, node, is_number)
    if isinstance(node, cst.Call):
        is_of_math = (scope.source.qualified(node.func) or "").startswith("math.")
        return is_of_math or name_called(node) == "item" or code(node.func) == "float"
    operands = arithmetic_operands(node)
    return bool(operands) and all(is_number(scope, it) for it in operands)


def is_int(scope: Scope, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name):
        return _holds(scope, node, is_int, re.compile("int"), _has_int_parts)
    if isinstance(node, cst.Attribute):
        return node.attr.value == "ndim" or _holds_since_init(scope, node, is_int)
    if isinstance(node, cst.Subscript):
        return _has_int_parts(scope, node.value) and not within(node, cst.Slice)
    if isinstance(node, cst.Call):
        is_size = name_called(node) in _SIZES or (name_called(node) == "size" and node.args)
        return bool(is_size) or code(node.func) in ("len", "int")
    if isinstance(node, cst.BinaryOperation):
        keeps = code(node.operator).strip() in ("+", "-", "*", "//", "%")
        return keeps and is_int(scope, node.left) and is_int(scope, node.right)
    return isinstance(literal(node), int)


def is_setting(scope: Scope, node: cst.CSTNode) -> bool:
    """A number, a string, None, a dtype or a device: an argument that has no elements."""
    is_named = isinstance(node, cst.Attribute) and (
        node.attr.value in ("dtype", "device") or scope.source.qualified(node.value) == "torch"
    )
    is_literal = isinstance(node, cst.SimpleString) or code(node) == "None"
    return is_named or is_literal or is_number(scope, node)


def is_mask(scope: Scope, node: cst.CSTNode) -> bool:
    """A tensor of dtype bool."""
    if isinstance(node, cst.Name):
        return _holds(scope, node, is_mask, re.compile(r"(\w+\.)?BoolTensor"))
    if isinstance(node, cst.Subscript):
        return is_mask(scope, node.value)
    if operation := Operation.of(scope, node):
        dtypes = [*positional(operation.call), *keywords(operation.call).values()]
        is_asked = any(scope.source.qualified(it) == "torch.bool" for it in dtypes)
        if is_asked or operation.name in (*operators.PREDICATES, "any", "all"):
            return is_tensor(scope, node)
        keeps = operation.name in (*operators.VIEWS, "reshape", "flatten", "clone", "detach")
        return keeps and is_mask(scope, operation.operands[0])
    if isinstance(node, cst.Comparison):
        return is_tensor(scope, node)
    is_logical = code(getattr(node, "operator", node)).strip() in ("~", "&", "|", "^")
    return is_logical and all(is_mask(scope, it) for it in arithmetic_operands(node))


def has_no_dimensions(scope: Scope, node: cst.CSTNode) -> bool:
    """A tensor that a reduction over all elements gave."""
    if isinstance(node, cst.Name):
        return _holds(scope, node, has_no_dimensions, None)
    operands = arithmetic_operands(node)
    if operation := Operation.of(scope, node):
        if operation.name in operators.REDUCTIONS and len(operation.operands) == 1:
            return is_tensor(scope, node)
        operands = operation.operands if is_elementwise(operation.name) else []
    tensors = [it for it in operands if not is_setting(scope, it)]
    return bool(tensors) and all(has_no_dimensions(scope, it) for it in tensors)


def arithmetic_operands(node: cst.CSTNode | None) -> list[cst.BaseExpression]:
    """Those of `a + b`, `-a` or `a < b`, which give a tensor if any of them is one."""
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    if isinstance(node, cst.UnaryOperation) and not isinstance(node.operator, cst.Not):
        return [node.expression]
    if isinstance(node, cst.Comparison) and len(node.comparisons) == 1:
        (other,) = node.comparisons
        return [] if code(other.operator).strip()[0].isalpha() else [node.left, other.comparator]
    return []


def _holds(
    scope: Scope,
    name: cst.Name,
    question: _Question,
    annotation: re.Pattern[str] | None,
    of_parts: _Question | None = None,
) -> bool:
    """Whether it is true of every value that the variable may have here."""

    def work_out() -> bool:
        held, on_entry = scope.reaching(name.value, name)
        if name.value in scope.not_local:
            return False
        if on_entry and not _holds_on_entry(scope, name, question, annotation):
            return False
        values = [(of_parts if it.is_part else question, it.value) for it in held]
        if question in (is_number, is_int):  # `total += x` can make a tensor of it
            steps = within(scope.function.body, cst.AugAssign)
            own = [it for it in steps if code(it.target) == name.value]
            if question is is_int and any(code(it.operator).strip() == "/=" for it in own):
                return False
            values += [(question, it.value) for it in own]
        return all(ask is not None and ask(scope, value) for ask, value in values)

    return scope.answers.to((question, name), work_out)


def _holds_on_entry(
    scope: Scope, name: cst.Name, question: _Question, annotation: re.Pattern[str] | None
) -> bool:
    if name.value not in scope.parameters:
        constant = scope.source.constant(name.value)
        value = constant and literal(constant)
        is_asked = question is is_number or (question is is_int and isinstance(value, int))
        return value is not None and is_asked
    if question is is_tensor and scope.is_cotangent(name.value):
        return True
    declared, may_be_none = scope.annotation(name.value)
    if optional := _OPTIONAL.fullmatch(declared):
        declared, may_be_none = optional[1] or optional[2], True
    fits = annotation is not None and annotation.fullmatch(declared)
    return bool(fits) and (not may_be_none or _cannot_be_none(scope, name))


def _cannot_be_none(scope: Scope, name: cst.Name) -> bool:
    parent = scope.source.parent(name)
    would_raise = isinstance(parent, cst.BinaryOperation | cst.AugAssign | cst.Attribute)
    return would_raise or f"{name.value} is not None" in conditions(scope, name)


def _holds_since_init(scope: Scope, node: cst.Attribute, question: _Question) -> bool:
    """Whether it is true of all that the class stores in `self.name`."""
    cls = scope.source.around(node, cst.ClassDef)
    if cls is None or code(node.value) != "self":
        return False
    values = []
    for part in walk(cls):
        values += [value for target, value in assigned(part) if code(target) == code(node)]
        if isinstance(part, cst.AugAssign) and code(part.target) == code(node):
            values.append(part.value)
        if isinstance(part, cst.Call) and name_called(part).startswith("register_"):
            name, *rest = [arg.value for arg in part.args] or [part]
            values += rest[:1] if code(name)[1:-1] == node.attr.value else []
    return bool(values) and scope.answers.to(
        (question, node), lambda: all(question(scope.of(it), it) for it in values)
    )


def _gives_tensors(scope: Scope, operation: Operation) -> bool:
    name = operation.name
    if not (operators.gives_new(name) or name in operators.MAY_SHARE or is_in_place(name)):
        return False
    if name == "type" and not operation.call.args:
        return False
    if not operation.is_method or name in operators.ONLY_OF_TENSORS:
        return True
    is_torchs_form = {"dim", "keepdim"} & keywords(operation.call).keys()
    return bool(is_torchs_form) or is_tensor(scope, operation.operands[0])


def _gives_several(operation: Operation) -> bool:
    has_indices = operation.name in ("max", "min", "median") and len(operation.operands) > 1
    is_nonzero = operation.name == "where" and len(operation.operands) == 1
    return has_indices or is_nonzero or operation.name in operators.SPLITS | operators.PAIRS


def _has_tensor_parts(scope: Scope, node: cst.CSTNode) -> bool:
    """Whether its items are tensors."""
    if isinstance(node, cst.Tuple | cst.List):
        return all(is_tensor(scope, it.value) for it in node.elements)
    if isinstance(node, cst.Attribute) and node.attr.value == "saved_tensors":
        return True
    operation = Operation.of(scope, node)
    return _gives_tensors(scope, operation) if operation else is_tensor(scope, node)


def _has_int_parts(scope: Scope, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Subscript) and within(node, cst.Slice):
        return _has_int_parts(scope, node.value)
    if isinstance(node, cst.Call):
        return code(node.func) == "range" or (name_called(node) == "size" and not node.args)
    return isinstance(node, cst.Attribute) and node.attr.value == "shape"
