"""Keeps scanned code from doing harm by accident. It is no sandbox: C code can do as it likes."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compliance.project import paths
from compliance.scan import private

MOST_BYTES = 4 << 30  # that a worker may add to what it starts with
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# By audit event: what it does, and the place in its arguments of each path and that path's folder.
_ON_FILES: dict[str, tuple[str, dict[int, int | None]]] = {
    "os.remove": ("delete", {0: 1}),
    "os.rmdir": ("delete", {0: 1}),
    "shutil.rmtree": ("delete", {0: None}),
    "os.rename": ("move", {0: 2, 1: 3}),
    "os.mkdir": ("make", {0: 2}),
    "os.link": ("link", {0: 2, 1: 3}),
    "os.symlink": ("link", {1: 2}),
    "os.chmod": ("change", {0: 2}),
    "os.chown": ("change", {0: 3}),
    "os.utime": ("change", {0: 3}),
    "os.truncate": ("write", {0: None}),
    "sqlite3.connect": ("write", {0: None}),
}
_REFUSED = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.startfile"),
        "start a subprocess",
    ),
    **dict.fromkeys(("os.fork", "os.forkpty", "_posixsubprocess.fork_exec"), "start a subprocess"),
    **dict.fromkeys(
        (f"socket.{call}" for call in ("connect", "bind", "sendto", "sendmsg", "getaddrinfo")),
        "use the network",
    ),
    **dict.fromkeys(("socket.gethostbyname", "socket.gethostbyaddr"), "use the network"),
}

refusals: list[str] = []  # also those that the code caught
_scratch: list[Path] = []  # an audit hook cannot be removed, so it is idle while this is empty


class Refused(PermissionError):
    pass


def confine(folder: Path) -> None:
    """For good: this process works in `folder`, and within a limit of memory."""
    paths.pin_working_folder()
    _limit_memory()
    _enter(folder)
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "torchinductor")


@contextlib.contextmanager
def confined(folder: Path) -> Iterator[None]:
    before = os.getcwd(), sys.dont_write_bytecode
    _enter(folder)
    try:
        yield
    finally:
        _scratch.clear()
        os.chdir(before[0])
        sys.dont_write_bytecode = before[1]


def _enter(folder: Path) -> None:
    _install()
    os.chdir(folder)
    sys.dont_write_bytecode = True
    _scratch[:] = [folder.resolve()]


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)
    private.before_each_save(functools.partial(_require_in_scratch, "write"))


@functools.cache
def _limit_memory() -> None:
    if sys.platform == "linux":  # elsewhere this limit does not cover mapped memory
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[5])
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        most = pages * resource.getpagesize() + MOST_BYTES
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not _scratch:
        return
    if event == "open":
        if args[2] & _WRITING:
            _require_in_scratch("write", args[0])
    elif event in _ON_FILES:
        verb, places = _ON_FILES[event]
        if event != "os.mkdir" or not os.path.isdir(args[0]):  # `makedirs` tries, then looks
            for path, folder in places.items():
                _require_in_scratch(verb, args[path], None if folder is None else args[folder])
    elif event in _REFUSED:
        _refuse(f"{_REFUSED[event]} ({event})")


def _require_in_scratch(verb: str, path: Any, folder: int | None = None) -> None:
    if isinstance(path, int) or not _scratch:  # that file was opened before
        return
    start = "" if folder in (None, -1) else f"/dev/fd/{folder}"
    named = os.path.join(start, os.fsdecode(path))
    real = Path(os.path.realpath(named))
    if not (
        real.is_relative_to(_scratch[0]) or named in (os.devnull, "/dev/stdout", "/dev/stderr")
    ):
        _refuse(f"{verb} {os.fsdecode(path)}, which is outside the scratch folder")


def _refuse(action: str) -> None:
    refusals.append(f"the scan refused to let it {action}")
    raise Refused(refusals[-1])
