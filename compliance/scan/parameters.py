"""What a callable takes, from its signature, its schema or its docstring."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
import re
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike

from compliance.calls.signatures import body_of, signature_of, takes_ctx
from compliance.private import schemas_of
from compliance.scan import docstrings
from compliance.scan.sources import definition_of

_P = inspect.Parameter
REQUIRED = object()  # not `_P.empty`, which Python 3.10 refuses as a dataclass's default
# Whose it is: the constructor's, a method's that must run first, or the op's. Or it is `training`.
Role = Literal["builds", "prepares", "calls", "sets-mode"]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: int = _P.POSITIONAL_OR_KEYWORD
    default: object = REQUIRED
    annotation: str = ""
    members: tuple[object, ...] = ()  # the classes and literals in its annotation
    doc: str = ""
    length: int | None = None  # of a list, where a schema states it
    role: Role = "calls"
    is_written: bool = False  # by its schema
    owner: object = None  # the class or function whose source uses it
    function: object = None  # whose signature has it
    items: tuple["Parameter", ...] = ()  # one if it is annotated as a list, or a tuple's several

    @property
    def builds(self) -> bool:
        return self.role == "builds"

    @property
    def is_variadic(self) -> bool:
        return self.kind in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)

    @property
    def names_its_items(self) -> bool:
        """As `*layers` does, and `*args` does not."""
        return self.kind is _P.VAR_POSITIONAL and not re.fullmatch(r"_*(\w*args?)?", self.name)

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED and not self.is_variadic


def parameters_of(value: object, method: str = "", first: str = "") -> list[Parameter]:
    """Of a class: the constructor's, those of the method to call `first`, and those of the call."""
    if not isinstance(value, type):
        return [replace(it, owner=value) for it in _of_function(value)]
    preparing = _of_method(value, getattr(value, first), "") if first else []
    # The class's own docstring speaks of its call, and not of its other methods.
    doc = "" if method else inspect.getdoc(value) or ""
    mode = [Parameter("training", default=True, role="sets-mode")]
    return [
        *constructor_of(value),
        *(replace(it, role="prepares") for it in preparing),
        *_of_method(value, entry_of(value, method), doc),
        *(mode if issubclass(value, torch.nn.Module) else []),
    ]


def entry_of(kind: type, method: str = "") -> Callable[..., object]:
    """The function that the op runs on an instance."""
    default = "forward" if issubclass(kind, torch.nn.Module) else "__call__"
    function: Callable[..., object] = getattr(kind, method or default)
    return function


def constructor_of(kind: type) -> list[Parameter]:
    """A constructor that only passes its arguments on has those of its base."""
    own: list[Parameter] = []
    by_keyword = False
    for parameters in constructors_of(kind):
        if not _passes_on(parameters):
            own = [_as_keyword(it) if by_keyword else it for it in parameters]
            break
        by_keyword |= parameters[0].kind is _P.VAR_KEYWORD
        own = own or [it for it in parameters if it.kind is _P.VAR_KEYWORD]
    names = {it.name for it in own}
    more = (it for it in _needed_through_kwargs(kind) if it.name not in names)
    return [*own, *{it.name: it for it in more}.values()]


def _as_keyword(parameter: Parameter) -> Parameter:
    return parameter if parameter.is_variadic else replace(parameter, kind=_P.KEYWORD_ONLY)


def _passes_on(parameters: list[Parameter]) -> bool:
    return says_nothing(parameters) and not any(it.names_its_items for it in parameters)


def _needed_through_kwargs(kind: type) -> Iterator[Parameter]:
    """What has no default, or None, in the classes to which its constructor passes `**kwargs`."""
    init = inspect.unwrap(vars(kind).get("__init__", object))
    if not (inspect.isfunction(init) and init.__code__.co_flags & inspect.CO_VARKEYWORDS):
        return  # without reading its source
    definition = definition_of(init)
    if not (definition and (rest := definition.args.kwarg)):
        return
    for call in (it for it in ast.walk(definition) if isinstance(it, ast.Call)):
        if not any(it.arg is None and ast.unparse(it.value) == rest.arg for it in call.keywords):
            continue
        called = ast.unparse(call.func)
        inner = kind.__mro__[1] if called == "super().__init__" else init.__globals__.get(called)
        if isinstance(inner, type) and not any(isinstance(it, ast.Starred) for it in call.args):
            given = {it.arg for it in call.keywords}
            for it in next(constructors_of(inner), [])[len(call.args) :]:
                if it.name not in given and (it.is_required or it.default is None):
                    yield _as_keyword(it)


def constructors_of(kind: type) -> Iterator[list[Parameter]]:
    """Its own parameters, and then those of each base."""
    for base in kind.__mro__:
        init = vars(base).get("__init__") or (base.__new__ if "_fields" in vars(base) else None)
        if inspect.isfunction(init) and base is not torch.nn.Module:
            found = _of_signature(init, f"{init.__doc__ or ''}\n{inspect.getdoc(base) or ''}", base)
            yield [replace(it, role="builds", owner=kind) for it in found[1:]]


