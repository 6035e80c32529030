"""Whether `setup_context`, which runs after `forward`, computes what `forward` did in its place.

It does if `forward`, and all of the project's code that it calls, changes nothing but its own
tensors, and draws no random numbers in a helper.
"""

import builtins
from collections.abc import Collection

import libcst as cst
import torch

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import is_new, origins
from compliance.fix.syntax.facts import arithmetic_operands
from compliance.fix.syntax.nodes import (
    assigned,
    code,
    keywords,
    method_of,
    name_called,
    names_in,
    walk,
    within,
)
from compliance.fix.syntax.operators import Operation, is_random
from compliance.fix.syntax.scope import ABOUT_A_TENSOR, Scope, bindings_in, parameters_of
from compliance.fix.syntax.source import Refusal
from compliance.fix.syntax.writes import writes_in

_HAVE_EFFECTS = {"print", "next", "open", "input", "setattr", "delattr", "exec", "eval"}
_HARMLESS_METHODS = {"format", "items", "keys", "get", "index", "count"}
_CONTAINERS = cst.List | cst.ListComp | cst.Dict | cst.BinaryOperation


def computes(setup: cst.FunctionDef, ctx: str) -> bool:
    """Whether it does more than store inputs, outputs and their shapes."""
    own = {it.name.value for it in parameters_of(setup)} | {"None", "True", "False"}
    own |= {it.name.value for it in bindings_in(setup.body)}
    attributes = (it for it in within(setup.body, cst.Attribute) if code(it.value) != ctx)
    return (
        not names_in(setup.body) <= own
        or any(it.attr.value not in ABOUT_A_TENSOR - {"item", "tolist"} for it in attributes)
        or any(map(arithmetic_operands, walk(setup.body)))
    )


def first_effect(spot: Spot, scope: Scope) -> str | None:
    """What has to be assumed of the first call or write in a `forward` that may have one."""
    return _Search(spot).in_function(scope, may_draw=True)


class _Search:
    def __init__(self, spot: Spot) -> None:
        self._spot, self._seen = spot, set[cst.CSTNode]()

    def in_function(self, scope: Scope, *, may_draw: bool = False) -> str | None:
        body = scope.function.body
        if scope.function in self._seen:
            return None
        self._seen.add(scope.function)
        stores = (it for node in walk(body) for it, _ in assigned(node))
        attributes = [it for it in stores if isinstance(it, cst.Attribute)]
        written = [it.target for it in writes_in(body)]
        written += [keywords(it)["out"] for it in within(body, cst.Call) if "out" in keywords(it)]
        for target in (*attributes, *written):
            if not (code(target).startswith("ctx.") or _is_own(scope, target)):
                return f"the write into `{code(target)}` changes nothing that ctx gets"
        if scope.not_local:
            return f"`{min(scope.not_local)}` has no part in what ctx gets"
        calls = within(body, cst.Call)
        return next(filter(None, (self._in_call(scope, it, may_draw) for it in calls)), None)

    def _in_call(self, scope: Scope, call: cst.Call, may_draw: bool) -> str | None:
        name, method, text = name_called(call), method_of(call), code(call.func)
        home = scope.source.qualified(call.func) or ""
        operation = Operation.of(scope, call)
        doubt = f"`{text}` has no side effect, and draws no random numbers"
        if operation or (home.startswith("torch.") and name.endswith("_grad")):
            changes_state = name.startswith(("set_", "manual_seed", "batch_norm", "instance_norm"))
            writes = bool(operation and operation.has_effect and "out" not in keywords(call))
            return doubt if changes_state or writes or (is_random(name) and not may_draw) else None
        if text.startswith("ctx.") or home.startswith("math."):
            return None
        if not method and not home and hasattr(builtins, name) and name not in _HAVE_EFFECTS:
            return None
        if method and name in ("append", "extend", "insert") and _is_own(scope, method[0]):
            return None
        callees = self._spot.functions_named("forward" if name == "apply" else name)
        callees = [
            it for it in callees if name not in ("apply", "forward") or _is_of_a_function(it)
        ]
        if callees:
            return next(filter(None, map(self.in_function, callees)), None)
        is_a_tensors = hasattr(torch.Tensor, name) and not is_random(name)
        is_method = method and not home and not text.startswith(("self.", "cls."))
        return None if is_method and (is_a_tensors or name in _HARMLESS_METHODS) else doubt


def _is_of_a_function(scope: Scope) -> bool:
    """Whether a `forward` is no module's."""
    return scope.parameters[:1] != ["self"]


def _is_own(scope: Scope, target: cst.BaseExpression, asked: Collection[cst.CSTNode] = ()) -> bool:
    """Whether the function made it. A helper that was given only its own tensors gives no other."""
    if target in asked:
        return True
    root = target.value if isinstance(target, cst.Subscript) else target
    if isinstance(root, cst.Name) and not scope.is_tensor(root):
        held, on_entry = scope.reaching(root.value, root)
        if root is target and isinstance(scope.source.parent(root), cst.AugAssign):
            return True  # `dim += 1`
        is_built = (
            isinstance(it.value, _CONTAINERS) or code(it.value).startswith("list(") for it in held
        )
        if not on_entry and all(is_built):
            return True
    try:
        made = [it for it in origins(scope, target) if not is_new(scope, it)]
    except Refusal:
        return False
    for call in made:
        given = [it.value for it in getattr(call, "args", ()) if scope.is_tensor(it.value)]
        if not given or not all(_is_own(scope, it, {*asked, target}) for it in given):
            return False
    return True
