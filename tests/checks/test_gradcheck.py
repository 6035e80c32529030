import math
import time

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable

from opinfo import SampleInput


def custom(forward, backward, jvp=None, decorate=lambda method: method):
    """A Function of one tensor. Its formulas take the seed, the input and the output."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = forward(x)
            ctx.save_for_backward(x, y)
            ctx.save_for_forward(x, y)
            return y

        @staticmethod
        @decorate
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors)

    if jvp:
        Custom.jvp = staticmethod(lambda ctx, t: jvp(t, *ctx.saved_tensors))
    return Custom.apply


def at(*values, **options):
    return lambda make: SampleInput(*(make.tensor(v, **options) for v in values))


def cosine(g, x, y):
    return g * x.cos()


def memory_order(tensor):
    """What a kernel that ignores strides would read."""
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


AROUND_ZERO = at([-1.5, 0.0, 2.0])
MATRIX = [[0.5, -1.0, 2.0], [1.5, 3.0, -0.25]]
COMPLEX = at([1 + 2j, -0.5j], dtype=torch.complex64)
WEIGHT = torch.tensor(MATRIX)

RIGHT = {
    "relu at its kink": (F.relu, AROUND_ZERO),
    "relu beside its kink": (F.relu, at([1e-9, -3e-7, 5e-7])),
    "zero at a kink": (
        custom(F.leaky_relu, lambda g, x, y: g * ((x > 0) + 0.01 * (x < 0).double())),
        AROUND_ZERO,
    ),
    "a jump": (lambda x: x.sign() + x % 1, AROUND_ZERO),
    "an infinite slope": (torch.sqrt, at([0.0, 4.0])),
    "x log x": (lambda x: torch.xlogy(x, x), at([0.0, 4.0])),
    "a NaN output": (torch.log, at([-1.0, 4.0])),
    "masked logits": (lambda x: x.softmax(0), at([-math.inf, 1.0, 2.0])),
    "ties": (lambda x: (x.median(), x.max(), x.sort()[0]), at([1.0, 1.0, 1.0])),
    "a norm at zero": (torch.linalg.vector_norm, at([0.0, 0.0])),
    "the edge of the domain": (F.binary_cross_entropy, at([0.3, 0.6], [0.0, 1.0])),
    "signed zeros": (torch.copysign, at([1.0, 0.0, -2.0], [-0.0, 0.0, 0.0])),
    "large values": (lambda x: x.exp() + x**3, at([30.0, -1e4])),
    "small values": (torch.log, at([1e-4, 1e-7, 1.0])),
    "float32 inside": (lambda x: x.float().softmax(1).to(x.dtype) * x, at(MATRIX)),
    "a float32 constant": (lambda x: (x @ WEIGHT.T).tanh(), at(MATRIX)),
    "dropout": (lambda x: F.dropout(x, 0.5) * x, at(MATRIX)),
    "a write to the input": (lambda x: x.mul_(2).sin(), at(MATRIX)),
    "a constant output": (lambda x: (x.sin(), x.detach() * 2, x.argmax(), "text"), at(MATRIX)),
    "complex": (lambda x: (x.conj() * x.exp(), x.abs()), COMPLEX),
    "a module": (torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)), at(MATRIX)),
    "many kinks": (F.relu, lambda make: SampleInput(make.tensor(make(20, 20).round()))),
}

WRONG = {
    "a wrong factor": (custom(torch.sin, lambda g, x, y: 1.01 * g * x.cos()), AROUND_ZERO),
    "only at zero": (custom(torch.sin, lambda g, x, y: g * x.cos() * (x != 0)), AROUND_ZERO),
    "NaN at a kink": (custom(torch.abs, lambda g, x, y: g * x / y), AROUND_ZERO),
    "NaN at a jump": (custom(torch.sign, lambda g, x, y: g * 0 / x), AROUND_ZERO),
    "NaN in a norm": (lambda x: x.square().sum().sqrt(), at([0.0, 0.0])),
    "NaN behind where": (lambda x: torch.where(x > 0, x.sqrt(), x), at([-1.0, 4.0])),
    "no subgradient": (
        custom(torch.abs, lambda g, x, y: g * (x.sign() + 5 * (x == 0))),
        AROUND_ZERO,
    ),
    "beside a kink": (custom(lambda x: x.abs().sum(), lambda g, x, y: g * (x > 0)), AROUND_ZERO),
    "beside an infinite slope": (
        custom(torch.sqrt, lambda g, x, y: g / (y + 1e-30)),
        at([0.0, 4.0]),
    ),
    "a cut graph": (lambda x: x.detach() * 2, AROUND_ZERO),
    "not linear in the cotangent": (
        custom(torch.sin, lambda g, x, y: g.abs() * x.cos()),
        at(MATRIX),
    ),
    "the cotangent's strides": (
        custom(torch.sin, lambda g, x, y: memory_order(g) * x.cos()),
        at(MATRIX),
    ),
    "a view of the cotangent": (
        custom(torch.sin, lambda g, x, y: g.view(-1).view(2, 3) * x.cos()),
        at(MATRIX),
    ),
    "the input's strides": (
        custom(torch.sin, lambda g, x, y: g * memory_order(x).cos()),
        at(MATRIX, layout="transposed"),
    ),
    "a missing conjugate": (custom(torch.sin, cosine), COMPLEX),
    "only the jvp": (custom(torch.sin, cosine, lambda t, x, y: t * y), AROUND_ZERO),
    "a jvp that is not linear": (
        custom(torch.sin, cosine, lambda t, x, y: t * t * x.cos()),
        at(MATRIX),
    ),
    "float32 inside": (
        custom(lambda x: x.float().sin().to(x.dtype), lambda g, x, y: 1.2 * g * x.cos()),
        at(MATRIX),
    ),
    "dropout drawn again": (custom(F.dropout, lambda g, x, y: F.dropout(g)), at(MATRIX * 4)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_gradients_pass(run, name):
    result = run("gradcheck", *RIGHT[name])
    assert result.status == "passed", result


@pytest.mark.parametrize("name", WRONG)
def test_wrong_gradients_fail(run, finding, name):
    assert finding(run("gradcheck", *WRONG[name]), "wrong-gradient")


def test_the_finding_names_the_mode_the_element_and_both_values(run, finding):
    square = custom(torch.square, lambda g, x, y: g * x.clamp(max=2) * 2)
    result = run("gradcheck", square, at(MATRIX))
    assert finding(result, "wrong-gradient") == (
        "in reverse mode, d output[1, 1] / d x[1, 1] is 4, but finite differences give 6"
    )
    assert result.findings[0].notes == ("at x[1, 1] = 3",)
    assert result.findings[0].function.endswith("Custom.backward")
    assert "no jvp" in result.reason


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_one_wrong_element_in_thousands_is_found(run, finding, mode):
    def spoiled(g, x, y):
        return g * x.cos() + g * (torch.arange(5000) == 3777)

    op = custom(torch.sin, *([spoiled] if mode == "reverse" else [cosine, spoiled]))
    result = run("gradcheck", op, lambda make: SampleInput(make(5000)))
    assert f"in {mode} mode, d output[3777] / d x[3777]" in finding(result, "wrong-gradient")


def test_a_gradient_that_is_lost_when_another_input_is_frozen(run, finding):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            return (g * b, g * a) if ctx.needs_input_grad[0] else (None, None)

    result = run("gradcheck", Product.apply, at([1.0, 2.0], [3.0, 4.0]))
    assert "d b[1] is 0" in finding(result, "wrong-gradient")
    assert result.findings[0].when.startswith("only `b` requires grad")


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (torch.argmax, "no output is a floating-point tensor"),
        (lambda x: x * (time.perf_counter_ns() % 1_000_003), "differs from run to run"),
        (lambda x: x * math.nan, "say nothing"),
        (lambda x: x.half(), "too coarse"),
    ],
)
def test_what_cannot_be_measured_is_skipped_with_a_reason(run, op, reason):
    result = run("gradcheck", op)
    assert result.status == "skipped" and reason in result.reason


def test_a_sparse_input_is_held_constant_and_the_result_says_so(run):
    def samples(make):
        return SampleInput(torch.eye(2).to_sparse().requires_grad_(), make(2, 2))

    result = run("gradcheck", torch.sparse.mm, samples)
    assert result.status == "passed" and "held constant" in result.reason


def test_a_backward_that_always_raises_is_an_error(run):
    result = run("gradcheck", custom(torch.sin, lambda g, x, y: 1 / 0))
    assert result.status == "error" and "ZeroDivisionError" in result.reason


@pytest.mark.parametrize(
    "name",
    ["relu at its kink", "a jump", "ties", "dropout", "complex", "a module", "float32 inside"],
)
def test_right_second_derivatives_pass(run, name):
    result = run("gradgradcheck", *RIGHT[name])
    assert result.status == "passed", result


@pytest.mark.parametrize(
    "backward",
    [
        lambda g, x, y: g * x.cos().detach(),
        lambda g, x, y: g.detach() * x.cos(),
        lambda g, x, y: (g * x.cos()).detach(),
        lambda g, x, y: g * torch.where(x == 0, 1, x * x.cos() / x),
    ],
)
def test_a_right_gradient_with_a_wrong_second_derivative(run, finding, backward):
    op = custom(torch.sin, backward)
    assert run("gradcheck", op, AROUND_ZERO).status == "passed"
    assert "d x.grad" in finding(run("gradgradcheck", op, AROUND_ZERO), "wrong-gradient")


def test_once_differentiable_is_a_skip(run):
    op = custom(torch.sin, cosine, decorate=once_differentiable)
    result = run("gradgradcheck", lambda x: op(x) * x)
    assert result.status == "skipped" and "once_differentiable" in result.reason


def test_a_custom_op_without_a_jvp_is_checked_in_reverse_mode_only(run):
    @torch.library.custom_op("gradcheck_test::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_autograd(lambda ctx, g: g * 2)
    for check in ("gradcheck", "gradgradcheck"):
        result = run(check, double)
        assert result.status == "passed" and "no jvp" in result.reason
