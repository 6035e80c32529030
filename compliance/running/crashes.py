"""Saying how a worker died, and where."""

import linecache
import re
import signal
from pathlib import Path

from compliance.project.importing import is_shown_frame
from compliance.project.paths import shown
from compliance.running import worker
from compliance.running.job import Failure

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_FRAMES_SHOWN = 12


def crash(exit_code: int, dump: str, timeout: float, got: str, *, overdue: bool) -> Failure:
    """`dump` is what faulthandler wrote; `overdue` says that the parent had to kill the worker."""
    if timed_out := overdue or dump.startswith("Timeout"):
        cause = f"timed out after {timeout:g} s (--timeout)" + (f", at {got}" if got else "")
    elif exit_code < 0:
        cause = f"the process was killed by {_signal_name(-exit_code)}"
    else:
        cause = f"the process exited with status {exit_code}"
    frames = _frames(dump)
    stack = ("Python stack, most recent call last:", *frames) if frames else ()
    return Failure("crashed", cause, stack, timed_out)


def _signal_name(number: int) -> str:
    names = {known.value: known.name for known in signal.Signals}
    hint = "; is memory short?" if names.get(number) == "SIGKILL" else ""
    return f"{names.get(number, f'signal {number}')} ({signal.strsignal(number)}{hint})"


def _frames(dump: str) -> list[str]:
    """The frames above the worker's own, of the threads that were running the op."""
    lines: list[str] = []
    for thread in reversed(dump.split("\n\n")):
        frames = [(_unescaped(file), *rest) for file, *rest in _FRAME.findall(thread)]
        names = [name for _, _, name in frames]
        if "follow_parent" in names:
            continue
        outermost = [i for i, it in enumerate(frames) if it[0] == worker.__file__][-1:]
        above = frames[: outermost[0]] if outermost else frames
        for file, line, name in reversed(
            [f for f in above if is_shown_frame(f[0])][:_FRAMES_SHOWN]
        ):
            lines.append(f'  File "{shown(Path(file))}", line {line}, in {_unescaped(name)}')
            if source := linecache.getline(file, int(line)).strip():
                lines.append(f"    {source}")
    return lines


def _unescaped(text: str) -> str:
    """faulthandler writes only ASCII."""
    escape = r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})"
    return re.sub(escape, lambda match: chr(int(match[0][2:], 16)), text)
