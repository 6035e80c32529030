"""Reading the TOML files that people type."""

import codecs
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from compliance.errors import UsageError, unknown


def read_text(path: Path) -> str:
    """The file's text, without a BOM and with plain newlines."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}") from None


def in_style_of(path: Path, text: str) -> str:
    """With the BOM and line ends that the file has, so that a diff shows only the changes."""
    before = path.read_bytes() if path.exists() else b""
    bom = "\ufeff" if before.startswith(codecs.BOM_UTF8) else ""
    return bom + (text.replace("\n", "\r\n") if b"\r\n" in before else text)


@functools.lru_cache(maxsize=8)  # the API reads both files on every call
def parse(text: str) -> Mapping[str, Any]:
    import tomlkit  # slow to import, and many projects have no file to parse
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise UsageError(f"not valid TOML: {error}") from None


def clean(word: str) -> str:
    return word.strip().lower()


def table(value: object, known: Iterable[str] | None = None) -> dict[str, Any]:
    """A table with its keys cleaned. With `known`, any other key is refused."""
    if not isinstance(value, Mapping):
        raise UsageError(f"must be a table, not {value!r}")
    cleaned: dict[str, Any] = {}
    for key, item in value.items():
        if known is not None and clean(key) not in known:
            raise UsageError(unknown("key", key, known))
        if clean(key) in cleaned:
            raise UsageError(f"`{clean(key)}` is given twice")
        cleaned[clean(key)] = item
    return cleaned
