"""Runs a docstring's examples, and records their calls of the callee."""

import ast
import contextlib
import functools
import inspect
import math
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from compliance.calls import layouts
from compliance.scan.callee import Arguments, Signature
from compliance.scan.guesses import constant_of, ref_to
from compliance.scan.parameters import Parameter
from compliance.scan.values import Built, Items, Tensor, Text, Value

_MOST_CALLS = 4
_MOST_LISTED = 64  # values of a tensor that are written out
_RECORDER = "__record__"
_BLOCK = re.compile(
    r"```(?:py|python)?\n((?s:.*?))```"
    r"|^( *)\.\. (?:code-block|code|testcode)::.*\n((?:\2 .*\n?|\n)+)",
    re.MULTILINE,
)
Given = tuple[tuple[object, ...], dict[str, object]]


class _Enough(BaseException):
    pass


def statements_of(signature: Signature) -> list[str]:
    """Those after `>>>`, and the blocks that are marked as Python."""
    value = signature.body
    owners = [value, signature.entry if signature.is_class else getattr(value, "__self__", None)]
    doc = "\n".join(
        inspect.cleandoc(getattr(it, "__doc__", None) or "") for it in owners if it is not None
    )
    found: list[str] = []
    # Not doctest's parser: it refuses odd indentation, and `>>>` where `...` belongs.
    for prompt, line in re.findall(r"^ *(>>>|\.\.\.) (.*)", doc, re.MULTILINE):
        is_open = found and sum(map(found[-1].count, "([{")) > sum(map(found[-1].count, ")]}"))
        if found and (prompt == "..." or is_open or line.startswith((" ", "else"))):
            found[-1] += f"\n{line}"
        else:
            found.append(line)
    for fenced, _, indented in _BLOCK.findall(doc):
        with contextlib.suppress(SyntaxError, ValueError):
            found += map(ast.unparse, ast.parse(textwrap.dedent(fenced or indented)).body)
    return found


def recorded(signature: Signature, statements: list[str]) -> Iterator[Arguments]:
    """Each call with random values, and then with its own."""
    recorder = _Recorder(signature)
    home = sys.modules.get(getattr(signature.body, "__module__", None) or "")
    package = signature.callee.ref.module.partition(".")[0]
    names: dict[str, object] = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np}
    names |= {package: sys.modules[package], **vars(sys.modules[signature.callee.ref.module])}
    names |= {**getattr(home, "__dict__", {}), _RECORDER: recorder.through}
    with contextlib.suppress(_Enough):
        for statement in statements:
            with contextlib.suppress(Exception, SystemExit):  # the next may not need it
                tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(statement)))
                exec(compile(tree, "<example>", "exec"), names)
    for pair in recorder.calls:
        yield from pair


class _Rewriter(ast.NodeTransformer):
    """`f(x)` becomes `__record__(f)(x)`, so that nothing of the package's is patched."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in ("super", "locals", "globals")):
            node.func = ast.Call(ast.Name(_RECORDER, ast.Load()), [node.func], [])
        return node


class _Recorder:
    def __init__(self, signature: Signature) -> None:
        self.calls: list[list[Arguments]] = []
        self._signature = signature
        self._built: dict[int, tuple[object, Given]] = {}  # the instance is held, to keep its id

    def through(self, function: Callable[..., object]) -> Callable[..., object]:
        return functools.partial(self._call, function)

    def _call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        signature = self._signature
        instance: object = None if signature.callee.method else function
        if inspect.ismethod(function) and function.__name__ == (
            signature.callee.method or "forward"
        ):
            instance = function.__self__
        if not signature.is_class and function == signature.value:
            self._record(((), {}), (args, kwargs))
        elif isinstance(instance, signature.value if signature.is_class else ()):
            self._record(self._built[id(instance)][1], (args, kwargs))
        result = function(*args, **kwargs)
        if isinstance(function, type):
            self._built[id(result)] = result, (args, kwargs)
        return result

    def _record(self, built: Given, passed: Given) -> None:
        parameters = self._signature.parameters
        given = [
            *_bound([it for it in parameters if it.builds], *built),
            *([] for it in parameters if it.role == "prepares"),
            *_bound([it for it in parameters if it.role == "calls"], *passed),
            *([] for it in parameters if it.role == "sets-mode"),
        ]
        self.calls.append(
            [
                tuple(self._argument(p, it, exact) for p, it in zip(parameters, given, strict=True))
                for exact in (False, True)
            ]
        )
        if len(self.calls) == _MOST_CALLS:
            raise _Enough

    def _argument(self, parameter: Parameter, given: list[object], exact: bool) -> Value | None:
        """What cannot be written as source is left to the guesses."""
        try:
            return self._value(given[0], exact, not parameter.builds) if given else None
        except LookupError:
            return None

    def _value(self, value: object, exact: bool, grad: bool) -> Value:
        def each(items: Iterable[object], grad: bool = grad) -> tuple[Value, ...]:
            return tuple(self._value(item, exact, grad) for item in items)

        if isinstance(value, torch.Tensor) and layouts.is_ordinary(value):
            return replace(_like(value.detach(), exact), requires_grad=grad)
        if isinstance(value, list | tuple):
            return Items(each(value), isinstance(value, list))
        if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
            return Items(each(value.values()), keys=tuple(value))
        if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format):
            own = "make.dtype" if value == torch.float32 else str(value)
            return Text("make.device" if isinstance(value, torch.device) else own)
        if simple := constant_of(value) or ref_to(value):
            return simple
        if not (kind := ref_to(type(value))):
            raise LookupError
        args, kwargs = self._built[id(value)][1]
        items = each([*args, *kwargs.values()], grad=False)
        return Built(kind, items, tuple(kwargs), isinstance(value, torch.nn.Module))


def _bound(
    parameters: list[Parameter], args: Sequence[object], kwargs: dict[str, object]
) -> Iterator[list[object]]:
    """For each parameter, a list of its one value or of none."""
    args, kwargs = list(args), dict(kwargs)
    for parameter in parameters:
        if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            yield [args] if args else []
            args = []
        elif parameter.kind is inspect.Parameter.VAR_KEYWORD:
            yield [kwargs] if kwargs else []
        elif args:
            yield [args.pop(0)]
        else:
            yield [kwargs.pop(parameter.name)] if parameter.name in kwargs else []


def _like(tensor: torch.Tensor, exact: bool) -> Tensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    like = Tensor(tuple(tensor.shape), None if dtype == "float32" else dtype)
    if dtype == "bool" or tensor.is_complex() or not tensor.numel():
        return like
    if exact and tensor.numel() <= _MOST_LISTED:
        listed = tensor.double().round(decimals=4) if like.is_inexact else tensor
        return replace(like, exactly=listed.tolist())
    low, high = (float(it) for it in tensor.nan_to_num().clamp(max=2**31).aminmax())
    if not like.is_inexact:
        return like.within(int(low), max(int(high) + 1, int(low) + 1 + (not exact)))
    if low < 0 and not exact:
        return like
    return (
        like.within(0.1, 0.9)
        if 0 <= low <= high <= 1
        else like.within(math.floor(low), math.floor(high) + 1)
    )
