"""Reads the project's files, and replaces them only if they are still as they were read."""

import functools
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from compliance.engine.wording import first_line
from compliance.fix.lines import unified_diff
from compliance.fix.syntax.source import Refusal, Source
from compliance.project.files import probe, write_atomically
from compliance.project.importing import python_files
from compliance.project.ownership import is_project_file, name_in_project
from compliance.project.paths import shown
from compliance.running.pool import signals_held

Texts = Mapping[Path, bytes]
TOO_DEEP = "the file holds an expression that is nested too deeply to rewrite"


@functools.lru_cache(maxsize=32)
def _parsed(path: Path, text: bytes) -> Source | str:
    """The file, or why it cannot be rewritten."""
    try:
        return Source(path, text)
    except Refusal as refusal:
        return str(refusal)
    except RecursionError:
        return TOO_DEEP
    except Exception as error:  # one odd file must not cost the other patches
        return f"the file cannot be parsed: {first_line(error)}"


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._started = time.time_ns()
        self._originals: dict[Path, bytes] = {}

    def source(self, path: Path, edited: Texts) -> Source:
        if not is_project_file(path, self.root):
            raise Refusal("the file is not the project's own")
        if isinstance(source := _parsed(path, self.text(path, edited)), str):
            raise Refusal(source)
        return source

    def text(self, path: Path, edited: Texts) -> bytes:
        if path not in self._originals:
            self._originals[path] = path.read_bytes()
        return edited.get(path, self._originals[path])

    def others_matching(self, pattern: str, but: Path) -> Iterator[Path]:
        files = (it for it in python_files(self.root) if it.resolve() != but and it.is_file())
        return (it for it in files if re.search(pattern.encode(), it.read_bytes()))

    def diff(self, edited: Texts) -> bytes:
        self._require_unchanged(edited)
        return b"".join(
            unified_diff(name_in_project(path, self.root) or "", self._originals[path], text)
            for path, text in sorted(edited.items())
        )

    def write(self, edited: Texts) -> None:
        """All or none, as the patches were verified together."""
        with signals_held():
            self._require_unchanged(edited)
            try:
                for path in edited:
                    probe(path)
                for path, text in edited.items():
                    write_atomically(path, text)
            except OSError as error:
                raise Refusal(f"cannot write {shown(path)}: {error.strerror}") from None

    def _require_unchanged(self, edited: Texts) -> None:
        for path in edited:
            is_same = path.is_file() and path.read_bytes() == self._originals[path]
            # The checks had imported it before it was read here.
            if not is_same or self._started < path.stat().st_mtime_ns <= time.time_ns():
                raise Refusal(f"{shown(path)} has changed since it was read; run `fix` again")
