import pytest
import torch

import compliance


@pytest.fixture
def under():
    """The result of one system. With no arguments given, the op gets one vector."""

    def run(system, op, *args, **options):
        args = args or [torch.tensor([0.5, -1.0, 2.0], requires_grad=True)]
        (result,) = compliance.check(op, args, checks="none", under=system, **options).results
        return result

    return run
