"""How `compliance check` scales with the number of ops and of workers. Linux; use a quiet machine.

    python benchmarks/scaling.py [--ops 40] [--seconds 60]

Prints three ratios, each from runs made here and now, and exits 1 if one misses its bound.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# Equal work under distinct names and functions. Each op notes its worker's memory as it starts.
OPS = """
import os
import torch
from opinfo import OpInfo, SampleInput

def samples(make):
    with open("/proc/self/statm") as statm, open("memory", "a") as log:
        print(statm.read().split()[1], file=log)
    for size in range(1, 9):
        yield SampleInput(make(size, 8), make(size, 8), make(8))

def describe(index):
    return OpInfo(f"op{index}", lambda x, y, w: (torch.tanh(x * y + index) * w).sum(0), samples)

ops = [describe(index) for index in range(int(os.environ["OP_COUNT"]))]
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    resident: list[float]  # MiB, at the start of each op


def run(count: int, jobs: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ops.py").write_text(OPS)
        command = [sys.executable, "-m", "compliance", "check", "ops.py", "-j", str(jobs)]
        environment = {**os.environ, "OP_COUNT": str(count)}
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(f"the run failed:\n{done.stdout}{done.stderr}")
        pages = Path(folder, "memory").read_text().split()
    print(f"{count:6} ops, -j {jobs}: {seconds:6.1f} s", flush=True)
    return Run(seconds, [int(n) * os.sysconf("SC_PAGE_SIZE") / 2**20 for n in pages])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", type=int, default=40, help="ops in the smaller run")
    parser.add_argument("--seconds", type=float, default=60, help="work in the -j comparison")
    options = parser.parse_args()

    few, many = run(options.ops, 1), run(10 * options.ops, 1)
    per_op = (many.seconds - few.seconds) / (9 * options.ops)
    count = max(2, round(options.seconds / max(per_op, 1e-3)))
    one, two = run(count, 1), run(count, 2)

    time_ratio, speedup = many.seconds / few.seconds, one.seconds / two.seconds
    # The first tenth is left out: imports and caches fill then.
    early, peak = many.resident[len(many.resident) // 10], max(many.resident)
    rows = [
        ("time for 10 times the ops", time_ratio, "at most 11", time_ratio <= 11),
        (
            f"worker memory, {early:.0f} to {peak:.0f} MiB",
            peak / early,
            "at most 1.05",
            peak <= 1.05 * early,
        ),
        ("speed of -j 2 over -j 1", speedup, "at least 1.6", speedup >= 1.6),
    ]
    for label, ratio, bound, holds in rows:
        print(f"{label:34} {ratio:5.2f}x  ({bound}){'' if holds else '  MISSED'}")
    return 0 if all(holds for *_, holds in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
