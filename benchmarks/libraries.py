"""Compares the checker's verdicts with running each system by hand, on public libraries.

    python benchmarks/libraries.py kornia.losses kornia.color entmax

It calls the public functions and argument-free modules that accept one of a few simple calls. It
also gives the CPU time of the passing ones, over the time by hand.
"""

import collections
import importlib
import inspect
import sys
import time
from collections.abc import Iterator
from typing import Any

import by_hand
import torch

import compliance

IMAGE, ROWS = (2, 3, 12, 12), (4, 3)
CALLS = [
    *([shape] * count for count in (1, 2) for shape in (IMAGE, ROWS, (2, 3, 3), (6,))),
    [IMAGE, "labels"],
    [IMAGE, (3, 3), "3"],
    [IMAGE, "3"],
    [IMAGE, "0.5"],
    [IMAGE, IMAGE, "3"],
    [IMAGE, "(3, 3)", "(1.5, 1.5)"],
]


def argument(kind: Any) -> Any:
    if kind == "labels":
        return torch.randint(3, (2, 12, 12))
    return eval(kind) if isinstance(kind, str) else (torch.rand(kind) * 0.8 + 0.1).requires_grad_()


def calls_of(module_name: str) -> Iterator[tuple[str, Any, list[Any]]]:
    for name, value in list(vars(importlib.import_module(module_name)).items()):
        is_module = inspect.isclass(value) and issubclass(value, torch.nn.Module)
        if name.startswith("_") or not (is_module or inspect.isfunction(value)):
            continue
        for kinds in CALLS:
            torch.manual_seed(0)
            try:
                function, args = value() if is_module else value, list(map(argument, kinds))
                if (call := by_hand.Call(function, args, {})).both_passes(call.tensors()):
                    yield f"{module_name}.{name}", function, args
                    break
            except Exception:
                continue


def main(modules: list[str]) -> None:
    torch.set_num_threads(1)
    counts: collections.Counter[str] = collections.Counter()
    seconds = {"checker": 0.0, "by hand": 0.0}
    compliance.check(torch.sin, (torch.ones(2, requires_grad=True),), under="all")  # the imports
    for name, function, args in (call for module in modules for call in calls_of(module)):
        counts["callables"] += 1
        # They take turns to go first, as torch caches what it learns of an operator.
        runs = {
            "checker": lambda f=function, a=args: compliance.check(
                f, a, checks="none", under="all"
            ),
            "by hand": lambda f=function, a=args: [
                by_hand.verdict(s, f, a) for s in by_hand.SYSTEMS
            ],
        }
        found, spent = {}, {}
        for who in sorted(runs, reverse=counts["callables"] % 2 == 0):
            start = time.process_time()
            found[who], spent[who] = runs[who](), time.process_time() - start
        if found["checker"].ok:
            counts["passing"] += 1
            seconds = {who: seconds[who] + spent[who] for who in seconds}
        for result, theirs in zip(found["checker"].results, found["by hand"], strict=True):
            counts["verdicts"] += 1
            if result.status == (theirs if isinstance(theirs, str) else "failed"):
                counts["agree"] += 1
            else:
                ours = [finding.message for finding in result.findings] or result.reason
                print(f"{name}, {result.check}: {ours!s:.150}; by hand {theirs!r:.200}")
            for first in result.findings[:1]:
                counts["failures"] += 1
                counts["at a line of the library"] += name.partition(".")[0] in (first.file or "")
                counts["with a named cause"] += first.rule not in ("system-error", "mismatch")
                if first.rule in ("system-error", "mismatch") or not first.file:
                    print(
                        f"  {name}, {result.check}: {first.rule} {first.message:.160} {first.line}"
                    )
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    print(f"passing ops: {seconds['checker'] / seconds['by hand']:.2f} times the time by hand")


if __name__ == "__main__":
    main(sys.argv[1:])
