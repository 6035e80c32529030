"""Runs the command, and measures the CPU time of it and its workers. Linux."""

import json
import os
import subprocess
import sys
from pathlib import Path


def cpu_seconds(folder: Path, *arguments: str, checkout: Path | None = None) -> tuple[float, str]:
    """Of Python with these arguments, and what it prints. `checkout` holds another version."""
    paths = filter(None, [str(checkout or ""), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    before = os.times()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    after = os.times()
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr)
    return sum(after[2:4]) - sum(before[2:4]), done.stdout


def scan(folder: Path, *arguments: str, checkout: Path | None = None) -> tuple[float, list[dict]]:
    """On one core. It gives the CPU seconds, and the results of the JSON report."""
    report = folder / "out" / "report.json"
    report.parent.mkdir(exist_ok=True)
    command = ["-m", "compliance", "scan", "-j1", f"--json={report}", *arguments]
    seconds, _ = cpu_seconds(folder, *command, checkout=checkout)
    return seconds, json.loads(report.read_text())["results"]
