"""Nothing passes because it was not looked at, and a correct op is no error."""

import itertools
import subprocess
import sys
import types

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import compliance
from compliance.engine import sample_set
from opinfo import ErrorInput, OpInfo, SampleInput


def vector(grad=True):
    return torch.rand(3).add(0.5).requires_grad_(grad)


def is_plain(tensor):
    return type(tensor) is torch.Tensor


def statuses(report):
    return [result.status for result in report.results]


@pytest.mark.parametrize(
    ("op", "status"),
    [
        (lambda x, out: (out + 1).mul_(x), "failed"),
        (lambda x, out: torch.mul(x, 2, out=out), "passed"),
        (lambda x, out: out.copy_(out + 0 * x), "passed"),
    ],
)
def test_out_is_an_output_only_if_it_is_written(op, status):
    (result,) = compliance.check(
        op, (vector(False),), {"out": vector(False)}, checks=["forward"]
    ).results
    assert result.status == status
    assert ("writes `out`" in (result.reason or "")) == (status == "passed")


def test_a_positional_out_can_be_declared(verdict):
    assert verdict(lambda x, out: out.add_(x))[1] == [("mixed-inplace", "x")]
    assert verdict(lambda x, out: out.add_(x), mutates=["out"])[0].status == "passed"


@pytest.mark.parametrize(
    "lazily",
    [
        lambda f: (f() for _ in range(2)),
        lambda f: map(lambda _: f(), [0]),  # noqa: C417
        lambda f: (1, {"inner": (f() for _ in range(2))}),
    ],
)
def test_a_generators_body_runs(lazily, verdict):
    assert verdict(lambda x, y: lazily(lambda: (x + 1).mul_(y)))[1] == [("mixed-inplace", "y")]
    report = compliance.check(lambda x, y: lazily(lambda: x * y), (vector(), vector()))
    assert statuses(report) == ["passed"] * 3


@pytest.mark.filterwarnings("ignore:coroutine")
def test_what_never_ends_or_never_starts_is_an_error(verdict):
    async def later(x):
        return x

    assert "more than 10,000 items" in verdict(lambda x: itertools.repeat(x))[0].reason
    assert "its body never runs" in verdict(later)[0].reason


@pytest.mark.parametrize("kind", [dict, types.SimpleNamespace])
def test_results_are_compared_by_key(kind, verdict):
    def reordered(x):
        return kind(a=x.sin(), b=x.cos()) if is_plain(x) else kind(b=x.cos(), a=x.sin())

    def swapped(x):
        return kind(a=x.sin(), b=x.cos()) if is_plain(x) else kind(b=x.sin(), a=x.cos())

    assert statuses(compliance.check(reordered, (vector(),))) == ["passed"] * 3
    (finding,) = verdict(swapped)[0].findings
    assert ("output['a'] is" if kind is dict else "output.a is") in finding.message
    (finding,) = verdict(lambda x: kind(a=x) if is_plain(x) else kind(b=x))[0].findings
    assert finding.rule == "mismatch" and "b" in finding.message.split("gives")[1]


@pytest.mark.parametrize(
    ("ref", "status"),
    [
        (lambda x: {"a": x * 3, "b": x * 2}, "passed"),
        (lambda x: (x * 2, x * 3), "passed"),
        (lambda x: {"a": x * 2, "b": x * 3}, "failed"),
        (lambda x: {"a": x * 3, "c": x * 2}, "failed"),
    ],
)
def test_a_reference_is_compared_by_key(ref, status):
    op = OpInfo("op", lambda x: {"b": x * 2, "a": x * 3}, lambda m: [SampleInput(m(3))], ref=ref)
    assert statuses(compliance.run([op], checks=["reference"])) == [status]


def product(backward):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return x * y

        @staticmethod
        def backward(ctx, g):
            x, y = ctx.saved_tensors
            return backward(y.clone(), g), g * x

    return Product.apply


@pytest.mark.parametrize(
    ("write", "rules"), [(torch.Tensor.mul_, ["mixed-inplace"]), (torch.mul, [])]
)
def test_backward_goes_through_a_reentrant_checkpoint(write, rules):
    captured, args = vector(), (vector(), vector())
    args[0].grad = torch.ones(3)

    def op(x, y):
        return (
            checkpoint(lambda a, b: product(write)(a, b) * captured, x, y, use_reentrant=True) + x
        )

    report = compliance.check(op, args, checks=["backward", "gradcheck", "mutation"])
    assert statuses(report) == ["failed" if rules else "passed", "passed", "passed"]
    assert [finding.rule for finding in report.findings] == rules
    assert captured.grad is None and args[0].grad.tolist() == [1, 1, 1]


