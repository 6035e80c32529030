"""Progress, on stderr: a bar in a terminal, and a plain line now and then anywhere else."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from compliance.cli.output import terminal
from compliance.diagnostics.escaping import visible

_SECONDS_PER_FRAME = 0.1
_SECONDS_BEFORE_A_LINE = 3.0  # a quicker run says nothing
_SECONDS_PER_LINE = 15.0


class Bar:
    def __init__(self) -> None:
        console = terminal(stderr=True)
        running = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._progress = Progress(
            BarColumn(30),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", "dim", markup=False, table_column=running),
            console=console,
            disable=console is None,
            transient=True,
            expand=True,
            # Workers are forked while it shows: they must inherit no thread's lock and no proxy.
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar = self._progress.add_task("", total=None)
        self._started = time.monotonic()
        self._next = self._started + (_SECONDS_BEFORE_A_LINE if console is None else 0)
        self._doing, self._total = "", 0

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def begin(self, doing: str, total: int = 0) -> None:
        """A stage, such as "checking", of that many jobs."""
        self._doing, self._total = doing, total
        self._progress.update(self._bar, total=total or None, completed=0)

    def show(self, left: int, running: Sequence[str]) -> None:
        if (now := time.monotonic()) < self._next:
            return
        done = max(self._total - left, 0)
        if self._progress.disable:
            self._next = now + _SECONDS_PER_LINE
            count = f": {done:,} of {self._total:,} done" if self._total else ""
            click.echo(f"[{now - self._started:.0f} s] {visible(self._doing)}{count}", err=True)
        else:
            self._next = now + _SECONDS_PER_FRAME
            names = visible(", ".join(filter(None, running)) or self._doing)
            self._progress.update(self._bar, completed=done, description=names, refresh=True)

    @contextlib.contextmanager
    def importing(self, what: str) -> Iterator[None]:
        """For imports in this process, during which nothing else would call `show`."""
        self.begin(f"importing {what}")
        has_ended = threading.Event()

        def tell() -> None:
            while not has_ended.wait(1):
                self.show(0, ())

        (thread := threading.Thread(target=tell, daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
