"""On CUDA, backward runs on another thread, and workers cannot be forked."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import compliance
from compliance.calls.snapshot import Before
from compliance.calls.walk import Walk

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
EXAMPLES = Path(__file__).parents[2] / "examples"


def doubling(fault):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, g):
            fault(g)
            return g * 2

    return Double.apply


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        (lambda g: torch.ones(3, device="cuda").mul_(g), "mixed-inplace"),
        (lambda g: g.sum().item(), "item"),
        (lambda g: g.__cuda_array_interface__, "data-access"),
        (lambda g: torch.empty(0, device="cuda").resize_(3), "resize"),
        (lambda g: setattr(torch.ones(3, device="cuda"), "data", g), "metadata"),
    ],
)
def test_faults_on_the_backward_thread_are_found_at_their_line(fault, rule):
    x = torch.rand(3, device="cuda", requires_grad=True)
    report = compliance.check(doubling(fault), (x,), checks=["backward"])
    assert report.results[0].device == "cuda"
    assert [(f.rule, f.line) for f in report.findings] == [(rule, fault.__code__.co_firstlineno)]


def test_random_ops_pass_and_leave_the_generator_alone():
    x = torch.rand(50, device="cuda", requires_grad=True)
    before = torch.cuda.get_rng_state()
    report = compliance.check(lambda x: torch.nn.functional.dropout(x) * torch.rand_like(x), (x,))
    assert [(r.status, r.reason) for r in report.results] == [("passed", None)] * 3
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_the_command_runs_on_cuda_in_workers(tmp_path):
    report = tmp_path / "report.json"
    arguments = [EXAMPLES / "bce_with_logits.py", "--device", "cuda", "-j", "2", "--json", report]
    assert subprocess.run([sys.executable, "-m", "compliance", "check", *arguments]).returncode == 1
    results = json.loads(report.read_text())["results"]
    failed = [(r["op"], r["check"], r["device"]) for r in results if r["status"] == "failed"]
    assert failed == [("bce", "backward", "cuda")]
    assert {r["status"] for r in results} == {"passed", "failed", "skipped"}


def test_a_watched_call_is_kept_off_the_device_and_arrives_on_it():
    whole = torch.arange(6.0, device="cuda")
    tail, before = whole[2:], torch.cuda.memory_allocated()
    call = Before(Walk([whole, tail, torch.add]), []).snapshot
    assert torch.cuda.memory_allocated() == before
    whole_copy, tail_copy = call.restore()[1]
    tail_copy.zero_()
    assert whole_copy.is_cuda and whole_copy.tolist() == [0, 1, 0, 0, 0, 0]
