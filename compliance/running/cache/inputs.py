"""Records what some code depends on as it runs: files, folders and environment variables."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import pathlib
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar
from unittest import mock

from compliance.engine import following

T = TypeVar("T")
EVERY_VARIABLE = "*"
OURS = tuple(
    os.path.join(os.path.dirname(following.__file__).rpartition("compliance")[0], name, "")
    for name in ("compliance", "opinfo", "subclasses")
)
TORCH = os.path.join(os.path.dirname(getattr(importlib.util.find_spec("torch"), "origin", "")), "")
_PYTHON = os.path.join(sysconfig.get_path("stdlib"), "")
# What torch computes with. Only their installed versions are in the key.
_UNDER_TORCH = re.compile(r"-packages[/\\](numpy|sympy|mpmath|networkx|triton|filelock)[/\\]")
_NO_INPUT = re.compile(r"^/(proc|sys|dev)/|[/\\](torchinductor_|compliance-scan|__pycache__)")
_MACHINERY = re.compile(r"importlib(\._bootstrap|[/\\]metadata)|linecache|zipimport")
# Code that Dynamo really runs as it compiles, and does not just read.
_RUN_BY_DYNAMO = re.compile(
    rb"assume_constant_result|allow_in_graph|nonstrict_trace|substitute_in_graph|register_fake"
    rb"|impl_abstract|register_decomposition|torch\.library|from torch import .*library"
)
_STARTING = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.exec", "os.spawn"}
_EVENTS = {"open", "ctypes.dlopen", "sqlite3.connect", "os.listdir", "os.scandir", "import"}
_EVENTS |= {*_STARTING, "socket.connect"}
_COMPILERS = ("numba", "taichi", "warp")  # they run a function without Python


@dataclass
class Inputs:
    imported: set[str] = field(default_factory=set)  # files of Python
    ran: set[str] = field(default_factory=set)  # those in which a function ran, or was read
    opened: set[str] = field(default_factory=set)  # or asked for, whether they exist or not
    listed: set[str] = field(default_factory=set)  # folders
    searched: set[str] = field(default_factory=set)  # folders, for modules
    variables: set[str] = field(default_factory=set)
    present: set[str] = field(default_factory=set)  # the project's modules, whoever imported them
    is_blind: bool = False  # some code ran where no tracer sees it
    obstacle: str | None = None  # why nothing may be reused at all


_recording: list[Inputs] = []
_wanted: set[str] = set()  # modules that were asked for
_untracked: set[str] = set()  # modules, by name
_present: set[str] = set()  # the files of the project's modules


def is_installed(file: str) -> bool:
    return "-packages" + os.sep in file


@functools.cache
def is_tracked(file: str) -> bool:
    """Whether it is no scratch file, and not in the key as Python, torch and this package are."""
    is_pythons = file.startswith(_PYTHON) and not is_installed(file)
    is_in_key = is_pythons or file.startswith((TORCH, *OURS)) or _UNDER_TORCH.search(file)
    return os.path.isabs(file) and not (is_in_key or _NO_INPUT.search(file))


def recorded(load: Callable[[], T]) -> tuple[T, Inputs]:
    """Imports something. The files whose own top level is all that ran are not in `ran`."""
    note_modules(sys.modules)
    inputs = Inputs(ran=set(_present))  # nobody has seen what those did as they were imported
    with recording(inputs, only_functions=True):
        loaded = load()
    return loaded, inputs


@contextlib.contextmanager
def recording(inputs: Inputs, *, only_functions: bool = False) -> Iterator[None]:
    """Adds to `inputs`, which are complete once the block has ended. Call `note_modules` first."""
    _listen()
    before, files = set(sys.modules), set[str]()
    _recording.append(inputs)
    try:
        with (
            from_source(),
            _replaced(os, "stat", _note_file),
            _replaced(pathlib.Path, "stat", _note_file),  # Python 3.10's has its own os.stat
            _replaced(os, "access", _note_file),
            _replaced(type(os.environ), "__getitem__", _note_variable),
            _replaced(type(os.environ), "__iter__", _note_every_variable),
            _replaced(inspect, "findsource", _note_source),
            following.noting_files(files, _untracked, only_functions=only_functions) as sight,
        ):
            yield
    finally:
        _recording.pop()
    inputs.ran |= set(filter(is_tracked, files))
    inputs.is_blind |= sight.was_lost or any(name in sys.modules for name in _COMPILERS)
    loaded = note_modules(sys.modules.keys() - before)
    inputs.opened |= {it for it in loaded if not it.endswith(".py")}
    if not only_functions:
        inputs.present = set(_present)
        inputs.opened |= set(filter(is_tracked, _places_of_new_modules()))


@contextlib.contextmanager
def from_source() -> Iterator[None]:
    """The project's modules are compiled anew, as Python trusts a .pyc by its time and size."""
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def compiled(self: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        path = os.path.abspath(self.path)
        if _recording and is_tracked(path):
            _recording[-1].imported.add(path)
        if not _is_projects(path):
            return get_code(self, name)
        text = self.get_data(self.path)
        if _RUN_BY_DYNAMO.search(text):
            following.keep_noting_in_dynamo()
        return self.source_to_code(text, self.path)

    with mock.patch.object(loader, "get_code", compiled):
        yield


def note_modules(names: Iterable[str]) -> set[str]:
    """Sorts loaded modules, and gives the project's files among them.

    A worker does this before it forks: reading thousands of modules would copy them in each fork.
    """
    found = set()
    for name in list(names):
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if isinstance(file, str) and _is_projects(file):
            found.add(file)
        elif isinstance(file, str) and os.path.isabs(file) and not is_tracked(file):
            _untracked.add(name)
    _present.update(found)
    return found


def _is_projects(file: str) -> bool:
    return is_tracked(file) and not is_installed(file)


def _places_of_new_modules() -> Iterator[str]:
    """Where a file would answer an import that has failed, or take an installed module's place."""
    for name in _wanted:
        package, _, last = name.rpartition(".")
        folders = getattr(sys.modules.get(package), "__dict__", {}).get("__path__", ())
        for folder in filter(_is_projects, map(os.path.abspath, folders if package else sys.path)):
            yield from (os.path.join(folder, it) for it in (last, f"{last}.py"))


@contextlib.contextmanager
def _replaced(owner: object, name: str, note: Callable[..., None]) -> Iterator[None]:
    """Python raises no audit event for these."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def noting(*args: object, **kwargs: object) -> object:
        if _recording and args:
            note(*args[:2])
        return original(*args, **kwargs)

    # shutil asks these sets what a function can do.
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(noting)
    with mock.patch.object(owner, name, noting):
        yield


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # it cannot be taken back


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _recording:
        return
    is_read = event == "open" and not args[2] & os.O_WRONLY
    if is_read or event in ("ctypes.dlopen", "sqlite3.connect"):
        _note_file(args[0])
    elif event in ("os.listdir", "os.scandir"):
        _note_folder(args[0] or ".")
    elif event == "import":
        _wanted.add(args[0])
    elif event in _STARTING and _is_projects(_caller()[0]):
        _recording[-1].obstacle = "it starts another process"
    elif event == "socket.connect":
        _recording[-1].obstacle = "it uses the network"


def note_read(files: Iterable[Path], folders: Iterable[Path]) -> None:
    """Makes a result depend on these, which it otherwise does not on what our own code reads."""
    if _recording:
        _recording[-1].opened.update(filter(None, map(_tracked_path, files)))
        _recording[-1].listed.update(filter(None, map(_tracked_path, folders)))


def _note_file(path: object, _: object = None) -> None:
    if (file := _tracked_path(path)) is None:
        return
    caller, way = _caller()
    is_code = file.endswith(".py") or is_installed(file) or "-info" in file
    if not (caller.startswith(OURS) or (_MACHINERY.search(way) and is_code)):
        _recording[-1].opened.add(file)


def _note_folder(path: object) -> None:
    if (folder := _tracked_path(path)) is not None:
        caller, way = _caller()
        is_for_modules = caller.startswith(OURS) or _MACHINERY.search(way)
        (_recording[-1].searched if is_for_modules else _recording[-1].listed).add(folder)


def _note_variable(_: object, name: str | bytes) -> None:
    if is_tracked(caller := _caller()[0]) or not os.path.isabs(caller):
        _recording[-1].variables.add(os.fsdecode(name))


def _note_every_variable(_: object) -> None:
    if _is_projects(_caller()[0]):
        _recording[-1].variables.add(EVERY_VARIABLE)


def _note_source(value: Any) -> None:
    """TorchScript compiles a function from its source. Our own listing does not count."""
    if not inspect.ismodule(value):
        with contextlib.suppress(TypeError, OSError):
            _recording[-1].ran.update(filter(is_tracked, [inspect.getfile(value)]))


def _tracked_path(path: object) -> str | None:
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    with contextlib.suppress(OSError):  # the working folder is gone
        if is_tracked(file := os.path.abspath(os.fsdecode(path))):
            return file
    return None


def _caller() -> tuple[str, str]:
    """The file of the innermost code that is not Python's own, and Python's files below it."""
    frame: FrameType | None = sys._getframe(1)
    way: list[str] = []
    while frame is not None:
        file = frame.f_code.co_filename
        is_pythons = file.startswith(("<frozen", _PYTHON)) and not is_installed(file)
        if not (is_pythons or file == __file__):
            return file, " ".join(way)
        way.append(file)
        frame = frame.f_back
    return OURS[0], " ".join(way)
