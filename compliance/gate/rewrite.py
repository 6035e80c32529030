"""Editing the expected-failures file without losing what people wrote in it.

tomlkit counts the comment above an entry as part of the entry before, so sorting or deleting
through it moves comments to the wrong entry. The file is cut into blocks of lines instead.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import tomlkit
from tomlkit.items import AoT, InlineTable, Table

from compliance.errors import UsageError
from compliance.gate.coverage import Gap, Record
from compliance.gate.entries import FORMAT, Entry
from compliance.gate.verdicts import Gate
from compliance.project import toml_files
from compliance.project.files import write_atomically

_HEADER = re.compile(r"""^[ \t]*\[\[[ \t"']*expected[ \t"']*\]\]""", re.IGNORECASE | re.MULTILINE)


@dataclass
class _Block:
    heading: str  # comments further above, set off by a blank line: they outlive the entry
    text: str  # the entry, with the comments that touch it


def rewrite(
    gate: Gate, edits: Mapping[Entry, Entry], added: Sequence[Entry], record: Record
) -> None:
    """Saves the gate's file with those changes, and its entries sorted. A count of 0 drops one."""
    path, text, listed = gate.path, gate.text, gate.listed
    preamble, blocks, footer = split(text)
    if "format" not in toml_files.table(toml_files.parse(preamble)):
        preamble = f"{preamble}\nformat = {FORMAT}"
    preamble = _with_list(preamble, "scanned", gate.record.scanned, record.scanned)
    preamble = _with_list(preamble, "not_called", gate.record.not_called, record.not_called)
    for entry, block in zip(listed, blocks, strict=True):
        if edit := edits.get(entry):
            block.text = _edited(block.text, entry, edit) if edit.count else ""
    header = match[0].strip() if (match := _HEADER.search(text)) else "[[expected]]"
    blocks += [_Block("", f"{header}\n{_keys_of(entry)}") for entry in added]
    pairs = zip([*listed, *added], blocks, strict=True)
    ordered = sorted(pairs, key=lambda pair: (pair[0].op, pair[0].check, pair[0].rule))
    parts = [preamble, *(part for _, b in ordered for part in (b.heading, b.text)), footer]
    edited = "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"
    write_atomically(path, toml_files.in_style_of(path, edited))


def split(text: str) -> tuple[str, list[_Block], str]:
    """What precedes the entries, the entries, and the comments after them."""
    pieces, start = [], 0
    for match in _HEADER.finditer(text):
        if _is_whole(text[start : match.start()]):  # else it is inside a multi-line string
            pieces.append(text[start : match.start()])
            start = match.start()
    pieces.append(text[start:])

    bodies, gaps = zip(*map(_cut_trailing_comments, pieces), strict=True)
    preamble, footer = bodies[0], ""
    blocks: list[_Block] = []
    if "expected" in toml_files.table(toml_files.parse(preamble)):
        raise UsageError("--accept edits [[expected]] tables; remove or rewrite `expected = [...]`")
    for key, value in tomlkit.parse(text).items():
        if toml_files.clean(key) == "not_called" and isinstance(value, AoT):
            raise UsageError(
                "--accept edits `not_called = [...]`; rewrite the [[not_called]] tables"
            )
    for index, gap in enumerate(gaps):
        last = index == len(gaps) - 1
        paragraphs = re.split(r"^[ \t]*\n", gap, flags=re.MULTILINE)
        above = "" if last else paragraphs.pop()
        if not blocks:
            preamble += "\n".join(paragraphs)
            loose = ""
        else:
            blocks[-1].text += paragraphs.pop(0) if paragraphs else ""
            loose = "\n".join(paragraphs)
        if last:
            footer = loose
        else:
            blocks.append(_Block(loose, above + bodies[index + 1]))
    return preamble.rstrip(), blocks, footer


def _cut_trailing_comments(piece: str) -> tuple[str, str]:
    lines = piece.split("\n")
    end = len(lines)
    while end and lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    while end < len(lines) and not _is_whole("\n".join(lines[:end])):
        end += 1  # that was the last line of a multi-line string
    return "".join(f"{line}\n" for line in lines[:end]), "\n".join(lines[end:])


def _is_whole(piece: str) -> bool:
    try:
        toml_files.parse(piece)
    except UsageError:
        return False
    return True


def _edited(text: str, old: Entry, new: Entry) -> str:
    document = tomlkit.parse(text)
    table: Table = next(iter(document.values()))[0]
    for name, value in vars(new).items():
        if value and value != getattr(old, name):
            table[_as_typed(name, table)] = value
        elif not value and getattr(old, name):
            del table[_as_typed(name, table)]
    return tomlkit.dumps(document)


def _with_list(text: str, name: str, old: Sequence[str | Gap], new: Sequence[str | Gap]) -> str:
    """The list is edited in place, so that the comments in it stay."""
    if old == new:
        return text
    document = tomlkit.parse(f"{text}\n")
    items = document.setdefault(_as_typed(name, document), tomlkit.array())
    items.multiline(True)
    for index in reversed(range(len(old))):
        if old[index] not in new:
            del items[index]
    for item in sorted((it for it in new if it not in old), key=str):
        items.append(item if isinstance(item, str) else _inline(item))
    return tomlkit.dumps(document)


def _inline(gap: Gap) -> InlineTable:
    table, defaults = tomlkit.inline_table(), vars(Gap(""))
    table.update({key: value for key, value in vars(gap).items() if value != defaults[key]})
    return table


def _as_typed(name: str, keys: Iterable[str]) -> str:
    return next((key for key in keys if toml_files.clean(key) == name), name)


def _keys_of(entry: Entry) -> str:
    fields = dataclasses.asdict(entry)
    return tomlkit.dumps({key: value for key, value in fields.items() if value})
