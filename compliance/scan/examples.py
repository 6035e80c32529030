"""Runs a docstring's examples, and records their calls of the callee."""

import ast
import contextlib
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from compliance.scan.callee import Arguments, Signature
from compliance.scan.recording import Recorder

_RECORDER = "__record__"
_BLOCK = re.compile(
    r"```(?:py|python)?\n((?s:.*?))```"
    r"|^( *)\.\. (?:code-block|code|testcode)::.*\n((?:\2 .*\n?|\n)+)",
    re.MULTILINE,
)


class Recorded(NamedTuple):
    calls: list[Arguments]
    instances: list[Arguments]  # only the constructor's arguments, where no call was made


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


def recorded(signature: Signature, statements: list[str]) -> Recorded:
    recorder = Recorder(signature)

    def through(function: Callable[..., object]) -> Callable[..., object]:
        return functools.partial(_call, signature, recorder, function)

    home = sys.modules.get(getattr(signature.body, "__module__", None) or "")
    package = signature.callee.ref.module.partition(".")[0]
    names: dict[str, object] = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np}
    names |= {package: sys.modules[package], **vars(sys.modules[signature.callee.ref.module])}
    names |= {**getattr(home, "__dict__", {}), _RECORDER: through}
    with contextlib.suppress(_Enough):
        for statement in statements:
            with contextlib.suppress(Exception, SystemExit):  # the next may not need it
                tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(statement)))
                exec(compile(tree, "<example>", "exec"), names)
    if recorder.calls:
        return Recorded(recorder.calls, [])
    for instance in recorder.instances:
        recorder.record(instance, ((), {}))
    return Recorded([], recorder.calls)


class _Rewriter(ast.NodeTransformer):
    """`f(x)` becomes `__record__(f)(x)`, so that nothing of the package's is patched."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in ("super", "locals", "globals")):
            node.func = ast.Call(ast.Name(_RECORDER, ast.Load()), [node.func], [])
        return node


def _call(
    signature: Signature,
    recorder: Recorder,
    function: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    instance: object = None if signature.callee.method else function
    if inspect.ismethod(function) and function.__name__ == (signature.callee.method or "forward"):
        instance = function.__self__
    if not signature.is_class and function == signature.value:
        recorder.record(None, (args, kwargs))
    elif isinstance(instance, signature.value if signature.is_class else ()):
        recorder.record(instance, (args, kwargs))
    if recorder.is_full:
        raise _Enough
    result = function(*args, **kwargs)
    if isinstance(function, type):
        recorder.note_built(result, (args, kwargs))
    return result
