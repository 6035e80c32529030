"""How the default checks scale with the size of a model, as ratios of CPU time in one run.

    python benchmarks/models.py

It exits with status 1 if a ratio is over its bound.
"""

import gc
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from tensors import polynomial, vectors
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import compliance

WIDTH = 16


class Layer(nn.Module):
    """Nine parameters."""

    def __init__(self, is_faulty: bool) -> None:
        super().__init__()
        self.norm, self.gain = nn.LayerNorm(WIDTH), nn.Parameter(torch.full([WIDTH], 0.5))
        self.qkv, self.up, self.down = (
            nn.Linear(WIDTH * a, WIDTH * b) for a, b in ((1, 3), (1, 2), (2, 1))
        )
        self.is_faulty = is_faulty

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + (q @ k.mT / WIDTH**0.5).softmax(-1) @ v
        update = self.down(nn.functional.gelu(self.up(x)))
        if self.is_faulty:
            return x + (update * 1).mul_(self.gain)
        return x + update * self.gain


def model(layers: int, faulty: int | None = None) -> nn.Module:
    return nn.Sequential(*(Layer(index == faulty) for index in range(layers)))


def seconds(action: Callable[[], Any], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(action: Callable[[], Any]) -> int:
    """Of tensors."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        action()
    events = (it for it in run.profiler.kineto_results.events() if it.name() == "[memory]")
    held = peak = 0
    for event in sorted(events, key=lambda it: it.start_ns()):
        peak = max(peak, held := held + event.nbytes())
    return peak


def main() -> int:
    torch.set_num_threads(1)
    x = torch.randn(2, 8, WIDTH, requires_grad=True)
    shallow, deep, planted = model(2), model(24), model(24, faulty=16)

    def step(net: nn.Module) -> None:
        torch.autograd.grad(net(x).sum(), [x, *net.parameters()])

    def checked(op: Any, args: Any = (x,), **options: Any) -> float:
        assert compliance.check(op, args, **options).ok or op is planted
        return seconds(lambda: compliance.check(op, args, **options))

    (blamed,) = {it.wrapped for it in compliance.check(planted, (x,), checks="forward").findings}
    assert blamed == ("16.gain",), blamed
    clean, batched = checked(deep), {"checks": "none", "under": "vmap"}
    ratios = {
        "24 layers, over 2": (clean / checked(shallow), 18),
        "24 layers, over a plain step": (clean / seconds(lambda: step(deep), 20), 600),
        "with a fault, over without": (checked(planted) / clean, 3),
        "640 tensors, over 64": (
            checked(polynomial, vectors(640)) / checked(polynomial, vectors(64)),
            15,
        ),
        "24 layers, over 2, under vmap": (
            checked(deep, **batched) / checked(shallow, **batched),
            18,
        ),
    }
    for name, (ratio, bound) in ratios.items():
        print(f"{name}: {ratio:.1f} (at most {bound})")
    print(f"24 layers take {clean:.2f} s")
    for net in (shallow, model(8), deep):
        ratio = peak_bytes(lambda n=net: compliance.check(n, (x,))) / peak_bytes(
            lambda n=net: step(n)
        )
        print(f"peak tensor memory at {len(net)} layers, over a plain step: {ratio:.1f}")
    return any(ratio > bound for ratio, bound in ratios.values())


if __name__ == "__main__":
    sys.exit(main())
