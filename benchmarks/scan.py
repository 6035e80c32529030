"""What finding the calls costs beside checking them, and how a scan scales. Linux.

    python benchmarks/scan.py kornia.losses entmax

For each package it gives the callables called and the lines reached. It exits 1 if a ratio misses
its bound.
"""

import sys
import tempfile
from pathlib import Path

from commands import cpu_seconds, scan

FIND = """
import sys
from pathlib import Path
from compliance.scan.session import scanning

with scanning(sys.argv[1:], Path.cwd(), 300) as session:
    print(len(session.find_all()))
"""
# Each needs a search, and has an optional tensor and a flag.
FUNCTION = """
def f{0}(x, weight=None, flip=False):
    if x.dim() != 4 or x.size(1) != 3:
        raise ValueError("expected (B, 3, H, W)")
    y = (x.flip(-1) if flip else x).tanh() + {0}
    return y if weight is None else y * weight
"""
FEW = 5


def main(packages: list[str]) -> bool:
    within_bounds = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for package in packages:
            finding, _ = cpu_seconds(folder, "-c", FIND, package)
            command = ["-m", "compliance", "scan", package, "-j1", "--no-cache"]
            whole, printed = cpu_seconds(folder, *command)
            counts = [it for it in printed.splitlines() if it.startswith(("called ", "reached "))]
            ratio = finding / (whole - finding)  # start-up counts as finding
            print(package, *counts, f"{whole:.0f} s; finding over checking: {ratio:.2f}", sep="; ")
            within_bounds &= ratio < 1
        seconds = []
        for count in (FEW, 10 * FEW):
            (folder / f"made{count}.py").write_text("".join(map(FUNCTION.format, range(count))))
            seconds.append(scan(folder, f"made{count}", "--no-cache")[0])
    print(f"{10 * FEW} callables over {FEW}: {seconds[1] / seconds[0]:.1f}")
    return within_bounds and seconds[1] <= 12 * seconds[0]


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
