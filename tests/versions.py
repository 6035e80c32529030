"""Marks for tests of what only some releases of torch have."""

import pytest
import torch

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")


def _vmap_refuses_a_masked_write():
    def zeroed(x):
        x[x < 0] = 0
        return x

    try:
        torch.func.vmap(zeroed)(torch.ones(2, 2))
    except RuntimeError:
        return True
    return False


needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no TorchScript")
needs_masked_write_fault = pytest.mark.skipif(
    not _vmap_refuses_a_masked_write(), reason="this torch's vmap takes `x[mask] = 0`"
)
