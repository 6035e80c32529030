"""How much longer a project's tests take in watch mode, until the checks start.

    python benchmarks/watch.py                               # five suites of its own
    python benchmarks/watch.py PACKAGE [PYTEST ARGUMENT...]  # the project in this folder

Two pytest processes, one of them watching, run each test at the same time on one core, so that the
machine's changing speed cancels out. Times are CPU seconds. It exits with status 1 if the tests
take over 25% longer.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT = 1.25
# A full garbage collection is several percent of a short suite, and whether one falls into it is
# luck. So such a suite is repeated, each time starting this far on the way to the next collection.
PHASES = (0.5, 0.0, 0.75, 0.25, 0.875, 0.375, 0.625, 0.125)
ENOUGH_SECONDS = 60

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
INFERENCE = """
@pytest.mark.parametrize("batch", range(1, 33))
@pytest.mark.parametrize("width", [16, 32, 64])
def test(width, batch):
    net, x = Net(width), torch.randn(batch, width)
    with torch.no_grad():
        for _ in range(100):
            net(x)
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
SUITES = {
    "training": TRAINING,
    "inference": INFERENCE,
    "gradcheck": GRADCHECK,
    "a new model for one call": SHAPES,
    "a loop of tiny calls": TINY,
}


class Pytest:
    def __init__(self, arguments: list[str], folder: str, phase: float) -> None:
        (their_turns, self._turns), (replies, their_replies) = os.pipe(), os.pipe()
        path = filter(None, [str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH")])
        settings = {
            "LOCKSTEP_PIPES": f"{their_turns} {their_replies}",
            "LOCKSTEP_PHASE": str(phase),
            "PYTHONPATH": os.pathsep.join(path),
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
        }
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "pytest",
                "-p",
                "lockstep",
                "-p",
                "no:cacheprovider",
                *arguments,
            ],
            cwd=folder,
            env=os.environ | settings,
            pass_fds=(their_turns, their_replies),
            stdout=subprocess.DEVNULL,
        )
        os.close(their_replies)
        self._replies = os.fdopen(replies)
        self.reply: list[str] = []

    def start_next_test(self) -> None:
        os.write(self._turns, b".")

    def wait(self) -> list[str]:
        self.reply = self._replies.readline().split()
        return self.reply


def seconds(package: str, arguments: list[str], folder: str, phase: float) -> list[float]:
    """Of the tests and of the whole run, without watching and then with it."""
    plain = Pytest(arguments, folder, phase)
    watched = Pytest([*arguments, "--compliance-watch", package], folder, phase)
    order = [plain, watched]
    while [plain.wait(), watched.wait()] == [["ready"], ["ready"]]:
        for process in order:
            process.start_next_test()
        order.reverse()
    if not plain.reply or plain.reply[:1] != watched.reply[:1]:
        sys.exit(f"{package}: pytest did not get to the end, or failed other tests under watch")
    return [float(number) for process in (plain, watched) for number in process.reply[1:]]


def slowdown(name: str, package: str, arguments: list[str], folder: str) -> float:
    rounds = []
    for phase in PHASES:
        rounds.append(seconds(package, arguments, folder, phase))
        if sum(times[0] for times in rounds) > ENOUGH_SECONDS:
            break
    tests, whole, watched_tests, watched_whole = map(statistics.mean, zip(*rounds, strict=True))
    print(
        f"{name:26} the tests {watched_tests / tests:.3f}x of {tests:.1f} s, "
        f"the whole run {watched_whole / whole:.3f}x of {whole:.1f} s, in {len(rounds)} rounds",
        flush=True,
    )
    return watched_tests / tests


def main() -> int:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if sys.argv[1:]:
        return slowdown(sys.argv[1], sys.argv[1], sys.argv[2:], ".") > LIMIT
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lib.py").write_text(LIBRARY)
        for name, suite in SUITES.items():
            Path(folder, "test_lib.py").write_text("import pytest\nfrom lib import *\n" + suite)
            ratios[name] = slowdown(name, "lib", [], folder)
    return max(ratios.values()) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
