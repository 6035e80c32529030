"""The public callables of a module or of an operator namespace, and their names."""

import functools
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import torch

from compliance.calls.signatures import name_of
from compliance.private import schemas_of
from compliance.scan import decorators, private
from compliance.scan.guesses import ref_to
from compliance.scan.records import Callee
from compliance.scan.sources import source_of
from compliance.scan.values import Ref

_BASES = (torch.nn.Module, torch.autograd.Function)
_OF_A_MODULE = frozenset(dir(torch.nn.Module))
_WITHOUT_METHODS = (torch.autograd.Function, torch.Tensor, torch.optim.Optimizer, BaseException)


class Member(NamedTuple):
    identity: object  # what it is known by, however it is exported
    callee: Callee
    rank: int = 0  # of those with one identity, the lowest is listed


def operators_of(namespace: str, wanted: str) -> list[Callee]:
    """Each overload is an op. `wanted` is an operator, one overload of it, or empty for all."""
    found = []
    for name in private.operators_in(namespace):
        path = name if "." in name else f"{name}.default"
        if not wanted or f"{path}.".startswith(f"{wanted}."):
            ref = Ref("torch", f"ops.{namespace}.{path}")
            found.append(Callee(f"{namespace}.{name}", ref, f"{namespace}::{path}"))
    return found


def callees_of(
    module: ModuleType, label: str, within: str, *, is_named: bool = False
) -> Iterator[Member]:
    """`within` names what is scanned. A module that `is_named` by the user shows more classes."""
    exported = vars(module).get("__all__")
    functions, classes = (decorators.decorated_in(within, it) for it in ("def", "class"))
    names = [it for it in vars(module) if not it.startswith("_")] if exported is None else exported
    for name in [*names, *(_hidden_classes(module) if is_named and exported is not None else ())]:
        if not isinstance(name, str):
            continue
        try:
            value = getattr(module, name)
            # A decorator may leave None, say, which other names hold too.
            defined = functions.get(id(value), set())
            is_defined = name in defined or (bool(defined) and callable(value))
            is_ours = id(value) in classes or _belongs(value, module, within, exported is not None)
            is_own = is_defined or (is_ours and is_op(value)) or _wraps(value, within)
        except Exception:  # `__all__` is out of date, or it stands in for a missing dependency
            continue
        if is_own:
            callee = callee_at(module, name, f"{label}:{name}")
            yield Member(identity_of(value) if callable(value) else callee.name, callee)
        if is_ours and isinstance(value, type):
            yield from methods_of(module, name, label, within)


def _hidden_classes(module: ModuleType) -> Iterator[str]:
    """Those that it defines and uses, though `__all__` may leave them out."""
    source = source_of(module)
    for name, value in vars(module).items():
        is_its_own = isinstance(value, type) and value.__module__ == module.__name__
        if is_its_own and not name.startswith("_") and len(re.findall(rf"\b{name}\b", source)) > 1:
            yield name


def methods_in(kind: type) -> list[str]:
    """The public ones that an instance has, less those that every module has."""
    found = (name for name in dir(kind) if not (name.startswith("_") or name in _OF_A_MODULE))
    return [name for name in found if inspect.isfunction(inspect.getattr_static(kind, name, None))]


def methods_of(module: ModuleType, path: str, label: str, within: str) -> Iterator[Member]:
    """Of the class at `path`: those that `within` defines, static and class methods too."""
    kind = Ref(module.__name__, path).resolve()
    if issubclass(kind, _WITHOUT_METHODS) or getattr(kind, "_is_protocol", False):
        return
    for name in dir(kind):
        held = inspect.getattr_static(kind, name, None)
        function = getattr(held, "__func__", held)
        is_public = not (
            name.startswith("_") or (name in _OF_A_MODULE and issubclass(kind, _BASES))
        )
        if not (is_public and inspect.isfunction(function)):
            continue
        is_alias = function in (
            getattr(kind, it, None) for it in ("forward", "__call__") if it != name
        )
        is_within = f"{function.__module__}.".startswith((f"{within}.", f"{kind.__module__}."))
        if is_within and not (is_alias or getattr(function, "__isabstractmethod__", False)):
            callee = callee_at(module, f"{path}.{name}", f"{label}:{path}.{name}")
            # The class that defines it has it, unless no instance of that one can be made.
            rank = 2 if inspect.isabstract(kind) else int(name not in vars(kind))
            yield Member(id(function), callee, rank)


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
    outer, _, method = path.rpartition(".")
    owner = Ref(module.__name__, outer).resolve() if outer else None
    if isinstance(owner, type) and inspect.isroutine(value) and not _function_class(owner):
        name = f"{callee_at(module, outer, target).name}.{method}"
        if inspect.isfunction(inspect.getattr_static(owner, method, None)):
            return Callee(name, Ref(module.__name__, outer), target, method)
        return Callee(name, ref, target)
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
