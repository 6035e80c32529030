"""The wall time of checking the whole catalog, over that of `python -c "import torch"`.

python benchmarks/catalog.py
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time

ROUNDS = 5


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    rounds = [
        (seconds("-c", "import torch"), seconds("-m", "compliance", "check", "opinfo.catalog"))
        for _ in range(ROUNDS)
    ]
    baseline, catalog = map(statistics.median, zip(*rounds, strict=True))
    print(f"import torch {baseline:.2f} s, catalog {catalog:.2f} s, {catalog / baseline:.1f} times")


if __name__ == "__main__":
    main()
