"""The progress bar that a terminal shows."""

import time
from collections.abc import Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from compliance.cli.output import terminal
from compliance.diagnostics.escaping import visible

_SECONDS_PER_FRAME = 0.1


class Bar:
    def __init__(self, total: int) -> None:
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
        self._bar = self._progress.add_task("", total=total)
        self._total, self._drawn = total, 0.0

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def show(self, left: int, running: Sequence[str]) -> None:
        if time.monotonic() - self._drawn >= _SECONDS_PER_FRAME:
            self._drawn = time.monotonic()
            done, names = self._total - left, visible(", ".join(running))
            self._progress.update(self._bar, completed=done, description=names, refresh=True)
