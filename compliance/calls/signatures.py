"""What a callable calls its arguments, which of them it declares written, and where it is."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import Function

from compliance import private
from subclasses.location import Owner, Site, owner_of

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_SHELLS = ("torch.nn.functional", "torch.functional", "torch.masked._ops", "torch._ops.aten")


def body_of(function: object, method: str = "forward") -> Any:
    """The Python function that does the work of a module or of `Function.apply`."""
    function = private.before_compiling(function)
    owner = _function_class(function)
    if owner is not None:
        return getattr(owner, method)
    return function.forward if isinstance(function, torch.nn.Module) else function


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """`inspect.signature`, with annotations as text if they cannot be evaluated.

    Python 3.14 evaluates them only now, and they may name what only a type checker imports.
    """
    try:
        return inspect.signature(function)
    except Exception:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.STRING)
        raise


def positional_names(function: object, count: int) -> list[str]:
    """A name for each of the first `count` positional arguments."""
    names, rest = _declared_names(function, count)
    first_extra = len(names) if rest else 0
    extra = [f"{rest or 'args'}[{i - first_extra}]" for i in range(len(names), count)]
    return [*names[:count], *extra]


def declared_writes(function: object) -> set[int | str]:
    """The positions and names that an operator's schemas all mark as written."""
    positional: list[set[int | str]] = []
    outs: set[int | str] = set()
    for schema in private.schemas_of(function):
        written = [
            (position, argument)
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
        outs |= {argument.name for _, argument in written if argument.kwarg_only}
        positional.append({key for i, a in written if not a.kwarg_only for key in (i, a.name)})
    return outs | (set.intersection(*positional) if positional else set())


def definition_of(function: object) -> Site | None:
    """The first line of a Python function."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(body_of(function)), "__code__", None)
    if code is None:
        return None
    site = Site(code.co_filename, code.co_firstlineno, code.co_name, code)
    while (site.source or "").lstrip().startswith("@"):
        site = Site(site.file, site.line + 1, site.name, code)
    return site


def is_torch_builtin(function: object) -> bool:
    """Whether it is C++ of torch's, or one of the Python shells around that."""
    home = str(getattr(function, "__module__", None))
    return home in _SHELLS or (inspect.isbuiltin(function) and home.partition(".")[0] == "torch")


def is_torchs(function: object) -> bool:
    """Whether it is a function that torch defines, in C++ or in Python."""
    if inspect.isfunction(function) and not function.__closure__:
        return is_torch_builtin(function) or owner_of(function.__code__.co_filename) is Owner.TORCH
    return (
        is_torch_builtin(function)
        or getattr(function, "__objclass__", None) is torch.Tensor.__base__
    )


def name_of(function: object) -> str:
    """A name for an op that has no descriptor."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    name = getattr(_function_class(function) or function, "__name__", None)
    schemas = private.schemas_of(function)
    if schemas and not inspect.isroutine(function):
        return str(schemas[0].name).replace("::", ".")
    return name if isinstance(name, str) else type(function).__name__


def takes_ctx(function_class: type[Function]) -> bool:
    """Whether a Function's `forward` is in the old style, with no `setup_context`."""
    return function_class.setup_context is Function.setup_context


def _function_class(function: object) -> type[Function] | None:
    owner = getattr(function, "__self__", None)
    is_apply = getattr(function, "__name__", None) == "apply"
    return owner if is_apply and isinstance(owner, type) and issubclass(owner, Function) else None


def _declared_names(function: object, count: int) -> tuple[list[str], str | None]:
    """The names of the positional parameters, and of `*args`."""
    overloads = [
        [argument.name for argument in schema.arguments if not argument.kwarg_only]
        for schema in private.schemas_of(function)
    ]
    if overloads:
        names = next((names for names in overloads if len(names) >= count), overloads[0])
        renames_self = inspect.isbuiltin(function) and "input" not in names
        return ["input" if renames_self and name == "self" else name for name in names], None
    try:
        parameters = list(signature_of(body_of(function)).parameters.values())
    except (TypeError, ValueError):
        return [], None
    names = [p.name for p in parameters if p.kind in _POSITIONAL]
    owner = _function_class(function)
    if owner is not None and takes_ctx(owner):
        names = names[1:]  # ctx
    return names, next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
