"""Counts a library's ops that fail under vmap: as it is, after `fix`, and after `--unsafe-fixes`.

    python benchmarks/repaired.py PACKAGE_FOLDER MODULE... [--keep FOLDER]

Each run of `fix` gets a copy of the package, and a fresh scan judges what it wrote.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from compliance.writers import json

UNDER_VMAP = ["--checks", "none", "--under", "vmap", "-j1"]


def run(project: Path, log: str, *words: str) -> float:
    """Its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with (project / log).open("w") as output:
        command = [sys.executable, "-m", "compliance", *words, *UNDER_VMAP]
        status = subprocess.run(command, cwd=project, stdout=output, stderr=output).returncode
    if status > 1:
        sys.exit((project / log).read_text())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def statuses(project: Path, modules: list[str]) -> dict[str, str]:
    run(project, "scan.log", "scan", *modules, "--json", "scan.json")
    return {it.op: it.status for it in json.load(project / "scan.json").results}


def copy_of(package: Path, project: Path) -> Path:
    shutil.copytree(package, project / package.name)
    (project / "pyproject.toml").touch()
    return project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path)
    parser.add_argument("modules", nargs="+")
    parser.add_argument("--keep", type=Path, help="leave the copies and the logs here")
    given = parser.parse_args()
    scans = [word for module in given.modules for word in ("--scan", module)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        before = statuses(copy_of(given.package, folder / "before"), given.modules)
        failing = [op for op, status in before.items() if status == "failed"]
        print(f"{' '.join(given.modules)}: {len(failing)} of {len(before)} ops fail")
        for name, flags in (("default", []), ("unsafe", ["--unsafe-fixes"])):
            project = copy_of(given.package, folder / name)
            seconds = run(project, "fix.log", "fix", *scans, *flags)
            after = statuses(project, given.modules)
            working = sum(after.get(op) == "passed" for op in failing)
            broken = [op for op in before if before[op] == "passed" != after.get(op)]
            print(f"  {name}: {working} work, {len(broken)} no longer pass, {seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
