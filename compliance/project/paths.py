"""Paths as messages print them, and as a code host wants them."""

import filecmp
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

DISTRIBUTION = "composite-compliance"
NOT_SOURCES = frozenset({"__pycache__", "build", "dist", "node_modules", "site-packages"})
_MOST_FOLDERS = 2000
_pinned: list[Path] = []


def installed_version() -> str | None:
    """None in a checkout that is not installed."""
    return next((found.version for found in metadata.distributions(name=DISTRIBUTION)), None)


def working_folder() -> Path:
    """The one that the user's paths are relative to."""
    return _pinned[0] if _pinned else Path.cwd()


def pin_working_folder() -> None:
    """For a process that is about to leave it for a scratch folder."""
    _pinned[:] = [working_folder()]


def shown(path: Path) -> str:
    """Relative, if it is in or just above the working directory."""
    here = working_folder()
    nearby = path.is_relative_to(here) or here.is_relative_to(path.parent)
    return Path(os.path.relpath(path, here) if nearby else path).as_posix()


def from_repository(file: str) -> str | None:
    """`file`, given from the current folder, from the repository's root. None if it is outside."""
    if not os.path.isabs(file) and not os.path.exists(file):
        # Given from a package's root, or by a run in another folder: there is no better name.
        return Path(file).as_posix()
    path, root = Path(os.path.abspath(file)), _repository()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None


def original_of(file: Path) -> Path | None:
    """The file in the repository of which `file` is an installed copy, byte for byte."""
    root = _repository()
    if not file.is_file() or (file.is_relative_to(root) and "site-packages" not in file.parts):
        return None
    homes = [home for home in map(Path, map(os.path.abspath, sys.path)) if home in file.parents]
    module = file.relative_to(max(homes, default=file.parent, key=lambda home: len(home.parts)))
    files = filter(os.path.isfile, _namesakes(module, root))
    return next((found for found in files if filecmp.cmp(found, file, shallow=False)), None)


@functools.cache
def _namesakes(module: Path, root: Path) -> list[Path]:
    return [folder / module for folder in _folders_in(root) if os.path.isfile(folder / module)]


def _folders_in(root: Path) -> Iterator[Path]:
    """Where a package may lie, nearest first, and as deep as packages/name/src."""
    pending = [root]
    for folder in itertools.islice(pending, _MOST_FOLDERS):
        yield folder
        if len(folder.parts) < len(root.parts) + 3:
            _, inside, _ = next(os.walk(folder), ("", [], []))
            pending += [folder / n for n in sorted(inside) if n not in NOT_SOURCES and n[0] != "."]


def _repository() -> Path:
    here = working_folder()
    for folder in (here, *here.parents):
        if (folder / ".git").exists():
            return folder
    # actions/checkout leaves no .git on a runner without git.
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or here).resolve()
    return workspace if here.is_relative_to(workspace) else here
