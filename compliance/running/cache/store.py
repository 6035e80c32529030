"""The cache's folder: a JSON file for each entry, which is whole or counts as missing."""

import contextlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

from compliance.running.cache.digests import Digests, digest_of

MOST_BYTES = 256 << 20
_MARKERS = {
    ".gitignore": "*\n",
    # Backup tools skip a folder that has this: https://bford.info/cachedir/
    "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n",
}


class Store:
    def __init__(self, folder: Path, digests: Digests) -> None:
        self._folder, self._digests = folder, digests
        self._has_written = False
        self.problem: str | None = None  # why it cannot be written

    def read(self, key: object) -> dict[str, Any] | None:
        name = self._name(key)
        try:
            stored = json.loads((self._folder / name).read_bytes())
            if stored["digest"] != digest_of([name, stored["entry"]]):
                return None
            with contextlib.suppress(OSError):
                os.utime(self._folder / name)  # so that `prune` takes it last
            entry: dict[str, Any] = stored["entry"]
            return entry
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def write(self, key: object, entry: dict[str, Any]) -> None:
        """A reader sees the old file or the new. One that a power cut damages is a miss."""
        name = self._name(key)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        entry = json.loads(json.dumps(entry))  # tuples become lists, as they will be read
        try:
            if not self._has_written:
                self._folder.mkdir(exist_ok=True)
                for marker, text in _MARKERS.items():
                    (self._folder / marker).write_text(text)
            draft.write_text(json.dumps({"digest": digest_of([name, entry]), "entry": entry}))
            draft.replace(self._folder / name)
            self._has_written = True
        except OSError as error:
            self.problem = error.strerror or str(error)
            with contextlib.suppress(OSError):
                draft.unlink()

    def prune(self) -> None:
        """Deletes the entries that were used longest ago, down to the limit."""
        if not self._has_written:
            return
        with contextlib.suppress(OSError):  # another run may be at it
            files = [it for it in self._folder.iterdir() if it.suffix in (".json", ".tmp")]
            size = 0
            for status, file in sorted(
                ((it.stat(), it) for it in files), key=lambda it: -it[0].st_mtime
            ):
                size += status.st_size
                if size > MOST_BYTES and len(file.stem) == 32:
                    file.unlink()

    def _name(self, key: object) -> str:
        return f"{digest_of(self._digests.without_places(repr(key)))}.json"
