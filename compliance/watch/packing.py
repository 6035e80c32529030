"""Carries recorded calls to the processes that check them, which have not run the tests."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import cloudpickle  # type: ignore[import-untyped]
import torch

from compliance.engine.wording import first_line
from compliance.watch.journal import Journal, Page
from compliance.watch.pickling import pickler
from compliance.watch.snapshot import Call, FrozenCall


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
        call: FrozenCall = pickle.loads(self.data)
        return call.thaw()


def pack(
    journal: Journal[FrozenCall],
    test_modules: Sequence[ModuleType],
    is_watched: Callable[[str], bool],
) -> Journal[Parcel]:
    """What `test_modules` define travels by value, so that no other process imports them."""
    surroundings = Surroundings(
        tuple(map(os.path.abspath, sys.path)),
        tuple(filter(is_watched, list(sys.modules))),
        tuple(torch.ops.loaded_libraries),
    )
    packed: Journal[Parcel] = Journal(unread=journal.unread)
    with contextlib.ExitStack() as stack:
        if gc.isenabled():  # pickle's many short-lived objects would set off a full collection
            gc.disable()
            stack.callback(gc.enable)
        for module in test_modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled = pickler({module.__name__ for module in test_modules})
        for heading, page in journal.pages.items():
            own = packed.pages[heading] = Page(page.limit, page.seen, left_out=page.left_out)
            for key, (test, call) in page.kept.items():
                try:
                    own.kept[key] = test, Parcel(pickled(call), surroundings)
                except Exception as error:
                    own.left_out.add(f"that cannot be copied ({first_line(error)})")
    return packed
