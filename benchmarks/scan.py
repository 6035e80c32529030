"""What finding the calls costs beside checking them, and how a scan scales. Linux.

    python benchmarks/scan.py kornia.losses entmax

For each package it gives how many callables were called. It exits 1 if a ratio misses its bound.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

FIND = """
import sys
from pathlib import Path
from compliance.scan.session import scanning

with scanning(sys.argv[1:], Path.cwd(), 300) as session:
    session.find_all()
print(session.summary)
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


def cpu_seconds(folder: str, *arguments: str) -> tuple[float, str]:
    """Of Python and its workers, and the last line that it prints."""
    before = os.times()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    after = os.times()
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr)
    return sum(after[2:4]) - sum(before[2:4]), done.stdout.splitlines()[-1]


def main(packages: list[str]) -> bool:
    within_bounds = True
    with tempfile.TemporaryDirectory() as folder:
        for package in packages:
            finding, summary = cpu_seconds(folder, "-c", FIND, package)
            whole, _ = cpu_seconds(folder, "-m", "compliance", "scan", package, "-j1")
            ratio = finding / (whole - finding)  # start-up counts as finding
            print(
                f"{package}: {summary}; {whole:.0f} s; finding over checking: {ratio:.2f}",
                flush=True,
            )
            within_bounds &= ratio < 1
        seconds = []
        for count in (FEW, 10 * FEW):
            Path(folder, f"made{count}.py").write_text("".join(map(FUNCTION.format, range(count))))
            seconds.append(
                cpu_seconds(folder, "-m", "compliance", "scan", f"made{count}", "-j1")[0]
            )
    print(f"{10 * FEW} callables over {FEW}: {seconds[1] / seconds[0]:.1f}")
    return within_bounds and seconds[1] <= 12 * seconds[0]


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
