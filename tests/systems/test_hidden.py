"""Wrong answers that could hide from the comparison, each beside a sound op that must pass."""

import dataclasses
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import compliance


def randn(*shape, scale=1.0):
    values = torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))
    return (values * scale).requires_grad_()


def with_rules(forward, vmap=None, jvp_factor=1.0):
    """A Function whose vmap rule is `vmap(x, dim)`, and whose derivatives are torch's."""

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return forward(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return torch.func.vjp(forward, *ctx.saved_tensors)[1](grad)

        @staticmethod
        def jvp(ctx, tangent):
            return jvp_factor * torch.func.jvp(forward, ctx.saved_tensors, (tangent,))[1]

        @staticmethod
        def vmap(info, in_dims, x):
            return (vmap or (lambda x, dim: torch.vmap(forward, dim)(x)))(x, *in_dims), 0

    return Op.apply


def centre(x):
    return x - x.mean()


def off_by(factor):
    return with_rules(centre, lambda x, dim: factor * torch.vmap(centre, dim)(x))


SURROUNDINGS = {
    "tiny": lambda y, x: y * 1e-9,
    "masked": lambda y, x: y.masked_fill(torch.arange(8) > 1, -1e9),
    "compared with its mask": lambda y, x: (z := y.masked_fill(x > 1, -1e9)).where(z != -1e9, 0).sum(0, True) + y,
    "picked by equality": lambda y, x: y * (x == x.max()),
    "tiny beside large": lambda y, x: torch.cat([y * 1e-8, x]),
    "beside noise": lambda y, x: (torch.randn_like(x), y),
    "joined with noise": lambda y, x: torch.cat([torch.rand_like(x), y]),
    "after Python's draw": lambda y, x: y * random.random(),
    "beside bfloat16": lambda y, x: (x.bfloat16().sin(), y),
}  # fmt: skip


@pytest.mark.parametrize("surround", SURROUNDINGS.values(), ids=SURROUNDINGS)
def test_nothing_around_a_wrong_value_hides_it(under, surround):
    wrong, right = off_by(1.01), off_by(1)
    failed = under("vmap", lambda x: surround(wrong(x), x), randn(8))
    assert [finding.rule for finding in failed.findings] == ["wrong-vmap-rule"]
    assert under("vmap", lambda x: surround(right(x), x), randn(8)).status == "passed"


@pytest.mark.parametrize(
    "surround",
    [
        lambda y, x: y * 1e-9,
        lambda y, x: (y, x * 1e9),
        lambda y, x: torch.cat([y, x * 1e9]),
        lambda y, x: (y, F.dropout(x)),
    ],
)
def test_nothing_around_a_wrong_derivative_hides_it(under, surround):
    def steeper(x):
        return torch.vmap(torch.sin)(x) + 0.1 * (x - x.detach())

    in_jvp = with_rules(torch.sin, jvp_factor=1.1)
    in_vmap = with_rules(torch.sin, lambda x, dim: steeper(x.movedim(dim, 0)))
    right = with_rules(torch.sin)
    for system, wrong in (("jvp", in_jvp), ("vmap", in_vmap)):
        assert under(system, lambda x, f=wrong: surround(f(x), x), randn(8)).status == "failed"
        assert under(system, lambda x: surround(right(x), x), randn(8)).status == "passed"


def test_a_path_for_one_dtype_is_no_rounding(under):
    wrong = off_by(1.001)
    result = under("vmap", lambda x: wrong(x) if x.dtype == torch.float32 else centre(x))
    assert result.status == "failed"


def test_rounding_that_wipes_the_result_out_is_a_wrong_answer(under):
    result = under("vmap", with_rules(centre, lambda x, dim: torch.vmap(centre, dim)(x + 1e9)))
    assert result.status == "failed"


@torch.library.custom_op("hidden::half_product", mutates_args=())
def half_product(x: torch.Tensor) -> torch.Tensor:
    return (x.bfloat16() * 1.1 + 0.3).float()


half_product.register_vmap(lambda info, dims, x: (x * 1.1 + 0.3, dims[0]))

ROUNDING = {
    "bfloat16": (lambda x: F.gelu(x.bfloat16() @ x.bfloat16().T / 8).float(), randn(8, 64)),
    "float16": (lambda x: (x.half().softmax(-1) * x.half()).float(), randn(8, 64)),
    "a kernel's tail": (F.gelu, randn(5, 37, scale=4)),
    "a gradient of zero": (lambda x: x.softmax(-1).sum(-1), randn(4, 33)),
    "cancelling sums": (lambda x: F.layer_norm(x @ x.T, [48]), randn(48, 300, scale=1e3)),
}


@pytest.mark.parametrize("call", ROUNDING.values(), ids=ROUNDING)
def test_rounding_passes(under, call):
    assert [under(it, *call).status for it in ("vmap", "grad", "jvp")] == ["passed"] * 3


def test_rounding_inside_a_custom_op_is_measured(under):
    assert under("vmap", half_product, randn(64).detach()).status == "passed"


def test_a_sum_that_absorbs_a_term_is_rounding(under):
    op = with_rules(lambda x: (1 + x).log(), lambda x, dim: x.movedim(dim, 0).log1p())
    assert under("vmap", op, randn(8, scale=1e-9)).status == "passed"


def test_what_random_numbers_touch_is_named(under):
    result = under("vmap", lambda x: (x.sin(), F.dropout(x, 0.01) + x.sum()), randn(600))
    assert result.status == "passed"
    assert result.notes[0] == (
        "what random numbers touch was not compared, in output 1 and the gradient of `x`"
    )


def test_a_draw_from_numpy_is_no_wrong_answer_under_compile(under):
    result = under("compile", lambda x: x + torch.from_numpy(np.random.rand(3)).float())
    assert result.status == "passed"


def test_another_batch_dimension_is_tried(under):
    (finding,) = under("vmap", with_rules(torch.sin, lambda x, _: x.sin()), randn(2, 2)).findings
    assert finding.when.startswith("the batch dimension comes last in")
    assert under("vmap", lambda x: x.view(-1), randn(2, 3)).status == "passed"


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (lambda x: torch.argwhere(x > 0), torch.tensor([1.0, -2.0, 3.0])),
        (lambda x: torch.argwhere(x > 2.5).sum(), torch.tensor([1.0, -9.0, 3.0])),
        (torch.bincount, torch.tensor([0, 3, 1])),
    ],
)
def test_a_shape_from_values_fails_vmap(under, op, x):
    assert [finding.rule for finding in under("vmap", op, x).findings] == ["data-dependent"]


