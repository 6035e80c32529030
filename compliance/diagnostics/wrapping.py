"""Fits text to a terminal's width. A path or a command stays whole, so that it can be copied."""

import re
import textwrap

from rich.cells import cell_len
from rich.text import Text

_WHOLE = re.compile(r"\s*(-->|= rerun:|next:)")
_LABEL = re.compile(r" *(= \w+: |- )?")
_LEAST_WIDTH = 40
_INDENT = 4


def wrapped(text: Text, width: int | None) -> Text:
    """Each line that is too long goes on under its own start. With no width, none is."""
    if width is None:
        return text
    lines = text.split(allow_blank=True)
    return Text("\n").join(it for line in lines for it in _parts(line, max(width, _LEAST_WIDTH)))


def cropped(line: str, width: int | None) -> str:
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def _parts(line: Text, width: int) -> list[Text]:
    plain = line.plain
    if cell_len(plain) <= width or _WHOLE.match(plain):
        return [line]
    label = _LABEL.match(plain)
    indent = " " * ((label and label.end()) or _INDENT)
    pieces = textwrap.wrap(
        plain, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    parts, start = [line[: len(pieces[0])]], len(pieces[0])
    for piece in (it.lstrip() for it in pieces[1:]):
        start = plain.index(piece, start)
        # A long path moves left rather than past the edge. GitHub obeys a line that starts with ::.
        margin = indent[: max(width - len(piece), 1)] + "\\" * piece.startswith("::")
        parts.append(Text.assemble(margin, line[start : start + len(piece)]))
        start += len(piece)
    return parts
