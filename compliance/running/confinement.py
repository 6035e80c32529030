"""Keeps scanned code from doing harm by accident. It is no sandbox.

Audit hooks refuse what Python code does, and say clearly what. `kernel_guard` sees the rest.
"""

import contextlib
import functools
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compliance.project import paths
from compliance.running import kernel_guard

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
    "os.setxattr": ("change", {0: None}),
    "os.removexattr": ("change", {0: None}),
    "os.truncate": ("write", {0: None}),
    "sqlite3.connect": ("write", {0: None}),
}
_STARTING = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.startfile"}
_STARTING |= {"os.fork", "os.forkpty", "os.exec", "_posixsubprocess.fork_exec"}
_STARTING |= {"_winapi.CreateProcess"}
_NETWORK = {f"socket.{call}" for call in ("connect", "bind", "sendto", "sendmsg", "getaddrinfo")}
_NETWORK |= {"socket.gethostbyname", "socket.gethostbyaddr"}
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR")

refusals: list[str] = []  # also those that the code caught


@dataclass
class _Process:
    scratch: Path | None = None  # None until it is confined
    may_start_others: bool = False
    for_inductor: tuple[Path, ...] = ()  # where it keeps kernels, if it may compile any


_process = _Process()


class Refused(PermissionError):
    pass


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="compliance-scan-", ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def caveats() -> tuple[str, ...]:
    """What the user should know of the guard on this machine."""
    if kernel_guard.is_available():
        return ()
    return (
        "Landlock is not available, so only audit hooks guarded your files; C code evades them",
    )


def confine(scratch: Path, *, with_inductor: bool = False) -> None:
    """For good: this process writes only in `scratch`, and what it prints is dropped.

    Inductor may be let start its compiler, and keep its kernels for the next run.
    """
    from compliance.running import private

    _process.for_inductor = private.inductor_folders() if with_inductor else ()
    paths.pin_working_folder()
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - it stays open
    for stream in (1, 2):
        os.dup2(sys.stdout.fileno(), stream)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    os.environ.update({name: str(scratch / name.lower()) for name in _CACHES})
    if _process.for_inductor:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(kernels := _process.for_inductor[0])
        os.environ["TRITON_CACHE_DIR"] = str(kernels / "triton")
    if kernel_guard.is_available():
        kernel_guard.allow_writes_only_in(scratch, *_process.for_inductor)
    _process.scratch = scratch
    sys.addaudithook(_audit)
    private.before_each_save(functools.partial(_require_in_scratch, "write"))
    if sys.platform != "win32" and sys.version_info < (3, 14):
        import _posixsubprocess

        start = _posixsubprocess.fork_exec

        def announced(*args: Any) -> int:
            """multiprocessing starts its children so, and Python raises no event for it."""
            _audit("_posixsubprocess.fork_exec", ())
            return start(*args)

        _posixsubprocess.fork_exec = announced


@contextlib.contextmanager
def in_own_folder() -> Iterator[None]:
    """Gives confined code an empty working and temporary folder, and a limit of memory."""
    before = os.getcwd()
    if _process.scratch:
        _limit_memory()
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=_process.scratch)
        os.chdir(tempfile.tempdir)
    try:
        yield
    finally:
        os.chdir(before)


@contextlib.contextmanager
def subprocesses_allowed() -> Iterator[None]:
    _process.may_start_others = True
    try:
        yield
    finally:
        _process.may_start_others = False


def _limit_memory() -> None:
    if sys.platform == "linux":  # elsewhere this limit does not cover mapped memory
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[5])
        most = pages * resource.getpagesize() + MOST_BYTES
        soft, hard = _users_limits()
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


@functools.cache
def _users_limits() -> tuple[int, int]:
    import resource

    return resource.getrlimit(resource.RLIMIT_DATA)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open":
        if args[2] & _WRITING:
            _require_in_scratch("write", args[0])
    elif event in _ON_FILES:
        verb, places = _ON_FILES[event]
        if event != "os.mkdir" or not os.path.isdir(args[0]):  # `makedirs` tries, then looks
            for path, folder in places.items():
                _require_in_scratch(verb, args[path], None if folder is None else args[folder])
    elif event in _STARTING and not (_process.may_start_others or _is_inductor_at_work()):
        _refuse(f"start a subprocess ({event})")
    elif event in _NETWORK:
        _refuse(f"use the network ({event})")


def _require_in_scratch(verb: str, path: str | bytes | int, folder: int | None = None) -> None:
    if isinstance(path, int) or not _process.scratch:  # that file was opened before
        return
    start = "" if folder is None or folder < 0 else _path_of(folder)
    named = os.path.join(start, os.fsdecode(path))
    real = Path(os.path.realpath(named))
    is_inside = real.is_relative_to(_process.scratch) or (
        any(map(real.is_relative_to, _process.for_inductor)) and _is_inductor_at_work()
    )
    if not (is_inside or named in (os.devnull, "/dev/stdout", "/dev/stderr")):
        _refuse(f"{verb} {os.fsdecode(path)}, which is outside the scratch folder")


def _is_inductor_at_work() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    compilers = ("torch._inductor.", "torch._functorch._aot_autograd.autograd_cache", "triton.")
    return bool(_process.for_inductor) and any(str(it).startswith(compilers) for it in modules)


def _path_of(folder: int) -> str:
    """Of an open folder. /dev/fd would tell only where its entries are links, as on Linux."""
    here = os.open(".", os.O_RDONLY)
    try:
        os.fchdir(folder)
        return os.getcwd()
    finally:
        os.fchdir(here)
        os.close(here)


def _refuse(action: str) -> None:
    refusals.append(f"the scan refused to let it {action}")
    raise Refused(refusals[-1])