def test_a_shape_that_stays_is_noted(under):
    result = under("vmap", lambda x: torch.bincount(x % 2, minlength=2), torch.tensor([0, 3, 1]))
    assert result.status == "passed"
    assert "shapes from `bincount` may depend on values" in result.reason
    assert under("vmap", lambda x: x[torch.tensor([0, 2])]).reason is None


@dataclasses.dataclass
class Stats:
    mean: torch.Tensor
    count: int = 3


@pytest.mark.parametrize(
    ("op", "kind"), [(lambda x: Stats(x.mean()), "Stats"), (lambda x: (x + 1, None), "NoneType")]
)
def test_a_result_that_vmap_refuses_is_noted(under, op, kind):
    assert f"vmap refuses the {kind} in the result" in under("vmap", op).reason


def compiling(when_compiled, otherwise):
    return when_compiled if torch.compiler.is_compiling() else otherwise


def test_results_that_are_no_tensors_are_compared(under):
    assert under("compile", lambda x: (x + 1, range(compiling(2, 3)))).status == "failed"
    assert under("compile", lambda x: Stats(x + 1, compiling(2, 3))).status == "failed"
    assert under("compile", lambda x: (x + 1, range(3))).reason is None
    assert "has no `==`" in under("dtensor", lambda x: (x + 1, object())).reason


