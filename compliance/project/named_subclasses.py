"""The subclasses that `under` names as MODULE:NAME or FILE:NAME."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from compliance.errors import UsageError, unknown
from compliance.options import Options, Subclass, flags_selecting
from compliance.project.importing import Importer
from compliance.project.paths import shown

# Gives a subclass from its file or module, its variable and the project's root.
Find = Callable[[Path | str, str, Path], Subclass]


@dataclass(frozen=True, repr=False, kw_only=True)
class _Imported(Subclass):
    """It reaches a worker as its address, since a lambda cannot be pickled."""

    source: Path | str  # a file, or the name of a module
    variable: str
    root: Path

    def __reduce__(self) -> tuple[Find, tuple[Path | str, str, Path]]:
        return imported, (self.source, self.variable, self.root)


def as_options(
    under: Iterable[str | Subclass], base: Path, root: Path, find: Find | None = None
) -> dict[str, Any]:
    """The two fields of `Options`, for what `system_names` gave. Paths start at `base`."""
    systems, subclasses = [], dict[str, Subclass]()
    for item in under:
        if isinstance(item, str) and ":" not in item:
            systems.append(item)
            continue
        subclass = _at(item, base, root, find or imported) if isinstance(item, str) else item
        if subclasses.setdefault(subclass.name, subclass) != subclass:
            raise UsageError(f"two subclasses are named {subclass.name!r}; give each its own name")
    return {"under": (*systems, *subclasses), "subclasses": subclasses}


def as_typed(check: str, options: Options) -> str | None:
    """How a command line names it. None for a subclass that was passed as an object."""
    if (subclass := options.subclasses.get(check)) is None:
        return check
    if not isinstance(subclass, _Imported):
        return None
    return f"{_label(subclass.source)}:{subclass.variable}"


def rerun_command(
    command: str,
    target: str | None,
    options: Options,
    check: str,
    sample: int | None,
    *,
    search: bool = False,
) -> str | None:
    """The one that runs this check again, if the op can be named on a command line."""
    if target is None or (typed := as_typed(check, options)) is None:
        return None
    words = ["compliance", command, target, *flags_selecting(typed, "--")]
    for name in ("device", "dtype", "seed", "mixing", *(["search"] if search else [])):
        if getattr(options, name) != getattr(Options, name):
            words += [f"--{name}", str(getattr(options, name))]
    return shlex.join(words + (["--sample", str(sample)] if sample else []))


def _at(address: str, base: Path, root: Path, find: Find) -> Subclass:
    source, _, variable = map(str.strip, address.rpartition(":"))
    if source.endswith(".py") and variable:
        return find((base / source).resolve(), variable, root)
    if not all(map(str.isidentifier, [*source.split("."), variable])):
        raise UsageError(f"{address!r} is not MODULE:NAME or FILE.py:NAME")
    return find(source, variable, root)


def stand_in(name: str, source: Path | str, variable: str, root: Path) -> Subclass:
    """For a process that only passes the subclass on to workers, and must not import it."""
    return _Imported(name, _not_here, _not_here, source=source, variable=variable, root=root)


def _not_here(tensor: object) -> NoReturn:
    raise RuntimeError("this subclass is imported only in workers")


def imported(source: Path | str, variable: str, root: Path) -> Subclass:
    if isinstance(source, Path) and not source.is_file():
        raise UsageError(f"{shown(source)}: no such file")
    importer = Importer(root)
    with contextlib.redirect_stdout(sys.stderr):
        names = vars(importer.file(source) if isinstance(source, Path) else importer.module(source))
    if variable not in names:
        held = [name for name, value in names.items() if isinstance(value, Subclass)]
        raise UsageError(f"{_label(source)}: {unknown('Subclass', variable, held)}")
    if not isinstance(found := names[variable], Subclass):
        wanted = "compliance.Subclass(name, wrap=..., unwrap=...)"
        raise UsageError(f"{_label(source)}: `{variable}` must be a {wanted}, not {found!r}")
    return _Imported(**vars(found), source=source, variable=variable, root=root)


def _label(source: Path | str) -> str:
    return shown(source) if isinstance(source, Path) else source
