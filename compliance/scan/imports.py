"""The names that a descriptor file gives to what it imports."""

import builtins
import importlib
import itertools
import os
from collections import defaultdict
from pathlib import Path

from compliance.project.importing import PATH_AT_START
from compliance.scan.values import HELPERS, Constant, Ref, source

_TAKEN = {
    "make",
    "samples",
    "calling",
    "initialised",
    "prepared",
    "randomised",
    "functools",
    "torch",
    "op",
    "OPS",
}
_TAKEN |= {"OpInfo", "SampleInput", "StandIn", "Path", "sys", "runpy", *vars(builtins)}
_COMES_WITH_TORCH = ("torch", "torch.nn", "torch.nn.functional")


class Imports:
    def __init__(self) -> None:
        self._aliases: dict[Ref, str] = {}
        self._taken = set(_TAKEN)

    def name_of(self, ref: Ref) -> str:
        if ref.module == HELPERS:
            return ref.path
        if ref.module in _COMES_WITH_TORCH:
            return f"{ref.module}.{ref.path}"
        first, dot, rest = ref.path.partition(".")
        if (key := Ref(ref.module, first)) not in self._aliases:
            self._aliases[key] = self.unused(first, f"{ref.module.rpartition('.')[2]}_{first}")
        return self._aliases[key] + dot + rest

    def unused(self, *wanted: str) -> str:
        names = itertools.chain(wanted, (f"{wanted[-1]}_{n}" for n in itertools.count(2)))
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    def objects(self) -> dict[str, object]:
        return {alias: ref.resolve() for ref, alias in self._aliases.items()}

    def statements(self, folder: Path, root: Path, also: list[str]) -> tuple[set[str], list[str]]:
        """For a file in `folder`: its standard imports, and the rest. `also` are only imported."""
        by_module: dict[str, dict[str, str]] = defaultdict(dict, {name: {} for name in also})
        for ref, alias in self._aliases.items():
            by_module[ref.module][ref.path] = alias
        standard: set[str] = set()
        paths: dict[str, None] = {}
        imports, runs = [], []
        for module, aliases in sorted(by_module.items()):
            place, is_importable = _place_of(module, folder.resolve(), root.resolve())
            if place:
                standard.add("from pathlib import Path")
                standard.add("import sys" if is_importable else "import runpy")
            if is_importable:
                if place:
                    paths[f"sys.path.insert(0, {place})"] = None
                imports.append(_statement(module, aliases))
            else:
                names = self.unused("names")
                runs.append(f"{names} = runpy.run_path({place})")
                runs += (f'{alias} = {names}["{name}"]' for name, alias in aliases.items())
        preamble = [*paths, "# ruff: noqa: E402"] if paths else []
        return standard, [*preamble, *imports, *runs]


def _place_of(name: str, folder: Path, root: Path) -> tuple[str | None, bool]:
    """The folder to import a module from, if Python would not look there, or else its file."""
    module = importlib.import_module(name)  # only a search may have needed it so far
    file = Path(getattr(module, "__file__", None) or "site-packages").resolve()
    parts = file.parent.parts if file.stem == "__init__" else file.with_suffix("").parts
    depth = name.count(".") + 1
    base, tail = Path(*parts[:-depth]), parts[-depth:]
    is_importable = ".".join(tail) == name and all(map(str.isidentifier, tail))
    is_installed = "site-packages" in parts or file.suffix != ".py"
    if is_installed or (is_importable and (base in (folder, root) or base in PATH_AT_START)):
        return None, True
    relative = Path(os.path.relpath(base if is_importable else file, folder)).as_posix()
    return f"str(Path(__file__).parent / {source(Constant(relative), str)})", is_importable


def _statement(module: str, aliases: dict[str, str]) -> str:
    if not aliases:
        return f"import {module}  # noqa: F401 - it defines the operators"
    names = [
        name if alias == name else f"{name} as {alias}" for name, alias in sorted(aliases.items())
    ]
    return f"from {module} import {', '.join(names)}"
