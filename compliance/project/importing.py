"""Importing users' files and modules the way Python would if they ran them. Imports no torch."""

import importlib
import importlib.util
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from compliance.errors import UsageError
from compliance.project.paths import NOT_SOURCES, shown, working_folder

_PACKAGES = ("compliance", "opinfo", "subclasses")
_INSTALLED_IN = Path(__file__).resolve().parents[2]
# Submodules that a walk over a package leaves out.
# Where Python looks without our help. A worker imports this before it loads any target.
PATH_AT_START = {Path(entry).resolve() for entry in sys.path} - {Path.cwd()}
NOT_LIBRARY = ("_*", "conftest", "setup", "test", "tests", "test_*", "*_test")
_SCRIPTS = {"__main__.py", "conftest.py", "noxfile.py", "setup.py"}


def refuse_shadowing(*folders: Path) -> None:
    """Refuses a module, on the path or in `folders`, that has the name of one of our packages."""
    for name in _PACKAGES:
        specs = [PathFinder.find_spec(name, [str(folder)]) for folder in folders]
        for spec in (*specs, importlib.util.find_spec(name)):
            origin = Path(spec.origin).resolve() if spec and spec.origin else None
            if origin and origin.parent != _INSTALLED_IN / name and not _is_ours(origin):
                raise UsageError(
                    f"{shown(origin)} shadows the package `{name}` of composite-compliance; "
                    "rename it"
                )


def _is_ours(origin: Path) -> bool:
    """Whether it is in a checkout of this project, while an installed copy runs."""
    return all((origin.parents[1] / name / "py.typed").exists() for name in _PACKAGES)


def python_files(folder: Path) -> Iterator[Path]:
    """The files in and under `folder` that may hold descriptors, in a fixed order."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
            if not (environment or path.is_symlink() or path.name in NOT_SOURCES):
                yield from python_files(path)
        elif path.suffix == ".py" and path.name not in _SCRIPTS:
            yield path


class Importer:
    """Imports with the project's root, the working directory and a file's own folder in reach."""

    def __init__(self, root: Path) -> None:
        self._roots = list(dict.fromkeys([working_folder().resolve(), root.resolve()]))
        # For each folder on the path, its modules that gave way to another folder's namesakes.
        self._set_aside: dict[Path, dict[str, ModuleType]] = {}
        for folder in reversed(self._roots):
            self._put_first(folder)

    def module(self, name: str) -> ModuleType:
        with failure_explained(name):
            try:
                return importlib.import_module(name)
            except ModuleNotFoundError as error:
                if f"{name}.".startswith(f"{error.name}."):
                    raise UsageError(f"no file, folder or module is named {name!r}") from None
                raise

    def file(self, path: Path) -> ModuleType:
        path = path.resolve()
        folder = path.parent
        while (folder / "__init__.py").exists() and folder.name.isidentifier():
            folder = folder.parent
        with failure_explained(shown(path)):
            try:
                return self._import_from(folder, path)
            except ImportError as error:
                # A package without __init__.py shows itself only by its relative imports.
                above = [root for root in self._roots if root in folder.parents]
                if "attempted relative import" not in str(error) or not above:
                    raise
                return self._import_from(above[-1], path)

    def _import_from(self, folder: Path, path: Path) -> ModuleType:
        self._put_first(folder)
        parts = path.relative_to(folder).with_suffix("").parts
        if parts[-1] == "__init__" and len(parts) > 1:
            parts = parts[:-1]
        if not any("." in part for part in parts) and _folder_of(parts[0]) == folder:
            return importlib.import_module(".".join(parts))
        # The name is taken (random.py) or cannot be imported (ops.v2.py).
        name = "_".join(path.with_suffix("").parts[1:]).replace(".", "_")
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _put_first(self, folder: Path) -> None:
        """Makes `import helpers` mean this folder's, though another target has one too."""
        if folder in self._set_aside and sys.path[0] == str(folder):
            return
        importlib.invalidate_caches()
        refuse_shadowing(folder)
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        own = self._set_aside.setdefault(folder, {})
        for _, name, _ in pkgutil.iter_modules([str(folder)]):
            home = _folder_of(name) if name in sys.modules and name not in _PACKAGES else None
            if home != folder and home in self._set_aside:
                for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                    self._set_aside[home][loaded] = sys.modules.pop(loaded)
        sys.modules.update(own)
        own.clear()


def _folder_of(name: str) -> Path | None:
    """The folder on the path that a top-level module comes from."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # imported, but without a spec
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).resolve().parent
    origin = spec.origin if spec and spec.has_location else None
    return Path(origin).resolve().parent if origin else None


@contextmanager
def failure_explained(target: str) -> Iterator[None]:
    def refuse(status: int) -> NoReturn:
        raise SystemExit(f"os._exit({status}) was called")

    try:
        with on_os_exit(refuse):
            yield
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:  # sys.exit() and pytest.skip() too
        raise UsageError(f"cannot import {target}:\n{users_traceback(error)}") from None


@contextmanager
def on_os_exit(action: Callable[[int], int]) -> Iterator[None]:
    """`os._exit` raises nothing and runs no handler. Inside the block, `action` sets its status."""
    exit_now, process = os._exit, [os.getpid()]

    def exit_after_action(status: int) -> NoReturn:
        exit_now(action(status) if os.getpid() in process else status)

    os._exit = exit_after_action
    try:
        yield
    finally:
        os._exit = exit_now
        process.clear()  # a module may have imported the name meanwhile


def is_shown_frame(filename: str) -> bool:
    """Whether a frame is worth showing: it is neither ours nor the import system's."""
    hidden = [*(_INSTALLED_IN / name for name in _PACKAGES), Path(importlib.__file__).parent]
    return not filename.startswith(("<frozen", *(f"{folder}{os.sep}" for folder in hidden)))


def users_traceback(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_shown_frame(f.filename)]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip()
