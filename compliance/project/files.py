"""Writing a file so that a reader sees the old text or the new, never a part."""

import contextlib
import errno
import os
import shutil
import uuid
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], text: str | bytes) -> None:
    """Writes UTF-8 with the newlines as given, keeping permissions and links. Raises OSError."""
    data = text.encode() if isinstance(text, str) else text
    if is_stream(Path(path)):
        with open(path, "ab") as stream:
            stream.write(data)
        return
    target = Path(os.path.realpath(path))
    draft = _draft_for(target)
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def probe(path: Path) -> None:
    """Raises the OSError that writing would. Leaves nothing behind but missing parent folders."""
    if path.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if not is_stream(path):
        draft = _draft_for(Path(os.path.realpath(path)))
        draft.touch(exist_ok=False)
        draft.unlink()
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # the name itself may be too long, or a loop of links


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or device, such as /dev/stdout, which must never be replaced."""
    # /dev/stdout looks like a plain file when the output is redirected to one.
    return path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")))


def _draft_for(target: Path) -> Path:
    """An unused name beside `target`, whose folder is made if it is missing."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise OSError(errno.ENOTDIR, f"{error.filename} is not a folder") from None
    return target.with_name(f".compliance-{uuid.uuid4().hex}.tmp")
