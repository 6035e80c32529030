"""Digests of what files, folders and variables hold now. Time stamps prove nothing."""

import ast
import hashlib
import json
import os
import string
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from compliance.running.cache.inputs import EVERY_VARIABLE

FOLDER = ".compliance_cache"
Kind = Literal["file", "folder", "modules", "variable"]
Dependencies = dict[str, str]  # digests, under names such as "file $root/mylib/losses.py"
_MOST_BYTES = 1 << 30  # of one file. A larger one counts as changed
_CHUNK = 1 << 20


def digest_of(data: object) -> str:
    raw = data if isinstance(data, bytes) else json.dumps(data, sort_keys=True).encode()
    return hashlib.sha256(raw).hexdigest()[:32]


class Digests:
    """Each is taken once in a run. Paths are named from the project, or from where it imports."""

    def __init__(self, root: Path) -> None:
        self._root, self._started = root, time.time_ns()
        self._environment = dict(os.environ)
        self._known: Dependencies = {}
        folders = dict.fromkeys(os.path.abspath(it) for it in sys.path if it)
        outside = (it for it in folders if not Path(it).is_relative_to(root))
        self._places = {"root": str(root), "real": str(root.resolve())}
        self._places |= {f"path{number}": it for number, it in enumerate(outside)}

    def of(self, kind: Kind, names: Iterable[str]) -> Dependencies:
        keys = (f"{kind} {it if kind == 'variable' else self.name_of(it)}" for it in sorted(names))
        return {key: self.now(key) for key in keys}

    def now(self, key: str) -> str:
        if key not in self._known:
            kind, _, name = key.partition(" ")
            self._known[key] = (
                self._variable(name) if kind == "variable" else self._path(kind, name)
            )
        return self._known[key]

    def first_change(self, dependencies: Dependencies) -> str | None:
        """Such as "mylib/losses.py has changed"."""
        changed = (key for key, digest in dependencies.items() if self.now(key) != digest)
        return next((f"{in_words(key)} has changed" for key in changed), None)

    def were_edited_meanwhile(self, files: Iterable[str]) -> bool:
        """Since this run began. Then nobody knows which content a worker has seen."""
        for file in filter(os.path.isfile, files):
            status = os.stat(file)
            written = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
            if written >= self._started:
                return True
        return False

    def name_of(self, path: str) -> str:
        name = self.without_places(os.path.join(path, ""))[:-1]
        if os.path.isabs(name) and os.path.splitdrive(name)[0] == self._root.drive:
            return self.without_places(os.path.join(self._root, os.path.relpath(path, self._root)))
        return name

    def path_of(self, name: str) -> str:
        return os.path.normpath(self.with_places(name))

    def without_places(self, text: str) -> str:
        """With `${root}` and its like in place of this machine's folders, the longest first."""
        text = text.replace("$", "$$")
        for name, folder in sorted(self._places.items(), key=lambda it: -len(it[1])):
            text = text.replace(folder.replace("$", "$$") + os.sep, f"${{{name}}}{os.sep}")
        return text

    def with_places(self, text: str) -> str:
        """It raises KeyError or ValueError for a text that another machine's places made."""
        return string.Template(text).substitute(self._places)

    def _variable(self, name: str) -> str:
        held = self._environment if name == EVERY_VARIABLE else self._environment.get(name)
        return digest_of([name, held])

    def _path(self, kind: str, name: str) -> str:
        path = Path(self.path_of(name))
        try:
            if kind == "file":
                return "a folder" if path.is_dir() else content_of(path)
            names = {it.name for it in path.iterdir()} - {"__pycache__", FOLDER}
            if kind == "modules":
                names = {it for it in names if _may_hold_modules(path / it)}
            return digest_of(sorted(names))
        except (OSError, ValueError):
            return "missing"


def content_of(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:  # reading a pipe would hang
        return f"unknown at {time.time_ns()}" if path.exists() else "missing"
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()[:32]


def outline_of(path: str) -> str:
    """A digest of a module without the bodies of its functions, comments and line numbers."""
    try:
        tree = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return content_of(Path(path))
    pending: list[ast.AST] = [tree]
    for node in pending:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = node.body[:1] if ast.get_docstring(node) else []
        else:
            pending += (it for it in ast.iter_child_nodes(node) if not isinstance(it, ast.expr))
    return digest_of(ast.dump(tree).encode())


def in_words(key: str) -> str:
    kind, _, name = key.partition(" ")
    if kind == "variable":
        return "the environment" if name == EVERY_VARIABLE else f"the variable {name}"
    inside = name.partition(os.sep)[2] if name.startswith("${") else name
    return inside if kind == "file" else f"the folder {inside or '.'}"


def _may_hold_modules(path: Path) -> bool:
    is_module = path.suffix in (".py", ".so", ".pyd")
    return is_module or (not path.name.startswith(".") and path.is_dir() and any(path.glob("*.py")))
