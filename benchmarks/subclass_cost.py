"""The cost of a run with a subclass, over that of the default checks on the same descriptors.

    python benchmarks/subclass_cost.py [--every N]

The subclass is examples/boxed.py. Times are CPU seconds and include making the samples. The
subclass's own time is that inside its handler, `wrap` and `unwrap`.
"""

import argparse
import gc
import runpy
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import compliance
from compliance.checklist import checks_for
from compliance.options import Options
from compliance.running.execute import run_checks
from opinfo import OpInfo, SampleInput, catalog, torch_db

Boxed = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "boxed.py"))["Boxed"]


class Stopwatch:
    seconds = 0.0

    def timing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any) -> Any:
            before, start = self.seconds, time.process_time()
            try:
                return function(*args)
            finally:  # a call within this one is counted once
                self.seconds = before + time.process_time() - start

        return timed


def transformer() -> OpInfo:
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0)
    model = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
    return OpInfo("transformer", model, lambda make: [SampleInput(make(4, 2, 16))])


def seconds_for(op: OpInfo, checks: Sequence[str], options: Options) -> float:
    start = time.process_time()
    list(run_checks(op, checks, options))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="every Nth op of torch's database")
    every = parser.parse_args().every
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    gc.freeze()

    own, default = Stopwatch(), checks_for(None, None)
    Boxed.__torch_dispatch__ = classmethod(own.timing(Boxed.__torch_dispatch__.__func__))
    boxed = compliance.Subclass("boxed", own.timing(Boxed), own.timing(lambda t: t.inner))
    options = Options(under=("boxed",), subclasses={"boxed": boxed})
    seconds_for(transformer(), [*default, "boxed"], options)  # what is imported on first use
    for name, ops in (
        ("the catalog", catalog.OPS),
        ("a transformer", [transformer()]),
        ("torch's database", torch_db.OPS[::every]),
    ):
        own.seconds = checks = subclass = 0.0
        for op in ops:
            checks += seconds_for(op, default, Options())
            subclass += seconds_for(op, ["boxed"], options)
        print(
            f"{name}, {len(ops)} ops: default checks {checks:.1f} s, subclass {subclass:.1f} s, of "
            f"which its own {own.seconds:.1f} s: {(subclass - own.seconds) / checks:.2f} times, or "
            f"{subclass / checks:.2f} with its own time"
        )


if __name__ == "__main__":
    main()
