"""Carries recorded calls to the processes that check them, which have not run the tests."""

import contextlib
import functools
import importlib
import marshal
import os
import pickle
import sys
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import torch

from compliance.calls import kinds
from compliance.calls.pickling import TensorPickler
from compliance.calls.snapshot import Snapshot
from compliance.engine.wording import first_line
from compliance.private import OPERATOR_TYPES
from compliance.watch import private
from compliance.watch.journal import Journal, Page
from compliance.watch.scope import Scope


class Call(NamedTuple):
    snapshot: Snapshot  # its callee is a module, a Function class, an operator or a function
    written: tuple[int | str, ...]  # the arguments that it is meant to write
    grad_enabled: bool
    default_dtype: torch.dtype


@dataclass(frozen=True)
class Parcel:
    """A pickled call, and what a process needs before it can unpack that."""

    data: bytes
    path: tuple[str, ...]
    modules: tuple[str, ...]  # importing them defines the package's operators
    libraries: tuple[str, ...]

    def import_modules(self) -> None:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        for name in self.modules:
            with contextlib.suppress(Exception):  # the call that needs it will say why
                importlib.import_module(name)

    def open(self) -> Call:
        """In a process that has imported the modules."""
        try:
            call: Call = pickle.loads(self.data)
        except LookupError:  # they do not define an operator
            for library in set(self.libraries) - torch.ops.loaded_libraries:
                torch.ops.load_library(library)
            call = pickle.loads(self.data)
        return call


def pack(journal: Journal[Call], scope: Scope) -> Journal[Parcel]:
    """What the test modules define travels by value, so that no other process imports them."""
    path, modules = map(os.path.abspath, sys.path), filter(scope.holds_module, list(sys.modules))
    needs = tuple(path), tuple(modules), tuple(torch.ops.loaded_libraries)
    packed: Journal[Any] = replace(journal, pages={}, unimported=scope.unimported)
    packed.functions, packed.specs = scope.public_functions(), scope.specs
    by_value = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name in scope.test_modules.intersection(sys.modules) - by_value:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        for heading, page in journal.pages.items():
            own = packed.pages[heading] = Page(page.limit, page.seen, left_out=page.left_out)
            for key, (test, call) in page.kept.items():
                try:
                    own.kept[key] = test, Parcel(pickled(call), *needs)
                except Exception as error:
                    own.left_out.add(f"that cannot be copied ({first_line(error)})")
    return packed


class _Pickler(TensorPickler):
    def reducer_override(self, value: object) -> object:
        cls = type(value)
        if kinds.kind_of(cls) is kinds.MODULE:  # in a closure. A parametrized one refuses its hooks
            return object.__new__, (cls,), vars(value), None, None, _fill
        if isinstance(value, CodeType):  # cloudpickle drops the file, which findings point at
            return marshal.loads, (marshal.dumps(value),)
        if name := private.operator_name(value):
            return _operator, (name, not isinstance(value, OPERATOR_TYPES[1]))
        return super().reducer_override(value)


pickled = _Pickler.dumps


def _fill(value: object, state: dict[str, object]) -> None:
    vars(value).update(state)


def _operator(name: str, is_overload: bool) -> object:
    path = name.replace("::", ".").split(".")
    try:
        return functools.reduce(getattr, [*path, "default"][: 2 + is_overload], torch.ops)
    except AttributeError:
        raise LookupError(f"importing the package does not define {name}") from None
