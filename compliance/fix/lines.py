"""Where a file's lines go when it is edited, and the edit as a unified diff."""

import difflib
import functools
import os
from collections.abc import Iterable


class LineMap:
    """Lines count from 1."""

    def __init__(self, old: bytes, new: bytes) -> None:
        before, after = old.splitlines(), new.splitlines()
        self._places: dict[int, range] = {}
        self.written: set[int] = set()  # of the new text; a line that only moved is not
        opcodes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        changed = (before[start:stop] for tag, start, stop, _, _ in opcodes if tag != "equal")
        removed = {line.strip() for lines in changed for line in lines}
        for tag, start, stop, first, last in opcodes:
            for step, index in enumerate(range(start, stop)):
                one = range(first + step + 1, first + step + 2)
                is_whole = stop - start != last - first
                self._places[index + 1] = range(first + 1, last + 1) if is_whole else one
            if tag != "equal":
                self.written |= {
                    i + 1 for i in range(first, last) if after[i].strip() not in removed
                }

    def moved(self, line: int) -> int:
        return self._places[line].start if line in self._places else line

    def all_moved(self, lines: Iterable[int]) -> set[int]:
        return {new for line in lines for new in self._places.get(line, ())}


line_map = functools.lru_cache(maxsize=256)(LineMap)


def unified_diff(name: str, old: bytes, new: bytes) -> bytes:
    """In the file's own encoding and line endings, as `git apply` needs it."""
    a, b = (os.fsencode(f"{side}/{name}") for side in "ab")
    end = b"\t" * (" " in name)
    lines = difflib.diff_bytes(difflib.unified_diff, _split(old), _split(new), a + end, b + end)
    ended = (it if it.endswith(b"\n") else it + b"\n\\ No newline at end of file\n" for it in lines)
    return b"diff --git %s %s\n" % (a, b) + b"".join(ended)


def _split(text: bytes) -> list[bytes]:
    """git ends a line only at a line feed."""
    *lines, rest = text.split(b"\n")
    return [line + b"\n" for line in lines] + [rest] * bool(rest)
