"""Finds the op that a target names, and how a descriptor file imports it."""

import inspect
import os
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from compliance.errors import UsageError, unknown
from compliance.private import schemas_of
from compliance.project.importing import Importer

_BASES = (torch.nn.Module, torch.autograd.Function)
_TAKEN = {"make", "samples", "call", "torch", "op", "OpInfo", "SampleInput", "Path", "sys", "runpy"}


@dataclass(frozen=True)
class Subject:
    name: str
    value: Any
    module: ModuleType
    attribute: str  # of the module; `expression` starts with it, under the name `alias`
    alias: str
    expression: str

    @property
    def is_module_class(self) -> bool:
        return isinstance(self.value, type) and issubclass(self.value, torch.nn.Module)

    def imports(self, folder: Path, root: Path) -> tuple[list[str], list[str]]:
        """The standard imports and the statements that give a file in `folder` the op."""
        name, renaming = self.module.__name__, f" as {self.alias}" * (self.alias != self.attribute)
        statement = f"from {name} import {self.attribute}{renaming}"
        file = Path(getattr(self.module, "__file__", None) or "site-packages").resolve()
        parts = file.parent.parts if file.stem == "__init__" else file.with_suffix("").parts
        depth = name.count(".") + 1
        base = Path(*parts[:-depth])
        if "site-packages" in parts or file.suffix != ".py":
            return [], [statement]
        tail = parts[-depth:]
        is_importable = ".".join(tail) == name and all(map(str.isidentifier, tail))
        if is_importable and base in (folder.resolve(), root.resolve()):
            return [], [statement]
        relative = Path(os.path.relpath(base if is_importable else file, folder.resolve()))
        place = f'str(Path(__file__).parent / "{relative.as_posix()}")'
        if is_importable:
            steps = [f"sys.path.insert(0, {place})", f"{statement}  # noqa: E402"]
            return ["import sys", "from pathlib import Path"], ["", *steps]
        step = f'{self.alias} = runpy.run_path({place})["{self.attribute}"]'
        return ["import runpy", "from pathlib import Path"], ["", step]


def find_subject(target: str, root: Path) -> Subject:
    match = re.fullmatch(r"(.*?)(?::([\w.]+))?", target.strip(), re.DOTALL)
    assert match
    source, path = match.groups()
    module = _import(source, root)
    attribute, *rest = (path or _only_op(module, source)).split(".")
    value: Any = module
    for name in (attribute, *rest):
        if not hasattr(value, name):
            known = [known for known in dir(value) if not known.startswith("_")]
            raise UsageError(f"{source}: {unknown('name', name, known)}")
        value = getattr(value, name)
    if isinstance(value, type) and issubclass(value, torch.autograd.Function):
        value, rest = value.apply, [*rest, "apply"]
    if not callable(value) or (isinstance(value, type) and not issubclass(value, _BASES)):
        kind = "plain class" if isinstance(value, type) else type(value).__name__
        raise UsageError(f"{target} is a {kind}, not a function, Function, module or operator")
    alias = f"my_{attribute}" if attribute in _TAKEN else attribute
    name = ".".join([attribute, *rest]).removesuffix(".apply")
    return Subject(name, value, module, attribute, alias, ".".join([alias, *rest]))


def _import(source: str, root: Path) -> ModuleType:
    if not source.endswith(".py"):
        if not all(part.isidentifier() for part in source.split(".")):
            raise UsageError(f"target {source!r} is not FILE.py:NAME or MODULE:NAME")
        return Importer(root).module(source)
    if not Path(source).is_file():
        raise UsageError(f"{source}: no such file")
    return Importer(root).file(Path(source))


def _only_op(module: ModuleType, source: str) -> str:
    names = [name for name, it in vars(module).items() if name[0] != "_" and _is_op_of(module, it)]
    if len(names) != 1:
        choices = f"; it defines {', '.join(names)}" if names else ""
        raise UsageError(f"name the op, as in {source}:{(names or ['function'])[0]}{choices}")
    return names[0]


def _is_op_of(module: ModuleType, value: object) -> bool:
    if inspect.isfunction(value) or (isinstance(value, type) and issubclass(value, _BASES)):
        return value.__module__ == module.__name__
    return not inspect.isroutine(value) and bool(schemas_of(value))
