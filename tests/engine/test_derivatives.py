"""backward, forward_ad and double_backward: their branches, phases and skips."""

import dataclasses
import functools

import pytest
import torch

import compliance
from opinfo import OpInfo, SampleInput

DERIVATIVES = ["backward", "forward_ad", "double_backward"]


def product(backward=None, jvp=None):
    """`a * b` and `a + b`, with the given formulas."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(a, b)
            ctx.save_for_forward(a, b)
            return a * b, a + b

    if backward:
        Product.backward = staticmethod(lambda ctx, g, h: backward(ctx, *ctx.saved_tensors, g, h))
    if jvp:
        Product.jvp = staticmethod(lambda ctx, ta, tb: jvp(*ctx.saved_tensors, ta, tb))
    return lambda a, b: Product.apply(a, b)


def right_backward(ctx, a, b, g, h):
    g, h = (torch.zeros(3) if t is None else t for t in (g, h))
    return g * b + h, g * a + h


def right_jvp(a, b, ta, tb):
    ta, tb = (torch.zeros(3) if t is None else t for t in (ta, tb))
    return ta * b + tb * a, ta + tb


def backward_with(fault):
    def backward(ctx, a, b, g, h):
        fault(ctx, a, b, g, h)
        return right_backward(ctx, a, b, g, h)

    return product(backward)


def jvp_with(fault):
    def jvp(a, b, ta, tb):
        fault(a, b, ta, tb)
        return right_jvp(a, b, ta, tb)

    return product(jvp=jvp)


def spill(tensor):
    torch.zeros(3).add_(tensor)


@pytest.mark.parametrize("check", DERIVATIVES)
def test_right_formulas_pass(check, verdict):
    result, _ = verdict(product(right_backward, right_jvp), check=check)
    assert (result.status, result.reason) == ("passed", None)


@pytest.mark.parametrize(
    ("fault", "error", "when"),
    [
        (lambda ctx, a, b, g, h: a.clone().mul_(b), ("mixed-inplace", "b"), "`b` is a subclass"),
        (lambda ctx, a, b, g, h: h is None or spill(h), ("mixed-inplace", "grad_output[1]"), ""),
        (
            lambda ctx, a, b, g, h: h is None and spill(g),
            ("mixed-inplace", "grad_output[0]"),
            "a gradient comes only from output 0",
        ),
        (
            lambda ctx, a, b, g, h: ctx.needs_input_grad[1] or spill(b),
            ("mixed-inplace", "b"),
            "only `a` requires grad",
        ),
        (lambda ctx, a, b, g, h: a.tolist(), ("data-access", "a"), ""),
        (lambda ctx, a, b, g, h: torch.empty(0).resize_(2), ("resize",), "is plain"),
        (lambda ctx, a, b, g, h: setattr(torch.ones(1), "data", a), ("metadata", "a"), ""),
    ],
)
def test_backward_faults(fault, error, when, verdict):
    result, errors = verdict(backward_with(fault), check="backward")
    assert errors == [error]
    assert when in result.findings[0].when


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda a, b, ta, tb: tb is None or spill(tb), ("mixed-inplace", "b.tangent")),
        (lambda a, b, ta, tb: tb is None and spill(ta), ("mixed-inplace", "a.tangent")),
        (lambda a, b, ta, tb: b.sum().item(), ("item", "b")),
        (lambda a, b, ta, tb: torch.empty(0).resize_(2), ("resize",)),
    ],
)
def test_jvp_faults(fault, error, verdict):
    assert verdict(jvp_with(fault), check="forward_ad")[1] == [error]


def test_a_backward_that_gives_no_gradient_is_still_checked(verdict):
    function = product(lambda ctx, a, b, g, h: (spill(a), None))
    assert verdict(function, check="backward")[1] == [("mixed-inplace", "a")]


def test_a_side_branch_is_checked_on_every_sample():
    def function(a, b):
        return a.clone().mul_(b) if len(a) > 9 and not b.requires_grad else a * b

    op = OpInfo("late", function, lambda make: [SampleInput(make(n), make(n)) for n in (2, 3, 10)])
    (finding,) = compliance.run([op], checks=["forward"]).findings
    assert (finding.rule, finding.sample) == ("mixed-inplace", 3)


def test_cotangents_are_not_ones(verdict):
    def ignores_a_subclass_cotangent(ctx, a, b, g, h):
        g = g if g is None or type(g) is torch.Tensor else torch.ones(3)
        return right_backward(ctx, a, b, g, h)

    result, errors = verdict(product(ignores_a_subclass_cotangent), check="backward")
    assert errors == [("mismatch", "grad_output[0]")]
    assert "the gradient of `a`" in result.findings[0].message


def test_a_fault_under_create_graph_belongs_to_double_backward(verdict):
    function = backward_with(lambda ctx, a, b, g, h: torch.is_grad_enabled() and spill(a))
    assert verdict(function, check="backward")[1] == []
    assert verdict(function, check="double_backward")[1] == [("mixed-inplace", "a")]


def test_a_backward_fault_is_not_repeated_under_double_backward(verdict):
    function = backward_with(lambda ctx, a, b, g, h: spill(a))
    assert verdict(function, check="double_backward")[0].status == "passed"


@pytest.mark.parametrize("check", DERIVATIVES)
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + 1).mul_(b),
        lambda a, b: a * a * b.sum().item(),
        lambda a, b: a * b * (2 if type(a) is torch.Tensor else 3),
    ],
)
def test_a_forward_fault_is_not_repeated(function, check, verdict):
    assert verdict(function)[0].status == "failed"
    assert verdict(function, check=check)[0].findings == ()


def test_a_forward_that_raises_is_mentioned_under_backward(verdict):
    result, _ = verdict(lambda a: a[5 * (type(a) is not torch.Tensor)], check="backward")
    assert result.status == "passed"
    assert "fail in the forward pass" in result.reason


def test_an_in_place_operator_writes_its_tangent_in_place(verdict):
    def function(a):
        return a.clone().sin_()

    with pytest.raises(RuntimeError, match="inplace arithmetic"):
        torch.vmap(lambda a: torch.func.jvp(function, (a,), (torch.ones(3),)))(torch.ones(2, 3))
    assert verdict(function, check="forward_ad")[1] == [("mixed-inplace", "a")]


def test_results_do_not_depend_on_the_selection():
    function = backward_with(lambda ctx, a, b, g, h: spill(a))
    args = [torch.rand(3, requires_grad=True) for _ in range(2)]
    together = compliance.check(function, args).results
    alone = [compliance.check(function, args, checks=[r.check]).results[0] for r in together]
    # Only an op's first result says which lines were reached.
    without_lines = functools.partial(dataclasses.replace, not_reached=(), branches=(), lines=())
    assert list(map(without_lines, together)) == list(map(without_lines, alone))


def test_a_backward_that_works_only_once_is_no_fault(verdict):
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.slope = 2 * a
            return a * a

        @staticmethod
        def backward(ctx, g):
            return vars(ctx).pop("slope") * g

    result, _ = verdict(lambda a: Once.apply(a), check="backward")
    assert (result.status, result.reason) == ("passed", None)


@pytest.mark.parametrize("check", DERIVATIVES)
@pytest.mark.parametrize(
    "tensor",
    [
        torch.rand(1).expand(3),
        torch.rand(9)[2::3],
        torch.rand(3, 2).t(),
        torch.rand(0, 3),
        torch.rand(()),
        torch.rand(3, dtype=torch.complex64).conj(),
        torch.rand(3, dtype=torch.complex64).conj().imag,
    ],
)
def test_odd_layouts_pass(tensor, check, verdict):
    result, _ = verdict(lambda a: a.sin() * a, tensor.detach().requires_grad_(), check=check)
    assert (result.status, result.reason) == ("passed", None)


@pytest.mark.parametrize(
    ("function", "check", "reason"),
    [
        (product(right_backward), "forward_ad", "the op has no jvp"),
        (product(jvp=right_jvp), "backward", "the op has no backward"),
        (lambda a: a.argmax(), "backward", "no output requires grad"),
        (lambda a: a.argmax(), "forward_ad", "no output has a tangent"),
    ],
)
def test_skips_say_why(function, check, reason, verdict):
    result, _ = verdict(function, check=check)
    assert result.status == "skipped"
    assert reason in result.reason


def test_a_backward_that_fails_on_plain_tensors_is_a_finding(verdict):
    result, _ = verdict(backward_with(lambda ctx, a, b, g, h: a[9]), check="backward")
    (finding,) = result.findings
    assert (result.status, finding.rule) == ("failed", "broken-backward")
    assert finding.message.startswith("on plain tensors, backward raises IndexError")
    assert "a[9]" in finding.source


@pytest.mark.parametrize("check", ["backward", "forward_ad"])
def test_overflow_of_the_plain_formula_in_float16_is_no_mismatch(verdict, check):
    x = torch.tensor([300.0, 300.0, 0.9], dtype=torch.float16, requires_grad=True)
    result, errors = verdict(torch.prod, x, check=check)
    assert (result.status, errors) == ("passed", [])
    assert "not compared where it overflows float16" in result.reason


@pytest.mark.parametrize(
    ("dtype", "plain", "wrapped"),
    [
        (torch.float16, [torch.inf, 1], [1, 2]),
        (torch.float16, [1, 1], [torch.inf, 1]),
        (torch.float32, [torch.inf, 1], [1, 1]),
    ],
)
def test_overflow_excuses_nothing_else(verdict, dtype, plain, wrapped):
    def op(x):
        return x * torch.tensor(plain if type(x) is torch.Tensor else wrapped, dtype=dtype)

    assert verdict(op, torch.ones(2, dtype=dtype))[1] == [("mismatch", "x")]


def test_a_wrapper_around_a_zero_tensor_reaches_elementwise_kernels_as_zeros(verdict):
    """`dot` with a missing tangent gives a tensor of zeros that has no memory."""
    result, errors = verdict(lambda a, b, c: torch.dot(a, b) * c, check="forward_ad")
    assert (result.status, errors) == ("passed", [])
