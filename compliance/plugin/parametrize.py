"""`@compliance.parametrize`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pytest
import torch

from compliance.api import descriptors
from compliance.errors import UsageError, located
from compliance.options import check_names, dtype_name, words
from compliance.plugin.cases import Matrix
from compliance.project.devices import device_name
from compliance.project.targets import rerun_targets


def parametrize(
    ops: object,
    *,
    checks: Iterable[str] | None = None,
    device: str | torch.device | Sequence[str | torch.device] | None = None,
    dtype: str | torch.dtype | Sequence[str | torch.dtype] | None = None,
) -> pytest.MarkDecorator:
    """Runs a test once for each op, check, device and dtype. The test must call `case.run()`.

    `ops` is one descriptor or many. A keyword that is left out follows its `--compliance-*` flag.
    """
    __tracebackhide__ = True
    try:
        with located("compliance.parametrize"):
            found = descriptors(ops)
            matrix = Matrix(
                ops=found,
                known=found,
                targets=rerun_targets(found),
                checks=None if checks is None else check_names(checks),
                devices=None if device is None else tuple(map(device_name, words(device))),
                dtypes=None if dtype is None else tuple(map(dtype_name, words(dtype))),
            )
    except UsageError as error:
        raise error.with_traceback(None) from None
    return pytest.mark.compliance(matrix=matrix)
