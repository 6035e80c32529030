"""What is kept of one command's runs, and whether it still holds. It imports no torch."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from compliance.project.paths import shown
from compliance.running.cache import inputs
from compliance.running.cache.digests import (
    FOLDER,
    Dependencies,
    Digests,
    digest_of,
    in_words,
    outline_of,
)
from compliance.running.cache.inputs import Inputs
from compliance.running.cache.machine import machine
from compliance.running.cache.store import Store

# Files that C or Rust may read, where no audit event tells of it.
_DATA = (".safetensors", ".h5", ".hdf5", ".onnx", ".bin", ".raw", ".dat", ".f32")


class Cache:
    """`about` tells this command and its targets from others.

    The listing is asked for first. Every other entry holds only for the imports that made it.
    """

    def __init__(self, root: Path, about: Sequence[object], devices: Iterable[str]) -> None:
        self._digests = digests = Digests(root)
        self._folder, self._store = root / FOLDER, Store(root / FOLDER, digests)
        self._about = *about, os.path.relpath(Path.cwd(), root)
        self._machine = machine(digests, devices)
        self._listing: dict[str, Any] = {}  # an earlier run's, until this one's is known
        self._import_change = "what it imports has changed"
        self._obstacle: str | None = None

    def listing(self) -> Any:
        """What importing the targets gave, or None if they must be imported."""
        self._listing = self._store.read(self._about) or {}
        return None if self._why_stale(self._listing) else self._unpacked(self._listing["value"])

    def keep_listing(self, value: object, seen: Inputs, obstacle: str | None = None) -> None:
        digests, before = self._digests, self._listing
        files = seen.imported | seen.ran | seen.opened | _data_beside(seen.imported)
        whole = digests.of("file", files)
        others = digests.of("folder", seen.listed) | digests.of("variable", seen.variables)
        # A function's body counts only where some function ran. A dependency's always does.
        outlined = (it for it in seen.imported - seen.ran - seen.opened if not seen.is_blind)
        outlines = {}
        for file in (it for it in outlined if not inputs.is_installed(it)):
            (content,) = digests.of("file", [file]).values()
            outlines[content] = before.get("outlines", {}).get(content) or outline_of(file)
        imports = others | whole
        for key in digests.of("file", seen.imported - seen.ran - seen.opened):
            imports[key] = outlines.get(whole[key], whole[key])
        if changed := sorted(imports.items() ^ before.get("imports", imports).items()):
            self._import_change = f"{in_words(changed[0][0])} has changed what is imported"
        self._listing = {
            "machine": self._machine,
            "dependencies": others | whole | digests.of("modules", seen.searched),
            "imports": imports,
            "outlines": outlines,
            "value": self._packed(value),
        }
        self._obstacle = obstacle or seen.obstacle
        if not (self._obstacle or digests.were_edited_meanwhile(files)):
            self._store.write(self._about, self._listing)

    def get(self, key: Sequence[object]) -> tuple[Any, str | None]:
        """The value that was kept, or None and why there is none."""
        entry = self._store.read((*self._about, *key)) or {}
        if why := self._obstacle or self._why_stale(entry):
            return None, why
        if entry["imports"] != digest_of(self._listing["imports"]):
            return None, self._import_change
        return self._unpacked(entry["value"]), None

    def keep(
        self, key: Sequence[object], value: object, seen: Inputs, named: Iterable[str]
    ) -> None:
        """`named` are files that it names, or comes from, whether or not any of their code ran."""
        digests = self._digests
        imported = [
            it.partition(" ")[2] for it in self._listing["imports"] if it.startswith("file")
        ]
        sources = set(map(digests.path_of, imported))
        files = seen.imported | seen.ran | seen.opened | (seen.present if seen.is_blind else set())
        files |= set(filter(inputs.is_tracked, map(os.path.abspath, named)))
        own = (it for it in sources if not inputs.is_installed(it))
        if self._obstacle or seen.obstacle or digests.were_edited_meanwhile([*files, *own]):
            return
        dependencies = digests.of("file", files) | digests.of("folder", seen.listed)
        entry = {
            "machine": self._machine,
            "dependencies": dependencies | digests.of("variable", seen.variables),
            "imports": digest_of(self._listing["imports"]),
            "value": self._packed(value),
        }
        self._store.write((*self._about, *key), entry)

    def close(self) -> list[str]:
        """What the user should be told."""
        self._store.prune()
        if problem := self._store.problem:
            return [
                f"note: results are not kept, as {shown(self._folder)} cannot be written: {problem}"
            ]
        return []

    def _why_stale(self, entry: dict[str, Any]) -> str | None:
        if not entry:
            return "no result was kept"
        for part, digest in self._machine.items():
            if entry["machine"].get(part) != digest:
                return f"{part} has changed"
        dependencies: Dependencies = entry["dependencies"]
        with contextlib.suppress(KeyError, ValueError):
            return self._digests.first_change(dependencies)
        return "the entry is not this machine's"

    def _packed(self, value: object) -> object:
        return _with_texts_changed(value, self._digests.without_places)

    def _unpacked(self, value: object) -> Any:
        return _with_texts_changed(value, self._digests.with_places)


def _with_texts_changed(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {key: _with_texts_changed(it, change) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts_changed(it, change) for it in value]
    return change(value) if isinstance(value, str) and ("$" in value or os.sep in value) else value


def _data_beside(sources: Iterable[str]) -> set[str]:
    folders = {os.path.dirname(it) for it in sources if not inputs.is_installed(it)}
    near = (
        it for folder in folders for pattern in ("*", "data/*") for it in Path(folder).glob(pattern)
    )
    return {str(it) for it in near if it.suffix in _DATA}
