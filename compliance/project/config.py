"""`[tool.compliance]` in pyproject.toml."""

import difflib
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from compliance.errors import UsageError, located, unknown
from compliance.model import Severity
from compliance.options import Tolerance, check_names, dtype_name, rule_name, system_names
from compliance.project import toml_files
from compliance.project.named_subclasses import Find, as_options
from compliance.project.paths import shown

Value = TypeVar("Value")


@dataclass(frozen=True)
class Config:
    root: Path  # the folder of pyproject.toml, or the working directory if there is none
    targets: tuple[str, ...] = ()  # as typed: paths are relative to `root`
    scan: tuple[str, ...] = ()  # what `compliance scan` takes if it is given nothing
    checks: tuple[str, ...] | None = None
    under: tuple[str, ...] | None = None  # systems, and subclasses as typed
    severity: Mapping[str, Severity] = field(default_factory=dict)
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)

    def systems(self, find: Find | None = None) -> dict[str, Any]:
        """`under` as fields of `Options`. It imports the subclasses."""
        with located("[tool.compliance]: under"):
            return as_options(system_names(self.under or ()), self.root, self.root, find)

    def to_scan(self) -> tuple[str, ...]:
        """`scan`, with its paths as they would be typed in the working folder."""
        found = []
        for target in self.scan:
            source, colon, name = target.partition(":")
            moved = os.path.join(".", os.path.relpath(self.root / source))
            found.append(
                f"{moved}{colon}{name}" if is_path(source) and self.root != Path.cwd() else target
            )
        return tuple(found)

    def for_scan(self) -> "Config":
        """A scan runs all systems, unless the settings say which."""
        return replace(self, under=("all",)) if self.under is None else self


def is_path(source: str) -> bool:
    """Whether a scan's target names a file or a folder, and not a module."""
    return source.endswith(".py") or not all(map(str.isidentifier, source.split(".")))


def find_config(start: Path | None = None) -> Config:
    """The settings in the nearest pyproject.toml at or above `start` (the working directory)."""
    start = (start or Path.cwd()).absolute()
    for folder in (start, *start.parents):
        if (folder / "pyproject.toml").is_file():
            return _read(folder / "pyproject.toml")
    return Config(start)


def _read(path: Path) -> Config:
    with located(shown(path)):
        document = toml_files.parse(toml_files.read_text(path))
        sections = [it for tools in _named("tool", document) for it in _named("compliance", tools)]
        _refuse_near_misses(document)
        if len(sections) > 1:
            raise UsageError("[tool.compliance] is given twice")
        with located("[tool.compliance]"):
            settings = toml_files.table(sections[0] if sections else {}, _READERS)
            for key, value in settings.items():
                with located(key):
                    settings[key] = _READERS[key](value)
    return Config(path.parent, **settings)


def _refuse_near_misses(table: object, path: tuple[str, ...] = ()) -> None:
    """A table that looks like ours and has one of our keys. Its settings would be ignored."""
    if not isinstance(table, Mapping) or len(path) > 3 or path == ("tool", "compliance"):
        return
    names = ("compliance", "composite-compliance", "pytest-compliance")
    is_alike = path and difflib.get_close_matches(path[-1], names, cutoff=0.8)
    if is_alike and _READERS.keys() & map(toml_files.clean, table):
        raise UsageError(f"[{'.'.join(path)}] is not read; name the table [tool.compliance]")
    for key, value in table.items():
        _refuse_near_misses(value, (*path, toml_files.clean(key)))


def _named(name: str, table: object) -> list[object]:
    """The values under any spelling of `name`. Other tools' keys are not ours to judge."""
    items = table.items() if isinstance(table, Mapping) else ()
    return [value for key, value in items if toml_files.clean(key) == name]


def _words(value: object) -> tuple[str, ...]:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list) or not all(isinstance(w, str) and w.strip() for w in words):
        raise UsageError(f"must be a list of names in quotes, not {value!r}")
    return tuple(word.strip() for word in words)


def _severity(value: object) -> Severity:
    if (level := toml_files.clean(str(value))) not in get_args(Severity):
        raise UsageError(unknown("severity", value, get_args(Severity)))
    return cast(Severity, level)


def _tolerance(value: object) -> Tolerance:
    bounds = toml_files.table(value, ("rtol", "atol"))
    for name in ("rtol", "atol"):
        if name not in bounds:
            raise UsageError(f"`{name}` is required")
        if type(bounds[name]) not in (int, float) or not 0 <= bounds[name] < math.inf:
            raise UsageError(f"`{name}` must be a number from 0 up, not {bounds[name]!r}")
    return Tolerance(float(bounds["rtol"]), float(bounds["atol"]))


def _by_name(
    value: object, name_of: Callable[[str], str], read: Callable[[object], Value]
) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for key, item in toml_files.table(value).items():
        name = name_of(key)
        if name in values:
            raise UsageError(f"`{name}` is given twice")
        with located(name):
            values[name] = read(item)
    return values


_READERS: dict[str, Callable[[object], object]] = {
    "targets": _words,
    "scan": _words,
    "checks": lambda value: check_names(",".join(_words(value))),
    "under": lambda value: system_names(_words(value)),
    "severity": lambda value: _by_name(value, rule_name, _severity),
    "tolerances": lambda value: _by_name(value, dtype_name, _tolerance),
}
