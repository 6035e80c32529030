"""What a worker imports when the command's own process must not."""

import importlib.machinery
import importlib.util
import linecache
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

from compliance.engine.isolation import reseed
from compliance.running.confinement import confine


@dataclass(frozen=True)
class Workspace:
    load: Callable[[], object]  # imports the targets. It must be picklable
    scratch: Path | None = None  # the only folder that may be written, if the code is scanned
    texts: Mapping[Path, bytes] = field(default_factory=dict)  # in place of what is on disk
    with_inductor: bool = False

    def open(self) -> object:
        """Only in a worker, which it changes for good."""
        sys.dont_write_bytecode = True
        if self.scratch:
            confine(self.scratch, with_inductor=self.with_inductor)
        if self.texts:
            _import_in_place_of_files(self.texts)
        reseed(0)  # a module may draw its weights as it is imported
        return self.load()


def _import_in_place_of_files(texts: Mapping[Path, bytes]) -> None:
    loader = importlib.machinery.SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        if (text := texts.get(Path(self.path).resolve())) is None:
            return from_disk(self, name)
        lines = [f"{line}\n" for line in importlib.util.decode_source(text).split("\n")]
        linecache.cache[self.path] = len(text), None, lines, self.path  # no time: never stale
        return compile(text, self.path, "exec", dont_inherit=True)

    loader.get_code = get_code  # type: ignore[method-assign, assignment]
