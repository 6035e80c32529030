"""Writes the report on ATen's composite operators, which are called from their schemas.

    python benchmarks/aten_composites.py reports/torch-2.13.0-composites.md

by_hand.py, which uses nothing of the checker, runs each failing call again under the real systems.
"""

import collections
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import by_hand
import torch
from tables import table

from compliance.engine.subject import Subject
from compliance.model import Finding, Result
from compliance.options import Options
from compliance.writers import json
from opinfo import OpInfo

KERNEL = "vmap of the kernel"


def composites() -> list[str]:
    names = (it for it in torch._C._dispatch_get_all_op_names() if it.startswith("aten::"))
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    found = (name for name in names if has_kernel(name, "CompositeImplicitAutograd"))
    return [name if "." in name else f"{name}.default" for name in found]


def scan(folder: Path) -> tuple[tuple[Result, ...], dict[str, OpInfo]]:
    report, calls = folder / "report.json", folder / "calls.py"
    if not report.exists():
        flags = ["--under=none", "--timeout=60", f"--json={report}", f"--emit={calls}"]
        command = [sys.executable, "-m", "compliance", "scan", *composites(), *flags]
        subprocess.run([*command, *sys.argv[3:]], stdout=subprocess.DEVNULL)
    return json.load(report).results, {op.name: op for op in runpy.run_path(str(calls))["OPS"]}


def refusals(op: OpInfo, finding: Finding) -> dict[str, str]:
    """What each real system says of the call, if it fails."""

    def attempt(system: str, function: Callable[..., Any]) -> None:
        subject = Subject(op, Options())
        subject.reseed()
        sample = list(op.samples(subject.make))[(finding.sample or 1) - 1]
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # vmap warns of each loop
        verdict = by_hand.verdict(by_hand.SYSTEMS[system], function, sample.args, sample.kwargs)
        if isinstance(verdict, Exception):
            queue.put(f"{type(verdict).__name__}: {verdict}".splitlines()[0])

    context, said = multiprocessing.get_context("fork"), {}
    queue = context.SimpleQueue()
    runs = {KERNEL: ("vmap", op.op.decompose), **{it: (it, op.op) for it in by_hand.SYSTEMS}}
    for name, run in runs.items():
        process = context.Process(target=attempt, args=run)
        process.start()
        process.join(120)
        if (process.exitcode or 0) < 0:
            said[name] = f"the process ends with {signal.Signals(-process.exitcode).name}"
        process.kill()
        if not queue.empty():
            said[name] = queue.get()
    return said


def fault_row(op: OpInfo, results: list[Result]) -> list[str]:
    failed = [result for result in results if result.status == "failed"]
    finding = next(it for it in failed[0].findings if it.severity == "error")
    said = refusals(op, finding)
    first = next(iter(said.values()), "")[:110].replace("|", "/").replace("`", "'")
    cause = " by ".join(filter(None, [finding.rule, finding.operator]))
    checks = ", ".join(result.check for result in failed)
    return [f"`{op.name}`", checks, cause, ", ".join(said) or "**none**", first and f"`{first}`"]


def main() -> None:
    torch.set_num_threads(1)
    by_hand.verdict(by_hand.compile, torch.sin, [torch.ones(2)])  # so that no fork has to load it
    with tempfile.TemporaryDirectory() as scratch:
        results, ops = scan(Path(sys.argv[2] if sys.argv[2:] else scratch))
    by_op = collections.defaultdict(list)
    for result in results:
        by_op[result.op].append(result)
    groups = collections.defaultdict(list)
    for name, own in by_op.items():
        statuses = {result.status for result in own}
        if "failed" in statuses:
            groups["faulty"].append(name)
        elif statuses & {"error", "crashed"}:
            groups["no verdict"].append(name)
        else:
            groups["passed" if "passed" in statuses else "not called"].append(name)

    def reasons(group: str, statuses: set[str]) -> str:
        found = (
            (name, next(it for it in by_op[name] if it.status in statuses))
            for name in groups[group]
        )
        lines = (
            (name, str(it.reason).splitlines()[0].removeprefix("not called: "))
            for name, it in found
        )
        return table(
            ["operator", "why"],
            *(
                [f"`{name}`", f"`{why[:110].replace('`', ' ').replace('|', '/')}`"]
                for name, why in lines
            ),
        )

    sections = [
        "# ATen's composite operators",
        f"torch {torch.__version__}, CPU, float32. `compliance scan` made the calls from the "
        f"schemas of the {len(by_op)} overloads that have a CompositeImplicitAutograd kernel, and "
        "ran the default checks. `make report-composites` writes this page.",
        table(
            ["overloads", "count"],
            *([it, len(groups[it])] for it in ("passed", "faulty", "no verdict", "not called")),
        ),
        "## Faults",
        "`benchmarks/by_hand.py` ran each failing call again, under all seven systems. "
        "vmap loops over many of these operators, or refuses them unseen, so it also ran "
        "`operator.decompose`, which is the composite kernel itself. vmap refuses every `out=`, so "
        "for those overloads only the other systems tell anything. A backward helper gets a "
        "random tensor where it expects its forward's result, which may explain a `mismatch`.",
        table(
            [
                "operator",
                "checks",
                "first finding",
                "fails by hand under",
                "the first of those says",
            ],
            *(fault_row(ops[name], by_op[name]) for name in groups["faulty"]),
        ),
        "## No verdict",
        reasons("no verdict", {"error", "crashed"}),
        "## Not called",
        reasons("not called", {"skipped"}),
    ]
    Path(sys.argv[1]).write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
