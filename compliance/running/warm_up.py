"""Paying for torch's first-use imports before a check is on the clock."""

from __future__ import annotations

import torch

from compliance.checks.execute import run_checks
from compliance.options import Options
from opinfo import OpInfo, SampleInput

_SHORT_TIMEOUT = 30


def warm_up_for(timeout: float | None) -> None:
    """Forward AD imports torch's compiler, which takes seconds: enough to use up a short limit.

    Under a longer one it is left to the ops that need it, as many runs never do.
    """
    if timeout and timeout < _SHORT_TIMEOUT:
        op = OpInfo("warm-up", torch.mul, lambda make: [SampleInput(make(1), make(1))])
        list(run_checks(op, ["forward_ad"], Options()))
