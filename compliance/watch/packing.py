"""Carries recorded calls to the processes that check them, which have not run the tests."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import marshal
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import torch

from compliance.engine.private import MODULE_COMPILED_CALL, MODULE_TABLES
from compliance.engine.wording import first_line
from compliance.watch import private
from compliance.watch.journal import Journal, Page
from compliance.watch.snapshot import Call


@dataclass(frozen=True)
class Surroundings:
    """What a process needs before it can unpack a call."""

    path: tuple[str, ...]
    modules: tuple[str, ...]  # importing them defines the package's operators
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Parcel:
    data: bytes
    surroundings: Surroundings

    def open(self) -> Call:
        """A fresh copy of the call."""
        sys.path += [folder for folder in self.surroundings.path if folder not in sys.path]
        try:
            return self._load()
        except LookupError:
            for name in self.surroundings.modules:
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)
            for library in set(self.surroundings.libraries) - torch.ops.loaded_libraries:
                torch.ops.load_library(library)
            return self._load()

    def _load(self) -> Call:
        call: Call = torch.load(io.BytesIO(self.data), weights_only=False)
        return call


def pack(
    journal: Journal[Call], test_modules: Sequence[ModuleType], is_watched: Callable[[str], bool]
) -> Journal[Parcel]:
    """What `test_modules` define travels by value, so that no other process imports them."""
    surroundings = Surroundings(
        tuple(map(os.path.abspath, sys.path)),
        tuple(filter(is_watched, list(sys.modules))),
        tuple(torch.ops.loaded_libraries),
    )
    packed: Journal[Parcel] = Journal(unread=journal.unread)
    with contextlib.ExitStack() as stack:
        for module in test_modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler = _pickler_without_hooks_from({module.__name__ for module in test_modules})
        for heading, page in journal.pages.items():
            own = packed.pages[heading] = Page(page.limit, page.seen, left_out=page.left_out)
            for key, (test, call) in page.kept.items():
                data = io.BytesIO()
                try:
                    torch.save(call, data, SimpleNamespace(__name__=__name__, Pickler=pickler))
                except Exception as error:
                    own.left_out.add(f"that cannot be copied ({first_line(error)})")
                else:
                    own.kept[key] = test, Parcel(data.getvalue(), surroundings)
    return packed


def _pickler_without_hooks_from(test_modules: set[str]) -> type:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle drops the file, which findings point at
                return marshal.loads, (marshal.dumps(value),)
            if name := private.operator_name(value):
                return _operator, (name, not isinstance(value, private.OPERATOR_TYPES[1]))
            if isinstance(value, torch.nn.Module) and not isinstance(value, torch.jit.ScriptModule):
                # By its attributes, since parametrized modules refuse their pickling hooks.
                state: dict[str, Any] = {**vars(value), MODULE_COMPILED_CALL: None}
                # A test's probes are not part of the op.
                for table in filter(state.get, private.MODULE_HOOKS):
                    hooks = state[table] = state[table].copy()
                    for key, hook in list(hooks.items()):
                        if getattr(hook, "__module__", None) in test_modules:
                            del hooks[key]
                return _bare, (type(value),), state, None, None, _fill
            return super().reducer_override(value)

    return Pickler


def _bare(kind: type) -> object:
    return object.__new__(kind)


def _fill(module: object, state: dict[str, Any]) -> None:
    vars(module).update({name: kind() for name, kind in MODULE_TABLES.items()} | state)


def _operator(name: str, is_overload: bool) -> Any:
    path = name.replace("::", ".").split(".")
    try:
        return functools.reduce(getattr, [*path, "default"][: 2 + is_overload], torch.ops)
    except AttributeError:
        raise LookupError(f"importing the package does not define {name}") from None
