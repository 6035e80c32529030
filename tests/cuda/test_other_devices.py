"""What accelerators need, as far as it can be tested without one."""

import os
import types

import pytest
import torch

import compliance
from compliance.engine.isolation import isolated, reseed
from compliance.options import Options
from compliance.running.pool import Workers
from compliance.running.worker import Task


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_the_generator_is_seeded_and_put_back(kind, monkeypatch):
    state = ["the caller's"]
    backend = types.SimpleNamespace(
        manual_seed=lambda seed: state.__setitem__(0, seed),
        get_rng_state=lambda device: state[0],
        set_rng_state=lambda value, device: state.__setitem__(0, value),
    )
    monkeypatch.setattr(torch, kind, backend)
    with isolated(torch.device(kind)):
        reseed(7, torch.device(kind))
        assert state == [7]
    assert state == ["the caller's"]


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_random_ops_pass(kind):
    if not getattr(torch, kind).is_available():
        pytest.skip(f"there is no {kind} device")
    x = torch.rand(50, device=kind, requires_grad=True)
    report = compliance.check(lambda x: x * torch.rand_like(x), (x,))
    assert [(r.status, r.reason) for r in report.results] == [("passed", None)] * 3


def test_few_workers_share_an_accelerator_unless_more_are_asked_for(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    on = {d: [Task("op", ("forward",), Options(device=d), None)] for d in ("cpu", "cuda")}
    assert Workers(dict, 0).count_for(on["cpu"]) > 60
    assert Workers(dict, 0).count_for(on["cuda"]) == 4
    assert Workers(dict, 0, jobs=8).count_for(on["cuda"]) == 8
