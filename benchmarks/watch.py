"""How much longer a project's tests take while watch mode records their calls.

    python benchmarks/watch.py

Each test runs twice in a row, with and without recording, in alternating order, so that the
machine's changing speed cancels out. Times are CPU seconds of pytest's whole work on a test.
The checks, which start by packing the kept calls, are not counted.

Exits with status 1 if a suite that does real work with its ops takes over 10% longer.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch

from compliance.watch.journal import Test
from compliance.watch.patches import Patches
from compliance.watch.recorder import MIB, Recorder
from compliance.watch.scope import Scope

LIMIT = 1.10

LIBRARY = """
import torch
from torch import nn

class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        s = x.sigmoid()
        return grad * s * (1 + x * (1 - s))

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(Swish.apply(self.up(self.norm(x))))

class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(*(Block(width) for _ in range(3)))
"""

TRAINING = """
@pytest.mark.parametrize("batch", range(8, 72))
@pytest.mark.parametrize("width", [16, 32, 64])
def test(width, batch):
    net, x = Net(width), torch.randn(batch, width)
    for _ in range(20):
        net(x).square().mean().backward()
"""
GRADCHECK = """
@pytest.mark.parametrize("width", range(2, 7))
@pytest.mark.parametrize("batch", range(1, 25))
def test(width, batch):
    x = torch.randn(batch, width, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(Block(width).double(), x)
"""
SHAPES = """
@pytest.mark.parametrize("batch", range(1, 301))
@pytest.mark.parametrize("width", [16, 32, 64])
def test(width, batch):
    assert Net(width)(torch.randn(batch, width)).shape == (batch, width)
"""
TINY = """
@pytest.mark.parametrize("size", range(1, 101))
def test(size):
    x = torch.randn(size)
    for _ in range(1_000):
        Swish.apply(x)
"""
TYPICAL = {"training": TRAINING, "gradcheck": GRADCHECK}
WORST = {"a new model for one call": SHAPES, "a loop of tiny calls": TINY}


class Timer:
    def __init__(self) -> None:
        self.seconds = {False: 0.0, True: 0.0}
        self.recorder = Recorder(8, 4 * MIB)

    @contextlib.contextmanager
    def timing(self, watched: bool):
        start = time.process_time()
        yield
        self.seconds[watched] += time.process_time() - start

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        scope = Scope(["lib"], [], [])
        for index, item in enumerate(session.items):
            for watched in (True, False) if index % 2 else (False, True):
                patches = Patches(scope, self.recorder)
                if not watched:  # patching clears Python's caches, which both runs should pay for
                    patches.close()
                with patches, self.timing(watched):
                    self.recorder.attend(Test(index, item.nodeid))
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        assert len(self.recorder.journal.pages) > 0
        return True


def main() -> int:
    torch.set_num_threads(1)
    too_slow = False
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lib.py").write_text(LIBRARY)
        for number, (name, suite) in enumerate([("", GRADCHECK), *(TYPICAL | WORST).items()]):
            path, timer = Path(folder, f"test_{number}.py"), Timer()
            path.write_text("import pytest\nfrom lib import *\n" + suite)
            with contextlib.redirect_stdout(io.StringIO()):
                assert pytest.main(["-q", str(path)], plugins=[timer]) == 0
            ratio = timer.seconds[True] / timer.seconds[False]
            if name:  # the first suite pays for torch's imports on first use
                print(f"{name:26} {ratio:.2f}x of {timer.seconds[False]:.1f} s", flush=True)
            too_slow |= name in TYPICAL and ratio > LIMIT
    return too_slow


if __name__ == "__main__":
    sys.exit(main())
