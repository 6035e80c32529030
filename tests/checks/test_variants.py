import re

import pytest
import torch
import torch.nn.functional as F

from opinfo import ErrorInput, SampleInput


def strided(make):
    return SampleInput(make(2, 3, noncontiguous=True))


def doubling(backward=lambda g: g * 2, jvp=lambda t: t.mul_(2)):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

    Double.backward = staticmethod(lambda ctx, g: backward(g))
    if jvp:
        Double.jvp = staticmethod(lambda ctx, t: jvp(t))
    return Double.apply


def double(x):
    return x * 2


def writes_a_copy(x):
    x.contiguous().mul_(2)
    return x


def test_variants_that_agree_pass(run):
    result = run(
        "variants",
        torch.add,
        lambda make: [
            SampleInput(make(2, 3, noncontiguous=True), make(3), alpha=2),
            SampleInput(make(3), make(2, 3)),
            SampleInput(make(1).expand(3), 1.0),
        ],
        inplace_variant=torch.Tensor.add_,
        out_variant=torch.add,
        method_variant=torch.Tensor.add,
    )
    assert result.status == "passed" and not result.findings
    assert "another shape" in result.reason and "overlaps" in result.reason


def test_random_variants_are_replayed(run):
    result = run("variants", F.dropout, inplace_variant=lambda x: F.dropout(x, inplace=True))
    assert result.status == "passed" and result.reason is None


def test_a_random_out_variant_is_not_held_to_one_order_of_drawing(run):
    def samples(make):
        return SampleInput(make(4, 5, requires_grad=False), 1.0)

    assert run("variants", torch.normal, samples, out_variant=torch.normal).status == "passed"


def test_a_variant_may_lack_a_jvp(run):
    result = run("variants", double, inplace_variant=doubling(jvp=None))
    assert result.status == "passed" and "has no jvp" in result.reason


@pytest.mark.parametrize(
    ("field", "variant", "message"),
    [
        ("inplace_variant", lambda x: x.mul_(3), "the in-place variant differs.*: the output is"),
        ("inplace_variant", writes_a_copy, "the output is"),
        ("inplace_variant", double, "returns another tensor than `x`"),
        ("inplace_variant", lambda x: x.mul_(2).clone(), "returns another tensor"),
        ("inplace_variant", lambda x: x.mul_(None), "its forward raises TypeError"),
        ("inplace_variant", doubling(backward=lambda g: g), "the gradient of `x` is"),
        ("inplace_variant", doubling(backward=lambda g: 1 / 0), "its backward raises"),
        ("inplace_variant", doubling(jvp=lambda t: t.mul_(3)), "the tangent of the output is"),
        ("out_variant", lambda x, out: out.add_(x * 2), "the out= variant differs"),
        ("out_variant", lambda x, out: x * 2, "another tensor than `out`"),
        ("out_variant", lambda x, out: out.view(-1).copy_(x.flatten() * 2).sum() and out, "raises"),
        ("method_variant", lambda x: x.double() * 2, "the method differs.*has dtype"),
        ("method_variant", lambda x: x.detach() * 2, "the gradient of `x` is 0"),
        ("method_variant", lambda x: (x * 2, x), "gives 2 values, not 1"),
    ],
)
def test_a_variant_that_differs_fails(run, finding, field, variant, message):
    result = run("variants", double, strided, **{field: variant})
    assert re.search(message, finding(result, "variant-mismatch"))


def test_the_in_place_form_goes_through_the_compliance_checks(run, finding):
    result = run(
        "variants",
        lambda x, y: x * (y + x.detach()),
        lambda make: SampleInput(make(3), make(3)),
        inplace_variant=lambda x, y: x.mul_(y.clone().add_(x.detach())),
    )
    assert finding(result, "mixed-inplace").startswith("in the in-place variant, add_ writes")


def test_only_a_declared_refusal_is_excused(run, finding):
    def errors(make):
        sample = SampleInput(make(3), alpha=-1.0)
        yield ErrorInput(sample, match="out-of-place", phase="backward", variant="inplace")

    def elu(**fields):
        negative = lambda make: SampleInput(make(3), -0.25)  # noqa: E731
        return run("variants", F.elu, negative, inplace_variant=F.elu_, **fields)

    assert "its backward raises" in finding(elu(), "variant-mismatch")
    assert elu(error_inputs=errors).status == "passed"


def test_a_variant_that_never_ran_is_not_a_pass(run):
    result = run("variants", torch.sum, inplace_variant=torch.Tensor.zero_)
    assert result.status == "skipped" and "another shape" in result.reason
    assert run("variants", torch.sum).reason == "the op declares no variant"
