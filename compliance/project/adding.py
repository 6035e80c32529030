"""Adds a target to `[tool.compliance]`, leaving the rest of pyproject.toml as it was."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from compliance.project import toml_files


def with_target(path: Path, setting: str, target: str) -> str | None:
    """The file's new text, or None if its tables are written in a way that cannot be added to."""
    text = toml_files.read_text(path) if path.exists() else ""
    document = tomlkit.parse(text)
    table = _under("compliance", _under("tool", document))
    if table is None:
        gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
        addition = tomlkit.dumps({"tool": {"compliance": {setting: [target]}}})
        edited = document.as_string() + gap + addition
    else:
        key = next((key for key in table if toml_files.clean(key) == setting), setting)
        if isinstance(table.get(key), list):
            table[key].append(target)
        else:
            table[key] = [*filter(None, [table.get(key)]), target]
        edited = document.as_string()
    try:
        tomlkit.parse(edited)
    except TOMLKitError:
        return None
    return toml_files.in_style_of(path, edited)


def _under(name: str, table: Any) -> Any:
    keys = table if isinstance(table, Mapping) else ()
    return next((table[key] for key in keys if toml_files.clean(key) == name), None)