class Stateful(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.update, self.step, self.table = update, 0, None

    def forward(self, x):
        return self.update(self, x, compiling(0.25, 0.5))


def writes_its_buffer(self, x, rate):
    self.mean.lerp_(x.detach().mean(), rate)
    return x * 2


def rebinds_its_buffer(self, x, rate):
    self.mean = self.mean.lerp(x.detach().mean(), rate)
    return x * 2


def writes_its_input(self, x, rate):
    y = x * 2
    x.mul_(rate)
    return y


def differs_later(self, x, rate):
    y, self.step = x * self.step, rate
    return y


@pytest.mark.parametrize(
    ("update", "named"),
    [
        (writes_its_buffer, "`mean` after the call"),
        (rebinds_its_buffer, "`mean` after the call"),
        (writes_its_input, "`x` after the call"),
        (differs_later, "the output on a second call"),
    ],
)
def test_compile_must_leave_the_same_state(under, update, named):
    x = randn(3).detach()
    (finding,) = under("compile", Stateful(update), x).findings
    assert named in finding.message
    assert under("compile", Stateful(lambda s, x, _: update(s, x, 0.5)), x).status == "passed"


@pytest.mark.parametrize("update", [writes_its_buffer, rebinds_its_buffer])
def test_compile_must_leave_the_same_state_behind_a_closure(under, update):
    wrong, right = Stateful(update), Stateful(lambda s, x, _: update(s, x, 0.5))
    (finding,) = under("compile", lambda x: wrong(x)).findings
    assert "`mean` of the captured Stateful" in finding.message
    assert under("compile", lambda x: right(x)).status == "passed"
    assert wrong.mean == 0


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it makes a symbol of a module's int")
def test_compiling_every_call_fails_and_a_few_times_is_noted(under):
    def counts(self, x, _):
        self.step += 1
        return x * self.step

    def sets_up(self, x, _):
        self.table = self.table or 2
        return x * self.table

    (finding,) = under("compile", Stateful(counts)).findings
    assert finding.rule == "recompiles" and "step" in finding.notes[-1]
    result = under("compile", Stateful(sets_up))
    assert (result.status, result.notes) == (
        "passed",
        ("like calls were compiled 2 times before that stopped",),
    )
    assert under("compile", nn.BatchNorm1d(3), randn(4, 3)).reason is None


def test_compile_is_skipped_where_torch_is_told_not_to(under):
    with torch._dynamo.config.patch(disable=True):  # what TORCH_COMPILE_DISABLE=1 sets
        assert under("compile", torch.sin).skip_kind == "unavailable"


def test_grad_says_that_per_sample_gradients_were_left_out(under):
    result = under("grad", lambda x: x * x.detach().sum().item())
    assert (result.status, len(result.notes)) == ("passed", 1)
    assert "per-sample gradients were not compared" in result.reason


@pytest.mark.parametrize("system", ["grad", "jvp", "compile"])
def test_torch_is_not_blamed_for_the_ops_own_error(under, system):
    def op(x):
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            raise RuntimeError("forward AD is not supported here, and it has no fake impl")
        return x * 2

    (finding,) = under(system, op).findings
    assert not finding.torch_gap and finding.rule in ("system-error", "graph-break")


def test_torch_is_blamed_for_its_own_gap(under):
    (finding,) = under("jvp", lambda x: torch.igamma(x.detach().abs(), x.abs())).findings
    assert (finding.rule, finding.torch_gap) == ("no-jvp", True)


def test_a_backward_that_raises_is_a_finding_at_the_line_that_saved(under):
    def op(x):
        y = x.exp()
        return y.add_(1)

    (finding,) = under("grad", op).findings
    assert (finding.rule, finding.source.strip()) == ("broken-backward", "y = x.exp()")
    assert under("grad", lambda x: torch.igamma(x.abs(), x.abs())).status == "skipped"


def test_a_failure_stands_if_explaining_it_raises(under, monkeypatch):
    monkeypatch.setattr("compliance.explaining.refusals.cause_of", lambda *_: 1 / 0)
    monkeypatch.setattr("compliance.explaining.others.causes", lambda *_: 1 / 0)
    result = under("vmap", lambda x: x * x.sum().item())
    assert (result.status, [it.rule for it in result.findings]) == ("failed", ["system-error"])
    assert "ZeroDivisionError" in result.findings[0].notes[0]


def test_dtensor_opens_no_socket_for_torchs_debug_wrapper(under, monkeypatch):
    dist = torch.distributed
    monkeypatch.setattr(dist.distributed_c10d, "_create_process_group_wrapper", None)
    level = dist.get_debug_level()
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    try:
        assert under("dtensor", torch.sin).status == "passed"
        assert dist.get_debug_level() == dist.DebugLevel.DETAIL
    finally:
        dist.set_debug_level(level)


def test_the_default_checks_see_a_small_wrong_value_beside_a_huge_one():
    def op(x):
        return torch.cat([x * (1e-7 if type(x) is torch.Tensor else 0), x * 1e9])

    assert [it.rule for it in compliance.check(op, [randn(3)], checks="forward").findings] == [
        "mismatch"
    ]


def test_looking_at_small_elements_leaves_no_output_without_its_cotangent(under):
    """torch gives an unused part of a `split` a plain gradient, which a DTensor refuses."""

    def op(x):
        first, second = x.split(2)
        return first * 1e-7, second * 1e3

    assert under("dtensor", op, randn(4, 3)).status == "passed"
