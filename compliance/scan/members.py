"""The public callables of a module or of an operator namespace, and their names."""

import functools
import inspect
from collections.abc import Iterator
from types import ModuleType

import torch

from compliance.calls.signatures import name_of
from compliance.private import schemas_of
from compliance.scan import decorators, private
from compliance.scan.callee import Callee
from compliance.scan.guesses import ref_to
from compliance.scan.values import Ref

_BASES = (torch.nn.Module, torch.autograd.Function)


def operators_of(namespace: str, wanted: str) -> list[Callee]:
    """Each overload is an op. `wanted` is an operator, one overload of it, or empty for all."""
    found = []
    for name in private.operators_in(namespace):
        path = name if "." in name else f"{name}.default"
        if not wanted or f"{path}.".startswith(f"{wanted}."):
            ref = Ref("torch", f"ops.{namespace}.{path}")
            found.append(Callee(f"{namespace}.{name}", ref, f"{namespace}::{path}"))
    return found


def callees_of(module: ModuleType, label: str, within: str) -> Iterator[tuple[object, Callee]]:
    """Each with what it is known by, however it is exported. `within` names what is scanned."""
    exported = vars(module).get("__all__")
    functions, classes = (decorators.decorated_in(within, it) for it in ("def", "class"))
    for name in [*vars(module)] if exported is None else exported:
        if not isinstance(name, str) or (exported is None and name.startswith("_")):
            continue
        try:
            value = getattr(module, name)
            # A decorator may leave None, say, which other names hold too.
            names = functions.get(id(value), set())
            is_defined = name in names or (bool(names) and callable(value))
            is_ours = id(value) in classes or _belongs(value, module, within, exported is not None)
            is_own = is_defined or (is_ours and is_op(value)) or _wraps(value, within)
        except Exception:  # `__all__` is out of date, or it stands in for a missing dependency
            continue
        if is_own:
            callee = callee_at(module, name, f"{label}:{name}")
            yield identity_of(value) if callable(value) else callee.name, callee


def _wraps(value: object, within: str) -> bool:
    """Whether it is a decorator's wrapper of a function of the package's."""
    return callable(value) and decorators.function_behind(value, within) is not None


def is_op(value: object) -> bool:
    if isinstance(value, type):
        is_callable = any(inspect.isfunction(vars(base).get("__call__")) for base in value.__mro__)
        return value not in _BASES and (issubclass(value, _BASES) or is_callable)
    wraps = isinstance(value, functools.partial | torch.jit.ScriptFunction | torch.nn.Module)
    return callable(value) and (wraps or inspect.isroutine(value) or _is_operator(value))


def _is_operator(value: object) -> bool:
    return not inspect.isroutine(value) and bool(schemas_of(value))


def identity_of(value: object) -> object:
    return name_of(value) if _is_operator(value) else id(_function_class(value) or value)


def _function_class(value: object) -> type | None:
    owner = getattr(value, "__self__", value)
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def _home_of(value: object) -> str | None:
    """None for what is made by an assignment, and so does not know."""
    value = _function_class(value) or value
    has_home = isinstance(value, type) or inspect.isroutine(value)
    return getattr(value, "__module__", None) if has_home else None


def _belongs(value: object, module: ModuleType, within: str, is_listed: bool) -> bool:
    """Whether the module offers it, rather than imports it for its own use."""
    if (home := _home_of(value)) is None:
        return not (_is_operator(value) and name_of(value).startswith("aten."))
    if f"{home}.".startswith(f"{within}."):
        return True
    is_offered = (
        is_listed or hasattr(module, "__path__") or inspect.isbuiltin(value) or "._" in home
    )
    return is_offered and home.lstrip("_").split(".")[0] == within.lstrip("_").split(".")[0]


def callee_at(module: ModuleType, path: str, target: str) -> Callee:
    """A class is named by where it is defined, and so is a function, if that place is public."""
    ref = Ref(module.__name__, path)
    value, name = ref.resolve(), f"{module.__name__}.{path}"
    kind = _function_class(value) or value
    if _is_operator(value):
        name = name_of(value)
    elif isinstance(kind, type):
        is_local = "<" in kind.__qualname__  # a factory's classes all have one name
        name = name if is_local else f"{kind.__module__}.{kind.__qualname__}"
    elif not inspect.isbuiltin(value) and ref_to(value) and "._" not in f".{value.__module__}":
        name = f"{value.__module__}.{value.__name__}"
    if isinstance(value, type) and _function_class(value):
        ref = Ref(ref.module, f"{path}.apply")
    return Callee(name, ref, target)
