"""Paths as a code host wants them: relative to the repository, wherever the run started."""

from __future__ import annotations

import os
from pathlib import Path


def relative_path(file: str) -> str | None:
    """`file`, given from the current folder, from the repository's root. None if it is outside."""
    if not os.path.isabs(file) and not os.path.exists(file):
        # Given from a package's root, or by a run in another folder: there is no better name.
        return Path(file).as_posix()
    path, root = Path(os.path.abspath(file)), _root()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None


def _root() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / ".git").exists():
            return folder
    # actions/checkout leaves no .git on a runner without git.
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or here).resolve()
    return workspace if here.is_relative_to(workspace) else here
