"""Times this checker, torch's and the floor on torch's op database, in one run on one core.

    python benchmarks/speed.py [-k TEXT] [--json FILE]

Times are CPU seconds and include making the samples. Only the op/check pairs that both checkers
pass are counted. The whole database takes about 20 minutes, nearly all of it torch's checker.
"""

from __future__ import annotations

import argparse
import gc
import json
import signal
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rival
import torch

from compliance.options import Options
from compliance.running.execute import run_checks
from opinfo.samples import Make
from opinfo.torch_db import OPS

REPEATS = 3  # of this checker. Only the first pays for what is done once in a process
GIVE_UP_AFTER = 240  # seconds for torch's checker on one pair
# It does not finish these in that time, so they would only make the run longer.
HOPELESS = {
    ("nn.functional.multi_head_attention_forward", "forward"),
    ("nn.functional.multi_head_attention_forward", "forward_ad"),
}


class GaveUp(BaseException):
    pass


def give_up(*_: object) -> None:
    raise GaveUp


def seconds_if_it_passes(run: Callable[[Any, str], None], op: Any, check: str) -> float | None:
    start = time.process_time()
    signal.setitimer(signal.ITIMER_REAL, GIVE_UP_AFTER)
    try:
        run(op, check)
    except (Exception, GaveUp):
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return time.process_time() - start


def measure(op: Any) -> list[dict[str, Any]]:
    """The work that the checks share is charged to the one that runs first."""
    if op.skip_reason(Make(torch.device("cpu"), torch.float32)):
        return []
    # The floor goes first, so that neither checker pays for what the op imports on first use.
    floors = {check: seconds_if_it_passes(rival.floor, op.theirs, check) for check in rival.CHECKS}
    by_check: dict[str, dict[str, Any]] = {}
    for _ in range(REPEATS):
        start = time.process_time()
        for result in run_checks(op, rival.CHECKS, Options()):
            pair = {"op": op.name, "check": result.check, "status": result.status, "ours": []}
            pair = by_check.setdefault(result.check, {**pair, "floor": floors[result.check]})
            pair["ours"].append(time.process_time() - start)
            start = time.process_time()
    pairs = list(by_check.values())
    for pair in pairs:
        passed = pair["status"] == "passed" and (op.name, pair["check"]) not in HOPELESS
        pair["torch"] = passed and seconds_if_it_passes(
            rival.torch_checker, op.theirs, pair["check"]
        )
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the ops whose name holds this text")
    parser.add_argument("--json", type=Path, help="write the time of every pair here")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, give_up)
    gc.freeze()  # or whichever checker triggers a collection pays for walking the database

    pairs = [pair for op in OPS if options.k in op.name for pair in measure(op)]
    if options.json:
        options.json.write_text(json.dumps(pairs, indent=1))
    both = [pair for pair in pairs if pair["torch"]]
    theirs, floor = (sum(pair[name] or 0 for pair in both) for name in ("torch", "floor"))
    print(f"torch {torch.__version__}, {len(both)} op/check pairs that both checkers pass")
    print(f"torch {theirs:.1f} s, floor {floor:.1f} s")
    for run in range(REPEATS):
        ours = sum(pair["ours"][run] for pair in both)
        median = statistics.median(pair["torch"] / pair["ours"][run] for pair in both)
        print(f"ours {ours:.1f} s: {theirs / ours:.1f} times as fast, {median:.1f} on the median")


if __name__ == "__main__":
    main()
