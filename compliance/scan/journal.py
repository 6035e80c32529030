"""Notes each call or import before it runs, so that one which ends its worker can be left out."""

import faulthandler
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from compliance.running.job import Failure


@dataclass(frozen=True)
class Fatal:
    """A call or an import that ended its worker."""

    text: str  # empty if the worker ended between two
    how: str
    timed_out: bool


@dataclass(frozen=True)
class Journal:
    path: Path

    @functools.cached_property
    def _file(self) -> TextIO:
        return self.path.open("a", encoding="utf-8")

    @contextmanager
    def watched(self, text: str, seconds: float) -> Iterator[None]:
        """Ends the process if the block takes longer. A limit of 0 is none."""
        self._file.truncate(0)
        print(text, f"{seconds:g}", sep="\n", file=self._file, flush=True)
        if seconds:
            faulthandler.dump_traceback_later(seconds, exit=True, file=self._file)
        try:
            yield
        finally:
            if seconds:
                faulthandler.cancel_dump_traceback_later()
        self._file.truncate(0)

    def blamed(self, failure: Failure) -> Fatal:
        """What was running when the worker failed."""
        written = self.path.read_text("utf-8", "replace") if self.path.exists() else ""
        text, seconds, dump = (*written.split("\n", 2), "", "")[:3]
        if dump:
            return Fatal(text, f"it timed out after {seconds} s", timed_out=True)
        return Fatal(text, failure.cause, failure.timed_out)