def is_record(kind: type) -> bool:
    """A dataclass or a named tuple."""
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def _of_method(kind: type, method: Callable[..., object], doc: str) -> list[Parameter]:
    if not callable(method):  # as after `forward = None`
        return []
    found = _of_signature(method, f"{inspect.getdoc(method) or ''}\n{doc}")
    return [replace(it, owner=kind) for it in found[1:]]


def _of_function(function: object) -> list[Parameter]:
    body = body_of(function)
    owner = getattr(function, "__self__", None) if body is not function else None
    doc = "\n".join(inspect.getdoc(it) or "" for it in (body, owner) if it is not None)
    schemas: list[Any] = (
        [body.schema] if isinstance(body, torch.jit.ScriptFunction) else schemas_of(body)
    )
    if schemas and (not inspect.isbuiltin(body) or str(body.__module__).startswith("torch")):
        schema = min(schemas, key=lambda s: (s.overload_name not in ("", "Tensor"), s.is_mutable))
        return [_of_argument(argument, doc) for argument in schema.arguments]
    try:
        found = _of_signature(body, doc)
    except (TypeError, ValueError):  # written in C
        found = [Parameter("args", _P.VAR_POSITIONAL)]
    if owner is not None:  # `Function.apply` takes no keywords
        fixed = (it if it.is_variadic else replace(it, kind=_P.POSITIONAL_ONLY) for it in found)
        return list(fixed)[takes_ctx(owner) and not found[0].is_variadic :]
    return (says_nothing(found) and _of_first_line(doc)) or found


def says_nothing(parameters: list[Parameter]) -> bool:
    """Whether there are only `*args` and `**kwargs`."""
    return bool(parameters) and all(it.is_variadic for it in parameters)


def _of_signature(
    function: Callable[..., object], doc: str, kind: type | None = None
) -> list[Parameter]:
    """A generated constructor does not know its module, so its class is asked."""
    home = sys.modules.get(getattr(kind or inspect.unwrap(function), "__module__", None) or "")
    found = []
    for it in signature_of(function).parameters.values():
        annotation = getattr(it.annotation, "__forward_arg__", it.annotation)
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):  # it may name what only a type checker imports
                annotation = eval(annotation, {**vars(typing), **getattr(home, "__dict__", {})})
        default = REQUIRED if it.default is it.empty else it.default
        about = docstrings.about(it.name, doc)
        bare = Parameter(it.name, it.kind, default, doc=about, function=function)
        is_empty = any(annotation is vague for vague in (it.empty, Any, None, object))
        found.append(bare if is_empty else _annotated(bare, annotation))
    return found


def _annotated(bare: Parameter, annotation: object) -> Parameter:
    if annotation is ArrayLike:
        return replace(bare, annotation="Sequence[int] | Sequence[float]")
    items = tuple(_annotated(bare, it) for it in _item_types(annotation))
    members = tuple(_members(annotation))
    return replace(bare, annotation=str(annotation), members=members, items=items)


def _members(annotation: object) -> Iterator[object]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        yield from arguments
    elif "Union" in str(origin):
        for argument in arguments:
            yield from _members(argument)
    elif origin is typing.Annotated:
        yield from _members(arguments[0])
    elif isinstance(origin or annotation, type):
        yield origin or annotation


def _item_types(annotation: object) -> tuple[object, ...]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if "Union" in str(origin):
        return next(filter(None, map(_item_types, arguments)), ())
    is_list = origin in (list, tuple, Sequence, Iterable)
    return tuple(it for it in arguments if it is not ...) if is_list else ()


def _of_argument(argument: Any, doc: str) -> Parameter:
    return Parameter(
        argument.name,
        _P.KEYWORD_ONLY if argument.kwarg_only else _P.POSITIONAL_OR_KEYWORD,
        argument.default_value if argument.has_default_value() else REQUIRED,
        str(argument.real_type),
        doc=docstrings.about(argument.name, doc),
        length=argument.N,
        is_written=argument.alias_info is not None and argument.alias_info.is_write,
    )


def _of_first_line(doc: str) -> list[Parameter]:
    """Such as `pool(input, size, stride=None) -> Tensor`, as torch and pybind11 write it."""
    match = re.match(r"\s*\w+(\(.*\))", doc)
    try:
        (definition,) = ast.parse(f"def f{match and match[1]}: pass").body
    except (SyntaxError, ValueError):
        return []
    assert isinstance(definition, ast.FunctionDef)
    names, defaults = definition.args.args, definition.args.defaults
    return [
        Parameter(
            name.arg,
            default=REQUIRED if default is None else getattr(default, "value", None),
            annotation=ast.unparse(name.annotation) if name.annotation else "",
            doc=docstrings.about(name.arg, doc),
        )
        for name, default in itertools.zip_longest(names[::-1], defaults[::-1])
    ][::-1]
