"""From targets to descriptors."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch

from compliance.checklist import declared_fields
from compliance.errors import UsageError, located, unknown
from compliance.project.config import Config
from compliance.project.importing import Importer, python_files
from compliance.project.listed import Listed, ListedOp
from compliance.project.paths import shown
from compliance.project.selection import name_filter
from opinfo import DescriptorError, OpInfo
from opinfo.adapter import as_opinfo

DEFAULT_TARGET = "opinfo.catalog"
# An op's name may hold colons (mylib::add), and so may a Windows drive.
_TARGET = re.compile(r"((?:[A-Za-z]:[\\/])?[^:]*)(?::(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Loaded:
    ops: dict[OpInfo, str]  # what the targets name, each with a target that selects just it
    known: tuple[OpInfo, ...]  # those, and the others that a `:name` left out
    all_targets: bool  # whether that is every op of the project
    notice: str | None

    def matching(self, keyword: str | None) -> dict[OpInfo, str]:
        matches = name_filter(keyword or "")
        if chosen := {op: target for op, target in self.ops.items() if matches(op.name)}:
            return chosen
        raise UsageError(f"nothing is selected: -k {keyword!r} matches no op's name")

    def listed(self) -> Listed:
        ops = [
            ListedOp(op.name, self.ops.get(op), op.expected_failures, declared_fields(op))
            for op in self.known
        ]
        return Listed(ops, self.all_targets, self.notice)


def load_targets(targets: Sequence[str], config: Config) -> Loaded:
    """The ops of `targets`; with none, those of the project's targets, or else the catalog."""
    configured = [_Target.parse(target, config.root) for target in config.targets]
    given = [_Target.parse(target, Path.cwd()) for target in targets]
    chosen = given or configured or [_Target(DEFAULT_TARGET, None)]
    loader = _Loader(config.root)
    with _prints_to_stderr():
        for target in chosen:
            loader.load(target)
    require_distinct_names(loader.ops.items())
    covered = all(any(target.covers(other) for target in given) for other in configured)
    # Selected ops come last, so that they win over a namesake that was left out.
    known = (*(op for op in loader.seen if op not in loader.ops), *loader.ops)
    notice = f"no target is given, here or in [tool.compliance], so {DEFAULT_TARGET} is checked"
    all_targets = not given or (bool(configured) and covered)
    return Loaded(loader.ops, known, all_targets, None if given or configured else notice)


def load_again(targets: Sequence[str], config: Config) -> dict[str, OpInfo]:
    """The ops by name, for a worker that did not inherit them."""
    return {op.name: op for op in load_targets(targets, config).ops}


def descriptors(ops: object) -> list[OpInfo]:
    """One descriptor or many, validated, each once."""
    many = isinstance(ops, Iterable) and not isinstance(ops, str | torch.Tensor)
    items = list(ops) if many else [ops]  # type: ignore[call-overload]
    found: dict[int, tuple[OpInfo, str]] = {}
    for index, item in enumerate(items):
        if (op := as_opinfo(item)) is None:
            hint = "; to check a function, use compliance.check(fn, args)" if callable(item) else ""
            raise UsageError(f"ops must be OpInfo descriptors, not {type(item).__name__}{hint}")
        found.setdefault(id(item), (op, f"ops[{index}]"))
    if not found:
        raise UsageError("ops is empty: there is nothing to check")
    require_distinct_names(found.values())
    return [op for op, _ in found.values()]


def rerun_targets(ops: Sequence[OpInfo]) -> dict[OpInfo, str | None]:
    """Each op, with a target if the module which made it holds it at module level."""
    targets: dict[OpInfo, str | None] = dict.fromkeys(ops)
    for name in {op.defined_in for op in ops}:
        module = sys.modules.get(name or "")
        if module is None or not (file := getattr(module, "__file__", None)):
            continue
        path = Path(file).absolute()
        is_installed = "site-packages" in path.parts or not path.is_relative_to(Path.cwd())
        source = name if is_installed and "." in module.__name__ else shown(path)
        held = {id(item) for item in _items_in(_variables(module), set())}
        own = (op for op in ops if id(op) in held and op.defined_in == name)
        targets |= {op: f"{source}:{op.name}" for op in own}
    return targets


