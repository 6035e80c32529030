"""Scans consecutive releases of a library as if each were a commit, with the cache and without.

    python benchmarks/replay.py DISTRIBUTION PACKAGE VERSION...

It downloads each release with pip, and exits 1 if two reports differ. The first fills the cache.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from commands import scan


def check_out(requirement: str, package: str, project: Path) -> None:
    with tempfile.TemporaryDirectory() as download:
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", requirement]
        subprocess.run([sys.executable, *install, "--target", download], check=True)
        shutil.rmtree(project / package, ignore_errors=True)
        shutil.copytree(Path(download, package), project / package)


def main(distribution: str, package: str, *versions: str) -> bool:
    times, agree = [], True
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        for version in versions:
            check_out(f"{distribution}=={version}", package, project)
            with_cache, kept = scan(project, package)
            without, fresh = scan(project, package, "--no-cache")
            times.append((with_cache, without))
            is_same = [it | {"cached": False} for it in kept] == fresh
            agree &= is_same
            reused = sum(it.get("cached", False) for it in kept)
            print(
                f"{version}: {with_cache:.1f} s, and {without:.1f} s without; reused {reused} of "
                f"{len(kept)}; the reports {'agree' if is_same else 'DIFFER'}",
                flush=True,
            )
    with_cache, without = map(statistics.median, zip(*times[1:], strict=True))
    print(f"median CPU seconds: {with_cache:.1f} with the cache, {without:.1f} without")
    return agree


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
