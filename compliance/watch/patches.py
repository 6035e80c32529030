"""Gets between the watched ops and their callers.

No patch replaces an object that a caller may hold, so `from x import f`, `apply = Fn.apply` and
tables of functions are watched too, whenever they were made.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling

from compliance.calls import signatures
from compliance.private import function_class_of
from compliance.watch import private
from compliance.watch.fingerprints import Glance
from compliance.watch.private import dict_version
from compliance.watch.recorder import Recorder
from compliance.watch.scope import Scope
from compliance.watch.shortcuts import no_shortcut

private.never_compile(function_class_of)

_MISSING = object()
_WATCHER = "__watcher__"


class Patches(contextlib.ExitStack):
    """Closing it puts everything back."""

    def __init__(self, scope: Scope, recorder: Recorder) -> None:
        super().__init__()
        self._scope = scope
        self._record, self._if_new = recorder.call, recorder.if_new
        self._shortcut = recorder.shortcuts.get
        self._forwards: dict[type, Any] = {}  # of the Functions patched, as they were
        self._module_calls: set[Any] = set()  # our own
        self._patch_subclasses(torch.nn.Module, self._patch_module)
        self._patch_subclasses(Function, self._patch_autograd_function)
        for kind in private.OPERATOR_TYPES:
            self._patch_operators(kind)
        for function, name in scope.functions.items():
            self._patch_function(function, name)

    def _set(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)

        @self.callback
        def restore() -> None:
            if vars(owner).get(name) is value:  # or else the project has put its own there
                delattr(owner, name) if before is _MISSING else setattr(owner, name, before)

    def _patch_subclasses(self, base: Any, patch: Callable[[Any], None]) -> None:
        """Those that exist, and those of modules that a test imports later."""
        original, patch_later = vars(base).get("__init_subclass__"), private.uncompiled(patch)

        def on_subclass(kind: Any, /, **keywords: Any) -> None:
            inherited = super(base, kind).__init_subclass__
            (original.__get__(None, kind) if original else inherited)(**keywords)
            patch_later(kind)

        for kind in _subclasses(base):
            patch(kind)
        private.never_compile(on_subclass)
        self._set(base, "__init_subclass__", classmethod(on_subclass))

    def _patch_module(self, kind: Any) -> None:
        entry = _entry_of(kind)
        original = getattr(kind, entry)
        if original in self._module_calls or self._scope.name_of_class(kind) is None:
            return
        record, if_new, shortcut = self._record, self._if_new, self._shortcut

        @functools.lru_cache(1024)
        @private.uncompiled
        def name_of(called: Any) -> str | None:
            """None if the call has come through a subclass's `__call__`, and was seen there."""
            is_first = getattr(called, _entry_of(called)) is watched
            return self._scope.name_of_class(called) if is_first else None

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:  # quicker to pass on than `self, *args`
            __tracebackhide__ = True
            module = args[0]
            if (
                is_dynamo_compiling()
                or shortcut(dict_version(module.__dict__), no_shortcut)(args, kwargs)
                or (name := name_of(module.__class__)) is None
                or shortcut(name, no_shortcut)(args, kwargs)
                or (glance := if_new(module, args, kwargs, 1)) is None
            ):
                return original(*args, **kwargs) if kwargs else original(*args)
            return record(name, module, args[1:], kwargs, original, (module,), glance)

        private.never_compile(watched)
        self._module_calls.add(watched)
        self._set(kind, entry, watched)

    def _patch_operators(self, kind: type) -> None:
        original = kind.__call__
        record, if_new, shortcut = self._record, self._if_new, self._shortcut
        name_of = functools.cache(private.uncompiled(self._scope.name_of_operator))

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            operator = args[0]
            if (
                is_dynamo_compiling()
                or (name := name_of(operator)) is None
                or shortcut(name, no_shortcut)(args, kwargs)
                or (glance := if_new(name, args, kwargs, 1)) is None
            ):
                return original(*args, **kwargs) if kwargs else original(*args)
            return record(name, operator, args[1:], kwargs, original, (operator,), glance)

        private.never_compile(watched)
        self._set(kind, "__call__", watched)

    def _patch_autograd_function(self, kind: Any) -> None:
        """`apply` looks `forward` up on each call, and in newer torch cannot itself be patched."""
        if kind in self._forwards or (name := self._scope.name_of_class(kind)) is None:
            return
        home = next(base for base in kind.__mro__ if "forward" in vars(base))
        self._forwards[kind] = vars(kind).get("forward", _MISSING)
        unpatched = (self._forwards.get(b, vars(b).get("forward", _MISSING)) for b in kind.__mro__)
        declared = next((found for found in unpatched if found is not _MISSING), home.forward)
        is_bound = isinstance(declared, classmethod)
        original, record = getattr(declared, "__func__", declared), self._record
        takes_ctx = signatures.takes_ctx(kind)
        skipped = is_bound + takes_ctx

        def recorded(args: tuple[Any, ...], kwargs: dict[str, Any], glance: Glance) -> Any:
            __tracebackhide__ = True
            applied = function_class_of(args[is_bound]) if takes_ctx and args[is_bound:] else kind
            if applied is not kind and _forward_of(applied) is not watched:
                return original(*args, **kwargs)  # another Function borrows this `forward`
            return record(name, kind, args[skipped:], kwargs, original, args[:skipped], glance)

        watched = functools.wraps(original)(self._watcher(name, original, skipped, recorded))
        self._set(kind, "forward", classmethod(watched) if is_bound else staticmethod(watched))

    def _patch_function(self, function: FunctionType, name: str) -> None:
        """Gives the function a body that calls us, and moves its own body to a twin."""
        code, keyword_defaults, record = function.__code__, function.__kwdefaults__, self._record
        twin = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        twin.__kwdefaults__ = keyword_defaults

        def recorded(args: tuple[Any, ...], kwargs: dict[str, Any], glance: Glance) -> Any:
            __tracebackhide__ = True
            return record(name, function, args, kwargs, twin, (), glance)

        self._set(function, "__signature__", inspect.signature(function))
        self._set(function, "__wrapped__", vars(function).get("__wrapped__", twin))
        self.callback(setattr, function, "__code__", code)
        self.callback(setattr, function, "__kwdefaults__", keyword_defaults)
        function.__code__ = _forwarder(code)
        function.__kwdefaults__ = {_WATCHER: self._watcher(name, twin, 0, recorded)}

    def _watcher(
        self, name: str, original: Callable[..., Any], skipped: int, recorded: Callable[..., Any]
    ) -> Callable[..., Any]:
        """torch 2.6 can trace this only because it closes over plain functions and constants."""
        if_new, shortcut = self._if_new, self._shortcut

        def watched(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if (
                is_dynamo_compiling()
                or shortcut(name, no_shortcut)(args, kwargs)
                or (glance := if_new(name, args, kwargs, skipped)) is None
            ):
                return original(*args, **kwargs) if kwargs else original(*args)
            return recorded(args, kwargs, glance)

        private.never_compile(watched, recorded)
        return watched


def _entry_of(module_class: Any) -> str:
    """The method to patch. A class's own `__call__` may change the arguments, or bypass torch's."""
    home = next(base for base in module_class.__mro__ if "__call__" in vars(base))
    return private.MODULE_CALL if home is torch.nn.Module else "__call__"


@private.uncompiled
def _forward_of(kind: Any) -> Any:
    forward = getattr(kind, "forward", None)
    return getattr(forward, "__func__", forward)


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
    names: dict[str, Callable[..., Any]] = {}
    exec(compile(source, "<compliance watch>", "exec"), names)
    return names["outer"](*like.co_freevars).__code__.replace(co_name=like.co_name)  # type: ignore[no-any-return]


def _subclasses(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