CONTROL_FLOW = {
    "operands": lambda x, w: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * w,
    "closure": lambda x, w: torch.cond(x.sum() > 0, lambda a: a * w, lambda a: a + w, (x,)),
    "dict": lambda x, w: torch.cond(
        x.sum() < 0, lambda a: {"k": a * w}, lambda a: {"k": a + w}, (x,)
    ),
    "loop": lambda x, w: torch.while_loop(lambda a: a.sum() < 40, lambda a: (a * (w + 1),), (x,)),
}


@pytest.mark.parametrize("op", CONTROL_FLOW.values(), ids=CONTROL_FLOW)
def test_control_flow_passes(op):
    report = compliance.check(op, (vector(), vector()))
    assert [(r.status, r.reason, r.findings) for r in report.results] == [("passed", None, ())] * 3


def test_control_flow_passes_as_the_first_thing_in_a_process():
    op = "lambda x: torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (x,))"
    check = f"compliance.assert_compliant({op}, (torch.rand(3, requires_grad=True),))"
    subprocess.run([sys.executable, "-c", f"import compliance, torch; {check}"], check=True)


def test_a_fault_in_a_branch_of_cond_is_found(verdict):
    def op(x, w):
        return torch.cond(x.sum() > 0, lambda a: (a + 1).mul_(w), lambda a: a + w, (x,))

    assert verdict(op)[1] == [("mixed-inplace", "w")]


def test_the_errors_check_leaves_a_subclass_as_it_is():
    def op(x, pair):
        raise ValueError(f"refused {pair.a.shape}")

    def errors(make):
        pair = TwoTensor(torch.ones(3), torch.ones(3))
        yield ErrorInput(SampleInput(make(3), pair), ValueError, "refused")

    assert compliance.run([OpInfo("op", op, list, error_inputs=errors)], checks=["errors"]).ok


def raising(error):
    def fail():
        raise error

    return fail


def replaced():
    try:
        raise MemoryError
    except MemoryError as error:
        raise NotImplementedError("no room") from error


@pytest.mark.parametrize(
    "exhaust",
    [
        raising(torch.OutOfMemoryError("CUDA")),
        replaced,
        lambda: torch.empty(1 << 60, dtype=torch.uint8),
    ],
)
@pytest.mark.parametrize(
    ("check", "when"),
    [
        ("forward", lambda x, y: not torch.is_grad_enabled()),
        ("forward", lambda x, y: not is_plain(y)),
        ("backward", lambda x, y: not y.requires_grad),
        ("forward_ad", lambda x, y: not is_plain(x)),
        ("gradcheck", lambda x, y: x.dtype is torch.float64),
        ("mutation", lambda x, y: not torch.is_grad_enabled()),
    ],
)
def test_out_of_memory_is_no_verdict(check, when, exhaust):
    def op(x, y):
        return exhaust() if when(x, y) else x * y

    (result,) = compliance.check(op, (vector(), vector()), checks=[check]).results
    assert result.status == "error" and result.reason.startswith("no verdict")


def test_out_of_memory_just_once_in_backward_is_no_verdict():
    failures = [torch.OutOfMemoryError("once")]

    def backward(y, g):
        if failures and not is_plain(g):
            raise failures.pop()
        return y * g

    assert statuses(
        compliance.check(product(backward), (vector(), vector()), checks=["backward"])
    ) == ["error"]


@pytest.mark.parametrize("sample", [None, 1])
@pytest.mark.parametrize(
    ("limit", "value", "words"), [("MOST_SAMPLES", 50, "50 samples"), ("MOST_BYTES", 500, "1 GiB")]
)
def test_an_endless_generator_is_refused_once(monkeypatch, limit, value, words, sample):
    monkeypatch.setattr(sample_set, limit, value)
    made = itertools.count()

    def endless(make):
        while next(made) < 1000:
            yield SampleInput(make(3))

    report = compliance.run([OpInfo("op", torch.neg, endless)], sample=sample)
    assert statuses(report) == ["error"] * 3 and words in report.results[0].reason
    assert next(made) < 60


def test_many_samples_within_the_limits_are_checked():
    op = OpInfo("op", torch.neg, lambda make: (SampleInput(make(3)) for _ in range(100)))
    assert compliance.run([op], checks=["forward"]).results[0].samples == 100
