"""The `mutation`, `view_replay` and `torch_function` checks."""

import pytest
import torch

from opinfo import SampleInput


def scaling(backward):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

    Scale.backward = staticmethod(lambda ctx, g: backward(g, *ctx.saved_tensors))
    return Scale.apply


def behind_autograd(x):
    x.data.add_(1)
    return x * 2


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (lambda x: x.mul_(2), "the op changes `x`"),
        (lambda x: x.unsqueeze_(0), "the op changes `x`"),
        (behind_autograd, "the op changes `x`"),
        (scaling(lambda g, x: g.mul_(2)), "backward changes `grad_output`"),
        (scaling(lambda g, x: g * x.fill_(2)), "backward changes `x`"),
    ],
)
def test_an_undeclared_write_fails(run, finding, op, message):
    assert finding(run("mutation", op), "undeclared-mutation") == message


@pytest.mark.parametrize(
    ("op", "mutates"),
    [
        (scaling(lambda g, x: g * 2), ()),
        (lambda x: x.mul_(2), "x"),
        (torch.ops.aten.relu_, ()),
        (torch.nn.BatchNorm1d(3), ()),
    ],
)
def test_declared_writes_and_a_modules_state_pass(run, op, mutates):
    assert run("mutation", op, mutates=mutates).status == "passed"


def test_a_nan_is_not_a_change(run):
    result = run("mutation", torch.sin, lambda make: SampleInput(make.tensor([torch.nan])))
    assert result.status == "passed"


@pytest.mark.parametrize(
    "op", [lambda x: x.t()[1:], lambda x: x.unbind(1), lambda x: (x * 1j).conj().imag]
)
def test_views_replay(run, op):
    assert run("view_replay", op).status == "passed"


def test_a_view_whose_metadata_is_swapped_does_not_replay(run, finding):
    def op(x):
        view = x[:1]
        view.data = x.detach()[1:]
        return view

    assert "has storage offset 0, not 3" in finding(run("view_replay", op), "view-replay")


def test_no_view_is_a_skip(run):
    assert run("view_replay", torch.sin).status == "skipped"


def weighted(handed_over):
    def op(x, weight=None):
        if torch.overrides.has_torch_function((x, weight)):
            return torch.overrides.handle_torch_function(op, (x, weight), x, **handed_over(weight))
        return x if weight is None else x * weight

    return op


def pair(make):
    return SampleInput(make(3), weight=make(3))


def test_a_subclass_gets_the_plain_result(run):
    assert run("torch_function", weighted(lambda w: {"weight": w}), pair).status == "passed"
    for op in (torch.nn.Linear(3, 2), lambda x: x.to_sparse(), lambda x: x.max(0).values):
        assert run("torch_function", op).status == "passed"


@pytest.mark.parametrize("handed_over", [lambda w: {}, lambda w: {"weights": w}])
def test_an_argument_lost_on_the_way_fails(run, finding, handed_over):
    result = run("torch_function", weighted(handed_over), pair)
    assert finding(result, "mismatch") and result.findings[0].wrapped == ("x",)
