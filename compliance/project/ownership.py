"""Which files are the project's own, and so may be edited."""

import re
from collections.abc import Sequence
from pathlib import Path

from compliance.project.paths import from_repository

_INSTALLED = {"site-packages", "dist-packages"}


def project_root(targets: Sequence[str] = ()) -> Path:
    """That of the settings, without reading them. Or that of a first target which lies outside."""
    root = root_of(Path.cwd())
    for path in (Path(re.sub(r"(?<=\.py):.*", "", it)).resolve() for it in targets[:1]):
        if path.exists() and name_in_project(path, root) is None:
            return root_of(path if path.is_dir() else path.parent)
    return root


def root_of(folder: Path) -> Path:
    """The nearest that has a pyproject.toml, or else the folder itself."""
    return next(
        (it for it in (folder, *folder.parents) if (it / "pyproject.toml").is_file()), folder
    )


def is_project_file(file: Path, root: Path) -> bool:
    """Whether it is Python source in the project at `root`, and of no installed package."""
    file = file.resolve()
    if file.suffix != ".py" or not file.is_file() or name_in_project(file, root) is None:
        return False
    return not (_INSTALLED & set(file.parts) or _is_recorded(file))


def name_in_project(file: Path, root: Path) -> str | None:
    """From the top of the repository, as git wants it, or else from `root`. None if outside."""
    root = root.resolve()
    from_root = file.relative_to(root).as_posix() if file.is_relative_to(root) else None
    return from_repository(str(file)) or from_root


def _is_recorded(file: Path) -> bool:
    """Whether an installer put it there, as `pip install --target` does in any folder."""
    return any(
        b"\n%s," % bytes(Path(file.relative_to(folder).as_posix())) in b"\n" + record.read_bytes()
        for folder in file.parents
        for record in folder.glob("*.dist-info/RECORD")
    )
