"""The `errors`, `subgradients` and `reference` checks."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opinfo import ErrorInput, SampleInput, Subgradient


def refuses_vectors(x):
    if x.ndim == 1:
        raise ValueError("need a matrix")
    return x.sin()


def errors(*args, **options):
    return lambda make: [ErrorInput(SampleInput(make(3)), *args, **options)]


def test_a_declared_error_passes(run):
    result = run("errors", refuses_vectors, error_inputs=errors(ValueError, "a m.trix"))
    assert (result.status, result.runs) == ("passed", 2)


@pytest.mark.parametrize(
    ("op", "declared", "message"),
    [
        (torch.sin, errors(ValueError), "should raise ValueError, but nothing is raised"),
        (refuses_vectors, errors(TypeError), "should raise TypeError, but forward raises Value"),
        (refuses_vectors, errors(ValueError, "square"), "matching 'square', but forward raises"),
        (refuses_vectors, errors(ValueError, phase="backward"), "backward should raise"),
        (torch.sin, errors(phase="backward"), "nothing is raised"),
    ],
)
def test_another_outcome_fails(run, finding, op, declared, message):
    assert message in finding(run("errors", op, error_inputs=declared), "wrong-error")


def test_an_error_must_be_raised_for_subclasses_too(run, finding):
    def op(x):
        return refuses_vectors(x) if type(x) is torch.Tensor else x

    result = run("errors", op, error_inputs=errors(ValueError))
    assert finding(result, "wrong-error") and result.findings[0].wrapped == ("x",)


def test_an_error_for_another_torch_is_skipped(run):
    result = run("errors", torch.sin, error_inputs=errors(torch="<2"))
    assert result.status == "skipped" and "torch <2" in result.reason


def test_errors_need_their_variant_and_at_least_one_entry(run):
    result = run("errors", torch.sin, error_inputs=errors(variant="inplace"))
    assert result.status == "error" and "no `inplace_variant`" in result.reason
    assert run("errors", torch.sin, error_inputs=lambda make: []).status == "error"


def pins(*gradients):
    return lambda make: [Subgradient(SampleInput(make.tensor([-2, 0, 2])), *gradients)]


class Relu(torch.autograd.Function):
    """Its two modes follow different conventions at 0."""

    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach()
        return x.relu()

    @staticmethod
    def backward(ctx, g):
        return g * (ctx.x > 0)

    @staticmethod
    def jvp(ctx, t):
        return t * (ctx.x >= 0)


def test_pinned_gradients_pass(run):
    assert run("subgradients", F.relu, subgradients=pins([0, 0, 1])).status == "passed"
    assert run("subgradients", torch.max, subgradients=pins([0, 0, 1])).status == "passed"


@pytest.mark.parametrize(
    ("pinned", "message"),
    [
        ([0, 1, 1], "reverse mode gives 0 for x[1] = 0, but 1 is pinned"),
        ([0, 0, 1], "forward mode gives 1 for x[1] = 0, but 0 is pinned"),
    ],
)
def test_each_mode_is_held_to_the_pin(run, finding, pinned, message):
    result = run("subgradients", Relu.apply, subgradients=pins(pinned))
    assert finding(result, "wrong-gradient") == message and len(result.findings) == 1


def test_the_in_place_variant_is_held_to_the_pin(run, finding):
    result = run(
        "subgradients", F.relu, subgradients=pins([0, 0, 1]), inplace_variant=lambda x: x.abs_()
    )
    assert finding(result, "wrong-gradient").startswith("in the in-place variant, reverse mode")


@pytest.mark.parametrize(
    ("declared", "reason"), [(pins([0, 1]), "does not fit"), (pins(0, 0), "2 gradients for 1")]
)
def test_a_pin_that_does_not_fit_is_an_error(run, declared, reason):
    result = run("subgradients", F.relu, subgradients=declared)
    assert result.status == "error" and "`subgradients`" in result.reason
    assert reason in result.reason


def special(make):
    return SampleInput(make.tensor([1.5, -0.0, math.nan, -math.inf]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_reference_that_agrees_passes(run, dtype):
    result = run("reference", torch.tanh, special, {"dtype": dtype}, ref=np.tanh)
    assert result.status == "passed"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (lambda x: x * 1.01, "is 1.515, not 1.5, at [0]"),
        (lambda x: x + 0, "is 0.0, not -0.0, at [1]"),
        (lambda x: x.where(x == x, 1), "is 1, not nan, at [2]"),
        (lambda x: x[None], "has shape [1, 4], not [4]"),
        (lambda x: x.long(), "is an integer (torch.int64), not floating-point"),
        (lambda x: (x, x), "gives 2 values, not 1"),
    ],
)
def test_a_reference_that_differs_fails(run, finding, op, message):
    assert message in finding(run("reference", op, special, ref=lambda x: x), "reference-mismatch")


def test_the_reference_covers_every_declared_dtype(run, finding):
    def halve(x):
        return x / 2 if x.is_floating_point() else (x // 2).float()

    def check(*dtypes):
        samples = lambda make: SampleInput(make.tensor([3]))  # noqa: E731
        return run("reference", halve, samples, ref=lambda x: x / 2, dtypes=dtypes)

    assert check(torch.float32, torch.float64).status == "passed"
    result = check(torch.float32, torch.int32)
    assert finding(result, "reference-mismatch") and "i32[1]" in result.findings[0].when


def test_a_reference_that_raises_or_declines_is_no_pass(run):
    assert run("reference", torch.sin, ref=lambda x: x.sin()).status == "error"
    assert run("reference", torch.sin, ref=lambda x: NotImplemented).status == "skipped"
