"""What `fix` costs beside the scan that finds the faults, and how it scales with patches. Linux.

    python benchmarks/fix.py entmax

A package must lie in the working folder, and is not edited. It exits 1 if a ratio misses its bound.
"""

import sys
import tempfile
from pathlib import Path

from scan import cpu_seconds

FUNCTION = """
def f{0}(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    y = x * {0}
    y += w
    return y
"""
MANY = 10
VMAP = ("--checks", "none", "--under", "vmap")
# `--diff` would send the counts to stderr.
FIX = """
import sys
from compliance.cli import main

sys.stderr = sys.stdout
main(["fix", "--diff", "--unsafe-fixes", "-j1", "--scan", *sys.argv[1:]])
"""


def compared(folder: str, package: str, *flags: str) -> tuple[float, float]:
    """The seconds of `fix`, and their ratio to those of `scan`."""
    scanning, _ = cpu_seconds(folder, "-m", "compliance", "scan", package, "-j1", *flags)
    fixing, counts = cpu_seconds(folder, "-c", FIX, package, *flags)
    print(
        f"{package}: {counts}; {fixing:.0f} s; fix over scan: {fixing / scanning:.1f}", flush=True
    )
    return fixing, fixing / scanning


def main(packages: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, MANY):
            functions = "".join(map(FUNCTION.format, range(2, count + 2)))
            Path(folder, f"made{count}.py").write_text(f"import torch\n{functions}")
        (one, ratio), (many, _) = (compared(folder, f"made{count}") for count in (1, MANY))
    print(f"{MANY} patches over 1: {many / one:.1f}")
    for package in packages:
        compared(".", package, *VMAP)
    return ratio < 1.5 and many < 4 * one


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
