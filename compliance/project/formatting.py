"""Lays out a file that we write as the project's own ruff would."""

import subprocess
import sys
from pathlib import Path

_STEPS = (
    ("check", "--select=I,F401", "--fix-only", "--no-unsafe-fixes"),  # the imports
    ("format",),
)


def tidied(text: str, path: Path) -> str:
    """By the settings that hold at `path`. A step that ruff refuses is left out."""
    for step in _STEPS:
        # -P is newer than Python 3.10, so the working folder is one where `-m` finds no namesake.
        command = [sys.executable, "-m", "ruff", *step, "--no-cache", "--stdin-filename", str(path)]
        done = subprocess.run(command, input=text.encode(), capture_output=True, cwd=sys.prefix)
        if done.returncode == 0 and done.stdout:
            text = done.stdout.decode()
    return text
