"""Gets between the watched ops and their callers.

No patch replaces an object that a caller may hold, so `from x import f`, `apply = Fn.apply` and
tables of functions are watched too, whenever they were made.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling

from compliance.calls import signatures
from compliance.private import OPERATOR_TYPES, function_class_of
from compliance.watch import private
from compliance.watch.recorder import Recorder
from compliance.watch.scope import Scope

_Call = Callable[..., object]
_MISSING = object()
_WATCHER = "__watcher__"


class Patches(contextlib.ExitStack):
    """Closing it puts everything back."""

    def __init__(self, scope: Scope, recorder: Recorder) -> None:
        super().__init__()
        self._scope = scope

        def record(*call: Any) -> object:  # torch 2.6 cannot trace a closure over a bound method
            __tracebackhide__ = True
            return recorder.call(*call)

        private.never_compile(record)
        self._record, self._if_new = record, recorder.if_new
        self._forwards: dict[type, object] = {}  # of the Functions patched, as they were
        self._module_calls: set[object] = set()  # our own
        self._patch_subclasses(torch.nn.Module, self._patch_module)
        self._patch_subclasses(Function, self._patch_autograd_function)
        name_of = functools.cache(private.uncompiled(scope.name_of_operator))
        for kind in OPERATOR_TYPES:
            watched = self._method_watcher(kind.__call__, name_of, is_module=False)
            self._set(kind, "__call__", watched)
        for function, name in scope.functions.items():
            self._patch_function(function, name)

    def _set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)

        @self.callback
        def restore() -> None:
            if vars(owner).get(name) is value:  # or else the project has put its own there
                delattr(owner, name) if before is _MISSING else setattr(owner, name, before)

    def _patch_subclasses(self, base: Any, patch: Callable[..., None]) -> None:
        """Those that exist, and those of modules that a test imports later."""
        original, patch_later = vars(base).get("__init_subclass__"), private.uncompiled(patch)

        def on_subclass(kind: Any, /, **keywords: object) -> None:
            inherited = super(base, kind).__init_subclass__
            (original.__get__(None, kind) if original else inherited)(**keywords)
            patch_later(kind)

        for kind in _subclasses(base):
            patch(kind)
        private.never_compile(on_subclass)
        self._set(base, "__init_subclass__", classmethod(on_subclass))

    def _patch_module(self, kind: type[torch.nn.Module]) -> None:
        entry = _entry_of(kind)
        original = getattr(kind, entry)
        if original in self._module_calls or self._scope.name_of_class(kind) is None:
            return

        @functools.lru_cache(1024)
        @private.uncompiled
        def name_of(called: type) -> str | None:
            """None if the call has come through a subclass's `__call__`, and was seen there."""
            is_first = getattr(called, _entry_of(called)) is watched
            return self._scope.name_of_class(called) if is_first else None

        watched = self._method_watcher(original, name_of, is_module=True)
        self._module_calls.add(watched)
        self._set(kind, entry, watched)

    def _method_watcher(
        self, original: _Call, name_of: Callable[..., str | None], *, is_module: bool
    ) -> _Call:
        record, if_new = self._record, self._if_new

        @functools.wraps(original)
        def watched(callee: Any, /, *args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            if (
                is_dynamo_compiling()
                or (name := name_of(callee.__class__ if is_module else callee)) is None
                or (new := if_new(callee if is_module else name, args, kwargs)) is None
            ):
                return original(callee, *args, **kwargs)
            run = functools.partial(original, callee, *args, **kwargs)
            return record(name, [*args, *kwargs.values(), callee], kwargs, run, new)

        private.never_compile(watched)
        return watched

    def _patch_autograd_function(self, kind: type[Function]) -> None:
        """`apply` looks `forward` up on each call, and in newer torch cannot itself be patched."""
        if kind in self._forwards or (name := self._scope.name_of_class(kind)) is None:
            return
        self._forwards[kind] = vars(kind).get("forward", _MISSING)
        unpatched = (self._forwards.get(b, vars(b).get("forward", _MISSING)) for b in kind.__mro__)
        declared: Any = next(found for found in unpatched if found is not _MISSING)
        is_bound = isinstance(declared, classmethod)
        original, takes_ctx = getattr(declared, "__func__", declared), signatures.takes_ctx(kind)

        @private.uncompiled
        def callee_of(args: tuple[object, ...]) -> object:
            """None if another Function borrows this `forward`."""
            applied = function_class_of(args[is_bound]) if takes_ctx and args[is_bound:] else kind
            forward = getattr(applied, "forward", None)
            is_own = applied is kind or getattr(forward, "__func__", forward) is watched
            return kind if is_own else None

        watcher = self._watcher(name, original, is_bound + takes_ctx, callee_of)
        watched = functools.wraps(original)(watcher)
        self._set(kind, "forward", classmethod(watched) if is_bound else staticmethod(watched))

    def _patch_function(self, function: FunctionType, name: str) -> None:
        """Gives the function a body that calls us, and moves its own body to a twin."""
        code, keyword_defaults = function.__code__, function.__kwdefaults__
        twin = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        twin.__kwdefaults__ = keyword_defaults
        with contextlib.suppress(TypeError):  # an annotation such as `"Tensor" | None`
            self._set(function, "__signature__", signatures.signature_of(function))
        self._set(function, "__wrapped__", vars(function).get("__wrapped__", twin))
        self.callback(setattr, function, "__code__", code)
        self.callback(setattr, function, "__kwdefaults__", keyword_defaults)
        function.__code__ = _forwarder(code)
        watcher = self._watcher(name, twin, 0, private.uncompiled(lambda _: function))
        function.__kwdefaults__ = {_WATCHER: watcher}

    def _watcher(self, name: str, original: _Call, skipped: int, callee_of: _Call) -> _Call:
        """torch 2.6 can trace this only because it closes over plain functions and constants."""
        record, if_new = self._record, self._if_new

        def watched(*args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            if (
                is_dynamo_compiling()
                or (new := if_new(name, args[skipped:], kwargs)) is None
                or (callee := callee_of(args)) is None
            ):
                return original(*args, **kwargs)
            run = functools.partial(original, *args, **kwargs)
            return record(name, [*args[skipped:], *kwargs.values(), callee], kwargs, run, new)

        private.never_compile(watched)
        return watched


def _entry_of(module_class: type) -> str:
    """The method to patch. A class's own `__call__` may change the arguments, or bypass torch's."""
    home = next(base for base in module_class.__mro__ if "__call__" in vars(base))
    return private.MODULE_CALL if home is torch.nn.Module else "__call__"


def _forwarder(like: CodeType) -> CodeType:
    """Code that hands its arguments on. It must have the free variables of the code it replaces."""
    free = "".join(f"{name}, " for name in like.co_freevars)
    source = (
        f"def outer({free}):\n"
        f"    def inner(*__args, {_WATCHER}, **__kwargs):\n"
        f"        if False: ({free})\n"
        f"        __tracebackhide__ = True\n"
        f"        return {_WATCHER}(*__args, **__kwargs)\n"
        f"    return inner\n"
    )
    names: dict[str, Callable[..., FunctionType]] = {}
    exec(compile(source, "<compliance watch>", "exec"), names)
    return names["outer"](*like.co_freevars).__code__.replace(co_name=like.co_name)


def _subclasses(kind: type[object]) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
