"""`sharded` simulates its ranks. Two real processes on the loopback must give the same verdicts."""

import importlib.util
import json
import os
import runpy
import subprocess
import sys

import pytest
import torch

import compliance

OPS = """
import torch
import torch.nn.functional as F

def banned(x):
    y = x.clone()
    y[:, :2].fill_(-30.0)
    return y

OPS = {
    "banned": banned,
    "softmax": lambda x: x.softmax(-1),
    "mean": lambda x: x.mean(),
    "variance": lambda x: x.var(0),
    "cumsum": lambda x: x.cumsum(0),
    "gram": lambda x: x @ x.T,
    "flat": lambda x: x.view(-1),
    "regrouped": lambda x: x.view(5, 3, 2),
    "clamped": lambda x: x.sum(0).clamp_(min=0),
    "stray": lambda x: x * torch.arange(6),
    "stretched": lambda x: x / x.detach().max().item(),
    "validated": lambda x: x * (x.detach().max().item() < 100),
    "loss": lambda x: F.mse_loss(x, x.detach().sin()),
    "normalized": lambda x: F.normalize(x),
}
X = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
"""
RANK = """
import datetime, json, sys
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh

store, rank = sys.argv[1], int(sys.argv[2])
limit = datetime.timedelta(seconds=120)
dist.init_process_group("gloo", f"file://{store}", limit, world_size=2, rank=rank)
mesh = init_device_mesh("cpu", (2,))

def whole(it):
    return it.full_tensor() if isinstance(it, DTensor) else it

def answers(op, x):
    output = whole(op(x.requires_grad_()))
    cotangent = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, whole(torch.autograd.grad(output, x, cotangent)[0])

def passes(op, placement):
    try:
        actual = answers(op, distribute_tensor(X.clone(), mesh, [placement]))
    except Exception:
        return False
    return all(torch.allclose(a, b, 1e-4, 1e-5) for a, b in zip(actual, answers(op, X.clone())))

layouts = Replicate(), Shard(0), Shard(1)
print(json.dumps({name: all([passes(op, it) for it in layouts]) for name, op in OPS.items()}))
dist.destroy_process_group()
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not importlib.util.find_spec("torch.distributed._local_tensor"),
    reason="it needs Linux's loopback, and a torch that can simulate ranks",
)
def test_simulated_ranks_give_the_verdicts_of_real_ones(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    (tmp_path / "rank.py").write_text(OPS + RANK)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, tmp_path / "rank.py", tmp_path / "store"]
    ranks = [
        subprocess.Popen([*command, str(rank)], env=environment, stdout=subprocess.PIPE)
        for rank in range(2)
    ]
    try:
        first, second = (json.loads(it.communicate(timeout=600)[0]) for it in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    real = {name: first[name] and second[name] for name in first}

    names = runpy.run_path(str(tmp_path / "ops.py"))
    x = torch.Tensor.requires_grad_(names["X"])
    simulated = {
        name: compliance.check(op, (x,), checks="none", under="sharded").ok
        for name, op in names["OPS"].items()
    }
    assert simulated == real
    assert 4 <= sum(real.values()) <= len(real) - 4
