"""Lays out a file that we write as the project's own ruff would."""

import subprocess
from pathlib import Path

from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

_STEPS = (
    ("check", "--select=I,F401", "--fix-only", "--no-unsafe-fixes"),  # the imports
    ("format",),
)


def tidied(text: str, path: Path) -> str:
    """By the settings that hold at `path`. A step that ruff refuses is left out."""
    for step in _STEPS:
        command = [find_ruff_bin(), *step, "--no-cache", "--stdin-filename", str(path)]
        done = subprocess.run(command, input=text.encode(), capture_output=True)
        if done.returncode == 0 and done.stdout:
            text = done.stdout.decode()
    return text
