"""The source text of what is scanned, from which the search takes its hints."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import ModuleType


def source_of(owner: object) -> str:
    """Of a class, a function or a module. It is empty where there is none."""
    try:
        return _source_of(owner)
    except (OSError, TypeError, SyntaxError):
        return ""


def definition_of(function: object) -> ast.FunctionDef | None:
    try:
        (definition,) = ast.parse(textwrap.dedent(source_of(function))).body
    except (SyntaxError, ValueError):
        return None
    return definition if isinstance(definition, ast.FunctionDef) else None


def code_of(function: object) -> str:
    """Its statements in one standard layout, without comments or its docstring."""
    return _code_of(function) if inspect.isfunction(function) or inspect.ismethod(function) else ""


@functools.lru_cache(maxsize=256)
def _code_of(function: Callable[..., object]) -> str:
    if (definition := definition_of(function)) is None:
        return ""
    body = definition.body[1:] if ast.get_docstring(definition) else definition.body
    return "\n".join(map(ast.unparse, body))


@functools.lru_cache(maxsize=1024)
def does_nothing(function: object) -> bool:
    """Whether its body is only a docstring, `pass` or `...`."""
    return bool(definition_of(function)) and code_of(function) in ("", "pass", "...")


def is_stub(function: object) -> bool:
    """Whether all that it does is to raise NotImplementedError, or it is marked as abstract."""
    if inspect.isfunction(function) and getattr(function, "__isabstractmethod__", False):
        return True  # Python refuses to build its class only if that derives from ABC
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return "NotImplementedError" in names and code_of(function).startswith("raise NotImplemented")


@functools.lru_cache(maxsize=64)
def _source_of(owner: Callable[..., object] | ModuleType) -> str:
    """Finding a class parses its whole file, so its methods are asked."""
    if not isinstance(owner, type):
        return inspect.getsource(owner)
    methods = (it for it in vars(owner).values() if inspect.isfunction(it))
    return "\n".join(map(source_of, methods))
