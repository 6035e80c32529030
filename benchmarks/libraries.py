"""Compares the checker's verdicts with running each system by hand, on public libraries.

    python benchmarks/libraries.py kornia.losses kornia.color entmax
    python benchmarks/libraries.py --under production kornia.losses

It calls the public functions and argument-free modules that accept one of a few simple calls. It
also gives the CPU time of the passing ones, over the time by hand.
"""

import argparse
import collections
import importlib
import inspect
import itertools
import time
from collections.abc import Iterator
from typing import Any

import by_hand
import by_hand_production
import torch
from tables import table

import compliance
from compliance.options import system_names

BY_HAND = by_hand.SYSTEMS | by_hand_production.SYSTEMS
COLUMNS = ("verdicts", "agree", "failures", "at a line of the library", "with a named cause")
# Failures by hand of a production system, for a callable that passes every quick one by hand.
COLUMNS += ("not foretold", "of those, caught")
Totals = dict[str, collections.Counter[str]]  # by system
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


def compare(name: str, function: Any, args: list[Any], system: str, totals: Totals) -> None:
    counts = totals[system]
    runs = {
        "checker": lambda: compliance.check(function, args, checks="none", under=system),
        "by hand": lambda: by_hand.verdict(BY_HAND[system], function, args),
    }
    found, spent = {}, {}
    if system == "inductor":  # or whoever goes first would pay the C++ compiler for both
        for run in runs.values():
            run()
    # They take turns to go first, as torch caches what it learns of an operator.
    for who in sorted(runs, reverse=counts["verdicts"] % 2 == 0):
        start = time.process_time()
        found[who], spent[who] = runs[who](), time.process_time() - start
    (result,), theirs = found["checker"].results, found["by hand"]
    counts["verdicts"] += 1
    if result.status == theirs == "passed":
        counts.update({f"us {who}": round(1e6 * seconds) for who, seconds in spent.items()})
        counts["passes"] += 1
    if result.status == (theirs if isinstance(theirs, str) else "failed"):
        counts["agree"] += 1
    else:
        ours = [finding.message for finding in result.findings] or result.reason
        print(f"{name}, {system}: {result.status} {ours!s:.150}; by hand {theirs!r:.200}")
    has_failed = not isinstance(theirs, str)
    if has_failed and system not in by_hand.SYSTEMS and not is_foretold(function, args):
        counts["not foretold"] += 1
        counts["of those, caught"] += result.status == "failed"
    for first in result.findings[:1]:
        counts["failures"] += 1
        counts["at a line of the library"] += name.partition(".")[0] in (first.file or "")
        counts["with a named cause"] += first.rule not in ("system-error", "mismatch")
        if first.rule in ("system-error", "mismatch") or not first.file:
            print(f"  {name}, {system}: {first.rule} {first.message:.160} {first.line}")


def is_foretold(function: Any, args: list[Any]) -> bool:
    verdicts = (by_hand.verdict(it, function, args) for it in by_hand.SYSTEMS.values())
    return not all(isinstance(it, str) for it in verdicts)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("modules", nargs="+")
    parser.add_argument("--under", default="all")
    parser.add_argument("--every", type=int, default=1, help="take every Nth callable")
    given = parser.parse_args()
    torch.set_num_threads(1)
    systems = list(map(str, system_names(given.under)))
    for system in systems:  # the imports
        compare("sin", torch.sin, [torch.ones(2, requires_grad=True)], system, _totals())
    totals = _totals()
    calls = (call for module in given.modules for call in calls_of(module))
    for call in itertools.islice(calls, 0, None, given.every):
        for system in systems:
            compare(*call, system, totals)
    totals["total"] = sum(totals.values(), collections.Counter())
    rows = (
        [
            system,
            *(it[name] for name in COLUMNS),
            f"{it['us by hand'] / max(it['passes'], 1) / 1000:.0f}",
            f"{it['us checker'] / max(it['us by hand'], 1):.2f}",
        ]
        for system, it in totals.items()
    )
    print(table(["system", *COLUMNS, "ms for a pass by hand", "the checker, over that"], *rows))


def _totals() -> Totals:
    return collections.defaultdict(collections.Counter)


if __name__ == "__main__":
    main()
