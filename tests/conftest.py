import os

import pytest
import torch

# On a busy machine, threads slow thousands of tiny calls down twentyfold.
torch.set_num_threads(1)

# The commands wrap to it. readline sets it in C, where os.environ does not see it.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")


def pytest_collection_modifyitems(items):
    """A process cannot fork once autograd's threads have started, which slows `fix` tenfold."""
    items.sort(key=lambda item: item.path.name == "test_backward_thread.py")


@pytest.fixture
def doubling():
    """Makes a Function whose backward first calls `action` with the cotangent."""

    def make(action):
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2

            @staticmethod
            def backward(ctx, g):
                action(g)
                return g * 2

        return Double.apply

    return make
