"""Keeps users' text as text, in a terminal, a CI log or an XML file."""

import re

# Every alternative matches one character, so that columns can be followed through the escapes.
_UNSAFE = re.compile(
    r"""
      [\x00-\x1f\x7f-\x9f\u2028\u2029]      # controls and line breaks
    | [\u202a-\u202e\u2066-\u2069]          # overrides of the writing direction
    | [\ud800-\udfff\ufffe\uffff]           # not allowed in UTF-8 or XML
    | (?<=\#\#)\[                           # GitHub obeys ##[command] anywhere in a line,
    | (?<!\S):(?=:[A-Za-z][\w-]*(?:::|\ .*::))  # and ::command:: wherever a line may be wrapped
    """,
    re.VERBOSE,
)
_TAB = "    "


def visible(text: str) -> str:
    """`text` on one line, with whatever could act as a command written as a backslash escape."""
    return re.sub(r"^(\s*)::", r"\1\\::", _UNSAFE.sub(_escape, text))


def visible_lines(text: str) -> list[str]:
    """The same for text whose line breaks are meant. There is always at least one line."""
    lines = re.split(r"\r?\n", text.rstrip("\r\n"))
    return [visible(line.replace("\t", _TAB)).rstrip() for line in lines]


def visible_block(text: str) -> str:
    return "\n".join(visible_lines(text))


def split_source(source: str, columns: tuple[int, int] | None) -> tuple[str, str, str]:
    """A visible source line without its indentation: before, within and after `columns`."""
    source = source.rstrip()
    shown = list(source)
    for match in _UNSAFE.finditer(source):
        shown[match.start()] = _TAB if match[0] == "\t" else _escape(match)
    indent = len(source) - len(source.lstrip())
    start, end = columns or (0, 0)
    start = max(start, indent)
    end = max(end, start)
    return "".join(shown[indent:start]), "".join(shown[start:end]), "".join(shown[end:])


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    return "\\" + character if character in ":[" else ascii(character)[1:-1]
