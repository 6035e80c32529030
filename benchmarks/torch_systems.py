"""Writes the report on torch's op database under the seven systems.

    python benchmarks/torch_systems.py reports/torch-2.13.0-systems.md

Each failure is run again by by_hand.py, which uses nothing of the checker. Ops with no float32 run
in a dtype that they take.
"""

import collections
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import by_hand
import torch
from tables import table

from compliance.checklist import SYSTEMS
from compliance.diagnostics.matrix import CELLS
from compliance.engine.subject import Subject
from compliance.model import Result
from compliance.options import Options
from compliance.writers import json
from opinfo import SampleInput, torch_db
from opinfo.adapter import TorchOpInfo
from opinfo.samples import Make

MOST_SAMPLES = 12  # of an op. Compiling one takes a tenth of a second
DTYPES = ("float32", "int64", "complex64", "bool", "float64", "uint8", "bfloat16", "float16")


class Spread(TorchOpInfo):
    def _samples(self, make: Make) -> Iterator[SampleInput]:
        samples = list(super()._samples(make))
        count = min(len(samples), MOST_SAMPLES)
        return (samples[index * len(samples) // count] for index in range(count))


def dtype_of(op: TorchOpInfo) -> str:
    taken = op.theirs.supported_dtypes("cpu")
    return next((name for name in DTYPES if getattr(torch, name) in taken), "float32")


_ALL = [Spread(op.theirs) for op in torch_db.OPS]
# A target for each dtype.
globals().update({f"OPS_{name}": [op for op in _ALL if dtype_of(op) == name] for name in DTYPES})


def run(dtype: str, folder: Path) -> tuple[Result, ...]:
    report = folder / f"{dtype}.json"
    if not report.exists():
        command = [sys.executable, "-m", "compliance", "check", f"{__file__}:OPS_{dtype}"]
        flags = ["--checks=forward", "--under=all", "--timeout=150", f"--dtype={dtype}"]
        subprocess.run([*command, *flags, f"--json={report}", *sys.argv[3:]], capture_output=True)
    return json.load(report).results


def fails_by_hand(result: Result) -> bool:
    def attempt() -> None:
        (op,) = (op for op in _ALL if op.name == result.op)
        subject = Subject(op, Options(dtype=result.dtype))
        subject.reseed()
        sample = list(op.samples(subject.make))[(result.findings[0].sample or 1) - 1]
        function = op.differentiable_form(sample) if result.check in ("grad", "jvp") else op.op
        verdict = by_hand.verdict(result.check, function, sample.args, sample.kwargs)
        sys.exit(7 * isinstance(verdict, Exception))

    process = multiprocessing.get_context("fork").Process(target=attempt)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == 7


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
        folder = Path(sys.argv[2] if sys.argv[2:] else scratch)  # one that is kept lets it resume
        results = [it for dtype in DTYPES if globals()[f"OPS_{dtype}"] for it in run(dtype, folder)]
    by_op: dict[str, dict[str, Result]] = collections.defaultdict(dict)
    for result in sorted(results, key=lambda result: result.op):
        by_op[result.op][result.check] = result
    counts = collections.Counter((result.check, result.status) for result in results)
    statuses = [status for status in CELLS if any(counts[system, status] for system in SYSTEMS)]
    lost = [it for it in results if it.status in ("error", "crashed")]
    matrix = (
        [f"`{op}`", row["vmap"].dtype, *(CELLS[row[system].status] for system in SYSTEMS)]
        for op, row in by_op.items()
    )
    sections = [
        "# torch's op database under the seven systems",
        f"torch {torch.__version__}, CPU, {len(by_op)} ops, each on at most {MOST_SAMPLES} samples "
        "that are spread evenly over its own. `make report-systems` writes this page.",
        table(["system", *statuses], *([it, *(counts[it, s] for s in statuses)] for it in SYSTEMS)),
        "## Failures by cause",
        "An op is listed under its first cause. `benchmarks/by_hand.py` ran the failing sample of "
        "each again, in plain torch.",
        causes(results),
        "## No verdict",
        table(
            ["op", "check", "why"],
            *([f"`{it.op}`", it.check, str(it.reason).splitlines()[0]] for it in lost),
        ),
        "## The wrapper against vmap",
        wrapper_and_vmap(by_op),
        "## Every op",
        "`-` is skipped.",
        table(["op", "dtype", *SYSTEMS], *matrix),
    ]
    Path(sys.argv[1]).write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