def require_distinct_names(ops: Iterable[tuple[OpInfo, str]]) -> None:
    """Results and expected failures are keyed by name. Each op comes with where it was found."""
    places: dict[str, str] = {}
    for op, place in ops:
        if op.name in places:
            where = " and ".join(dict.fromkeys([places[op.name], place]))
            raise UsageError(f"two ops are named {op.name!r} ({where}); give each its own name")
        places[op.name] = place


@dataclass(frozen=True)
class _Target:
    source: Path | str  # a file or folder, or the name of a module
    name: str | None

    @classmethod
    def parse(cls, typed: str, base: Path) -> _Target:
        match = _TARGET.fullmatch(typed.strip())
        assert match
        source, name = match[1].strip(), match[2] and match[2].strip()
        if not source or name == "":
            raise UsageError(f"target {typed!r} is not FILE, FOLDER or MODULE, with optional :NAME")
        path = (base / source).resolve()
        is_module = all(map(str.isidentifier, source.split("."))) and not source.endswith(".py")
        return cls(source if is_module and not path.is_dir() else path, name)

    def covers(self, other: _Target) -> bool:
        if isinstance(self.source, Path) and isinstance(other.source, Path):
            return self.name in (None, other.name) and other.source.is_relative_to(self.source)
        return self.name in (None, other.name) and self.source == other.source


class _Loader:
    def __init__(self, root: Path) -> None:
        self._importer = Importer(root)
        self._adapted: dict[int, OpInfo] = {}  # by id, so that an object gives one op
        self.ops: dict[OpInfo, str] = {}

    @property
    def seen(self) -> Iterable[OpInfo]:
        return self._adapted.values()

    def load(self, target: _Target) -> None:
        label = shown(target.source) if isinstance(target.source, Path) else target.source
        names: dict[str, None] = {}
        found = False
        for source, module in self._modules(target.source):
            for variable, value in _variables(module).items():
                with located(source):
                    ops = list(self._ops_in(value))
                for op in ops:
                    names |= dict.fromkeys([op.name, variable])
                    if target.name in (None, op.name, variable):
                        self.ops.setdefault(op, f"{source}:{op.name}")
                        found = True
        if not names:
            raise UsageError(
                f"{label} holds no descriptor: expected an opinfo.OpInfo, or a list of them, "
                "at module level"
            )
        if not found:
            raise UsageError(f"{label}: {unknown('op or variable', target.name, names)}")

    def _modules(self, source: Path | str) -> Iterator[tuple[str, ModuleType]]:
        if isinstance(source, str):
            yield source, self._importer.module(source)
        elif not source.exists():
            raise UsageError(f"{shown(source)}: no such file or folder")
        elif source.is_file() and source.suffix != ".py":
            raise UsageError(f"{shown(source)} is not a Python file")
        else:
            for path in python_files(source) if source.is_dir() else [source]:
                yield shown(path), self._importer.file(path)

    def _ops_in(self, value: object) -> Iterator[OpInfo]:
        for item in _items_in(value, set()):
            try:
                op = self._adapted.get(id(item)) or as_opinfo(item)
            except DescriptorError as error:
                raise UsageError(str(error)) from None
            if op is not None:
                yield self._adapted.setdefault(id(item), op)


def _variables(module: ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def _items_in(value: object, visited: set[int]) -> Iterator[object]:
    if not isinstance(value, list | tuple | dict):
        yield value
    elif id(value) not in visited:
        visited.add(id(value))
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from _items_in(item, visited)


@contextlib.contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Keeps what a module prints on import, from Python or from C, out of our output."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
