"""Whether guided mixing finds what exhaustive mixing finds, on torch's op database.

    python benchmarks/agreement.py [--most-tensors 4] [-k TEXT]

Both get the same samples: those with few enough tensors. Exits 1 if any findings differ.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from compliance.model import Result
from compliance.options import Options
from compliance.running.execute import run_checks
from opinfo import SampleInput
from opinfo.adapter import TorchOpInfo
from opinfo.samples import Make
from opinfo.torch_db import OPS

CHECKS = ("forward", "backward", "forward_ad")


class SmallSamples(TorchOpInfo):
    most_tensors = 0
    too_large = 0

    def samples(self, make: Make) -> Iterator[SampleInput]:
        self.too_large = 0
        for sample in super().samples(make):
            values = tree_leaves((sample.args, sample.kwargs))
            if sum(isinstance(value, torch.Tensor) for value in values) <= self.most_tensors:
                yield sample
            else:
                self.too_large += 1


def causes(result: Result) -> set[Any]:
    return {(f.rule, f.operator, f.file, f.line, f.function) for f in result.findings}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-tensors", type=int, default=4, help="among a sample's arguments")
    parser.add_argument("-k", default="", help="only the ops whose name holds this text")
    options = parser.parse_args()
    torch.set_num_threads(1)
    SmallSamples.most_tensors = options.most_tensors

    totals = dict.fromkeys(["samples", "left out", "findings", "guided runs", "exhaustive runs"], 0)
    differences = 0
    for op in (SmallSamples(op.theirs) for op in OPS if options.k in op.name):
        both = [list(run_checks(op, CHECKS, Options(mixing=m))) for m in ("guided", "exhaustive")]
        totals["samples"] += max(result.samples for result in both[0])
        totals["left out"] += op.too_large
        for guided, exhaustive in zip(*both, strict=True):
            totals["findings"] += len(exhaustive.findings)
            totals["guided runs"] += guided.runs
            totals["exhaustive runs"] += exhaustive.runs
            if exhaustive.status == "error" and exhaustive.samples:
                print(f"{op.name}, {guided.check}: {exhaustive.reason}", flush=True)
            for cause in causes(guided) ^ causes(exhaustive):
                differences += 1
                only = "guided" if cause in causes(guided) else "exhaustive"
                print(f"{op.name}, {guided.check}: only {only} finds {cause}", flush=True)
    print(", ".join(f"{count:,} {name}" for name, count in totals.items()))
    print(f"{differences} differences")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
