"""Writes the report on torch's op database under a tier of systems, `all` or `production`.

    python benchmarks/torch_systems.py all reports/torch-2.13.0-systems.md [FOLDER [FLAG...]]

Each failure is run again by hand, with nothing of the checker. Ops with no float32 run in a dtype
that they take. A run that keeps its results in a FOLDER can be resumed.
"""

import collections
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import by_hand
import by_hand_production
import torch
from tables import table

from compliance.checklist import TIERS, derivative_of
from compliance.diagnostics.matrix import CELLS
from compliance.engine.subject import Subject
from compliance.model import Result
from compliance.options import Options
from compliance.writers import json
from opinfo import SampleInput, torch_db
from opinfo.adapter import TorchOpInfo
from opinfo.samples import Make

# The command imports this file too, and learns the tier from the environment.
TIER = os.environ.setdefault("TIER", sys.argv[1] if __name__ == "__main__" else "all")
SYSTEMS = TIERS[TIER]
BY_HAND = by_hand.SYSTEMS | by_hand_production.SYSTEMS
MOST_SAMPLES = 12 if TIER == "all" else 2  # of an op. Compiling one takes a tenth of a second
INDUCTOR_TAKES = 8  # every so manyth op, as it needs seconds for each sample
DTYPES = ("float32", "int64", "complex64", "bool", "float64", "uint8", "bfloat16", "float16")


class Spread(TorchOpInfo):
    def _samples(self, make: Make) -> Iterator[SampleInput]:
        samples = list(super()._samples(make))
        count = min(len(samples), MOST_SAMPLES)
        middle = 0 if TIER == "all" else len(samples) // 2  # a first sample is often a scalar
        return (samples[(index * len(samples) + middle) // count] for index in range(count))


def dtype_of(op: TorchOpInfo) -> str:
    taken = op.theirs.supported_dtypes("cpu")
    return next((name for name in DTYPES if getattr(torch, name) in taken), "float32")


_ALL = [Spread(op.theirs) for op in torch_db.OPS]
# A target for each dtype.
globals().update({f"OPS_{name}": [op for op in _ALL if dtype_of(op) == name] for name in DTYPES})


FOR_INDUCTOR = [op for op in _ALL if dtype_of(op) == "float32"][::INDUCTOR_TAKES]


def run(target: str, dtype: str, under: list[str], folder: Path) -> tuple[Result, ...]:
    report = folder / f"{target}.json"
    if not report.exists():
        command = [sys.executable, "-m", "compliance", "check", f"{__file__}:{target}"]
        flags = [f"--checks={'forward' if TIER == 'all' else 'none'}", f"--under={','.join(under)}"]
        flags += ["--timeout=150", f"--dtype={dtype}", f"--json={report}", *sys.argv[4:]]
        subprocess.run([*command, *flags], capture_output=True)
    return json.load(report).results


def run_all(folder: Path) -> Iterator[Result]:
    for dtype in (it for it in DTYPES if globals()[f"OPS_{it}"]):
        yield from run(f"OPS_{dtype}", dtype, [it for it in SYSTEMS if it != "inductor"], folder)
    if "inductor" in SYSTEMS:
        yield from run("FOR_INDUCTOR", "float32", ["inductor"], folder)


def fails_by_hand(result: Result) -> bool:
    def attempt() -> None:
        (op,) = (op for op in _ALL if op.name == result.op)
        subject = Subject(op, Options(dtype=result.dtype))
        subject.reseed()
        sample = list(op.samples(subject.make))[(result.findings[0].sample or 1) - 1]
        function = op.differentiable_form(sample) if derivative_of(result.check) else op.op
        verdict = by_hand.verdict(BY_HAND[result.check], function, sample.args, sample.kwargs)
        sys.exit(7 * isinstance(verdict, Exception))

    process = multiprocessing.get_context("fork").Process(target=attempt)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == 7


def cell(result: Result | None) -> str:
    return CELLS[result.status] if result else ""


def names(results: list[Result]) -> str:
    return ", ".join(f"`{result.op}`" for result in results)


def causes(results: list[Result]) -> str:
    groups = collections.defaultdict(list)
    for result in results:
        if result.check in SYSTEMS and result.status == "failed":
            first = result.findings[0]
            groups[result.check, first.rule + " (torch's gap)" * first.torch_gap].append(result)
    rows = []
    for (system, rule), group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
        missed = [result for result in group if not fails_by_hand(result)]
        confirmed = f"{len(group) - len(missed)}" + f"; not {names(missed)}" * bool(missed)
        rows.append([system, rule, len(group), confirmed, names(group)])
    return table(["system", "cause", "ops", "fail by hand too", "which"], *rows)


def wrapper_and_vmap(by_op: dict[str, dict[str, Result]]) -> str:
    groups = collections.defaultdict(list)
    for row in by_op.values():
        forward, vmap = row["forward"], row["vmap"]
        if {forward.status, vmap.status} <= {"passed", "failed"}:
            wrapper = "fails" if not forward.ok else "warns" if forward.findings else "passes"
            groups[
                wrapper, f"fails: {vmap.findings[0].rule}" if vmap.findings else "passes"
            ].append(vmap)
    rows = (
        [*key, len(group), "" if key == ("passes", "passes") else names(group)]
        for key, group in sorted(groups.items())
    )
    return table(["the wrapper's `forward`", "vmap", "ops", "which"], *rows)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[3] if sys.argv[3:] else scratch)
        results = list(run_all(folder))
    for system in SYSTEMS:  # so that no fork has to load it
        by_hand.verdict(BY_HAND[system], torch.sin, [torch.ones(2, requires_grad=True)])
    by_op: dict[str, dict[str, Result]] = collections.defaultdict(dict)
    for result in sorted(results, key=lambda result: result.op):
        by_op[result.op][result.check] = result
    counts = collections.Counter((result.check, result.status) for result in results)
    statuses = [status for status in CELLS if any(counts[system, status] for system in SYSTEMS)]
    lost = [it for it in results if it.status in ("error", "crashed")]
    matrix = (
        [f"`{op}`", row[SYSTEMS[0]].dtype, *(cell(row.get(system)) for system in SYSTEMS)]
        for op, row in by_op.items()
    )
    sections = [
        f"# torch's op database under the {'quick' if TIER == 'all' else TIER} systems",
        f"torch {torch.__version__}, CPU, {len(by_op)} ops, each on at most {MOST_SAMPLES} samples "
        "that are spread evenly over its own. "
        + f"Inductor takes every {INDUCTOR_TAKES}th op. " * ("inductor" in SYSTEMS)
        + f"`make report-{'systems' if TIER == 'all' else TIER}` writes this page.",
        table(["system", *statuses], *([it, *(counts[it, s] for s in statuses)] for it in SYSTEMS)),
        "## Failures by cause",
        "An op is listed under its first cause. The failing sample of each was run again in plain "
        "torch, by `benchmarks/by_hand*.py`.",
        causes(results),
        "## No verdict",
        table(
            ["op", "check", "why"],
            *([f"`{it.op}`", it.check, str(it.reason).splitlines()[0]] for it in lost),
        ),
        *(["## The wrapper against vmap", wrapper_and_vmap(by_op)] if "vmap" in SYSTEMS else []),
        "## Every op",
        "`-` is skipped.",
        table(["op", "dtype", *SYSTEMS], *matrix),
    ]
    Path(sys.argv[2]).write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
