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
def test_faults_on_the_backward_thread_are_found_at_their_line(fault, rule, doubling):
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


def test_tf32_is_off_during_a_check_and_back_afterwards(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)

    def product(a, b):  # only one side would use tensor cores
        return a @ b if type(a) is torch.Tensor else (a.unsqueeze(-1) * b).sum(-2)

    a, b = torch.randn(2, 256, 256, device="cuda").unbind()
    compliance.assert_compliant(product, (a, b), checks=["forward"])
    assert torch.backends.cuda.matmul.allow_tf32


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second CUDA device")
def test_the_device_under_test_is_the_current_one():
    x = torch.rand(3, device="cuda:1", requires_grad=True)
    compliance.assert_compliant(lambda x: x * torch.ones(3, device="cuda"), (x,))
    assert torch.cuda.current_device() == 0


def test_a_device_side_assert_costs_only_its_own_op(tmp_path):
    (tmp_path / "ops.py").write_text(
        "from opinfo import OpInfo, SampleInput\n"
        "samples = lambda make: [SampleInput(make(3))]\n"
        "OPS = [OpInfo('a', lambda x: x[(x.detach() * 0 + 9).long()], samples),\n"
        "       OpInfo('b', lambda x: x * 2, samples)]\n"
    )
    arguments = ["ops.py", "--device", "cuda", "-j", "1", "--json", "report.json"]
    subprocess.run([sys.executable, "-m", "compliance", "check", *arguments], cwd=tmp_path)
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert {(r["op"], r["status"]) for r in results} == {("a", "error"), ("b", "passed")}


def test_an_rnn_is_checked_without_cudnn_and_keeps_its_weights():
    rnn = torch.nn.LSTM(3, 4).cuda()
    addresses = [weight.data_ptr() for weight in rnn.parameters()]
    x = torch.rand(5, 2, 3, device="cuda", requires_grad=True)
    (result,) = compliance.check(rnn, (x,), checks=["backward"]).results
    assert result.status in ("passed", "failed") and "cuDNN was turned off" in result.reason
    assert "data-access" not in [finding.rule for finding in result.findings]
    assert [weight.data_ptr() for weight in rnn.parameters()] == addresses
    assert torch.backends.cudnn.enabled


def test_the_kernel_of_sync_batch_norm_is_known_to_write_its_statistics():
    def gather(x, running_mean, running_var):
        mean, invstd = (moment[None] for moment in torch.batch_norm_stats(x, 1e-5))
        statistics, counts = (running_mean, running_var), x.new_full((1,), len(x))
        return torch.batch_norm_gather_stats_with_counts(
            x, mean, invstd, *statistics, 0.1, 1e-5, counts
        )

    args = [torch.rand(shape, device="cuda") for shape in [(4, 3), 3, 3]]
    report = compliance.check(gather, args, checks=["forward"])
    assert {finding.rule for finding in report.findings} == {"mixed-inplace"}
