"""`@compliance.parametrize`."""

from collections.abc import Iterable, Sequence

import pytest
import torch

from compliance.errors import UsageError, located
from compliance.options import Under, check_names, dtype_name, system_names, words
from compliance.plugin.hooks import unsupported_pytest
from compliance.project.devices import device_name
from compliance.project.targets import descriptors, rerun_targets


def parametrize(
    ops: object,
    *,
    checks: Iterable[str] | None = None,
    under: Under | None = None,
    device: str | torch.device | Sequence[str | torch.device] | None = None,
    dtype: str | torch.dtype | Sequence[str | torch.dtype] | None = None,
) -> pytest.MarkDecorator:
    """Runs a test once for each op, check, device and dtype. The test must call `case.run()`.

    `ops` is one descriptor or many. A keyword that is left out follows its `--compliance-*` flag.
    """
    __tracebackhide__ = True
    try:
        with located("compliance.parametrize"):
            if problem := unsupported_pytest():
                raise UsageError(problem)
            targets = rerun_targets(descriptors(ops))
            chosen = {
                "checks": None if checks is None else check_names(checks),
                "under": None if under is None else system_names(under),
                "devices": None if device is None else tuple(map(device_name, words(device))),
                "dtypes": None if dtype is None else tuple(map(dtype_name, words(dtype))),
            }
    except UsageError as error:
        raise error.with_traceback(None) from None
    return pytest.mark.compliance(
        ops=targets, chosen={k: v for k, v in chosen.items() if v is not None}
    )
