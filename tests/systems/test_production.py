"""Each production system: a fault that it finds at its line, and sound ops that it passes."""

import dataclasses
import functools
import importlib.util
import random

import pytest
import torch
import torch.distributed as dist
from torch import nn

import compliance
from compliance.checklist import TIERS

simulated = pytest.mark.skipif(
    not importlib.util.find_spec("torch.distributed._local_tensor"),
    reason="this torch cannot simulate ranks",
)


def leaf(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def only_finding(result):
    assert result.status == "failed", result.reason
    (finding,) = result.findings
    return finding


def shown(finding):
    """The lines that it points to, as its place or in a note."""
    lines = [finding.line, *(it.line for it in finding.related)]
    with open(__file__) as file:
        source = file.read().splitlines()
    return [source[line - 1].strip() for line in lines]


def test_production_names_seven_systems_that_all_leaves_out():
    names = "sharded dynamic export inductor autocast checkpoint inference"
    assert TIERS["production"] == tuple(names.split())
    assert not {*TIERS["all"]} & {*TIERS["production"]}


@pytest.mark.parametrize(
    "system",
    [pytest.param(it, marks=[simulated] * (it == "sharded")) for it in TIERS["production"]],
)
def test_a_sound_module_passes_with_everything_compared(system, under):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    result = under(system, model, leaf(5, 4))
    assert (result.status, result.reason) == ("passed", None)


@pytest.mark.parametrize("system", ["dynamic", "export", "autocast", "checkpoint", "inference"])
def test_a_random_op_passes(system, under):
    result = under(system, lambda x: nn.functional.dropout(x) + torch.rand_like(x), leaf(4, 6))
    assert result.status == "passed"


@pytest.mark.parametrize(
    ("system", "op", "x", "reason"),
    [
        ("dynamic", lambda x: x + torch.ones(3), leaf(3), "no other batch size runs"),
        ("dynamic", torch.sin, leaf(()), "no argument has a first dimension"),
        ("checkpoint", torch.sin, torch.ones(3), "nothing to differentiate"),
        ("autocast", torch.sin, leaf(3).double(), "there is no float32 tensor"),
    ],
)
def test_a_system_that_does_not_apply_is_skipped(system, op, x, reason, under):
    result = under(system, op, x)
    assert (result.status, result.skip_kind) == ("skipped", "inapplicable")
    assert result.reason.startswith(reason)


@simulated
class TestSharded:
    def test_a_write_that_lands_in_a_copy(self, under):
        def ban(x):
            scores = x.clone()
            scores[:, :2].fill_(-30.0)
            return scores

        finding = only_finding(under("sharded", ban, torch.randn(4, 5)))
        assert (finding.rule, shown(finding)) == ("lost-write", ["scores[:, :2].fill_(-30.0)"])
        assert finding.when.startswith("`x` is sharded on dimension 1, as 3 + 2")
        assert under("dtensor", ban, torch.randn(4, 5)).status == "passed"

    def test_a_number_that_each_rank_reads_from_its_own_shard(self, under):
        def stretch(x):
            top = x.detach().max().item()
            return x / top

        finding = only_finding(under("sharded", stretch, leaf(4, 6)))
        assert shown(finding) == ["top = x.detach().max().item()"] and not finding.torch_gap

    def test_a_number_that_differs_but_decides_nothing_passes(self, under):
        result = under("sharded", lambda x: x * (x.detach().max().item() < 100), leaf(4, 6))
        assert (result.status, result.reason) == ("passed", None)

    def test_what_dtensor_refuses_is_torchs_gap(self, under):
        finding = only_finding(under("sharded", lambda x: x.sum(0).clamp_(min=0), leaf(4, 6)))
        assert (finding.rule, finding.torch_gap) == ("unsupported-placement", True)
        assert under("sharded", lambda x: x.sum(0).clamp(min=0), leaf(4, 6)).status == "passed"

    def test_no_group_is_left_and_the_callers_stays(self, under):
        from torch.testing._internal.distributed.fake_pg import FakeStore

        assert under("sharded", torch.sin).status == "passed" and not dist.is_initialized()
        dist.init_process_group("fake", rank=2, world_size=3, store=FakeStore())
        try:
            group = dist.group.WORLD
            assert under("sharded", torch.sum).status == "passed"
            assert (dist.group.WORLD, dist.get_rank(), dist.get_world_size()) == (group, 2, 3)
            dist.all_reduce(torch.ones(1))
        finally:
            dist.destroy_process_group()


@pytest.mark.parametrize("system", ["dynamic", "export"])
class TestOtherBatchSizes:
    def test_a_branch_on_the_size(self, system, under):
        if system == "export" and torch.__version__ < "2.7":
            pytest.skip("this torch's program drops the condition, and gives a mismatch")

        def pad(x):
            if x.shape[0] % 2:
                x = nn.functional.pad(x, (0, 0, 0, 1))
            return x * 2

        finding = only_finding(under(system, pad, leaf(3, 4)))
        assert (finding.rule, shown(finding)) == ("fixed-size", ["if x.shape[0] % 2:"])

    def test_a_weight_that_has_the_batchs_size_by_chance(self, system, under):
        result = under(system, torch.matmul, leaf(4, 4), leaf(4, 4))
        assert (result.status, result.reason) == ("passed", None)

    def test_sizes_that_the_op_refuses_are_no_fault(self, system, under):
        assert under(system, lambda x: x[::2] + x[1::2], leaf(4, 3)).status != "skipped"
        assert under(system, lambda x: x * 2, leaf(1, 3)).status == "passed"

    def test_rows_of_probabilities_are_repeated_and_not_scaled(self, system, under):
        def entropy(p):
            return (p.sum(-1) - 0.99).log() + (p * p.log()).sum(-1)

        result = under(system, entropy, leaf(3, 4).softmax(-1).detach().requires_grad_())
        assert (result.status, result.reason) == ("passed", None)


class TestExport:
    def test_state_in_a_plain_attribute(self, under):
        class Smoother(nn.Module):
            level = 0.0

            def forward(self, x):
                self.level += 1.0
                return x + self.level

        finding = only_finding(under("export", Smoother()))
        assert (finding.rule, shown(finding)) == ("baked-in", ["return x + self.level"])
        assert "of a second call" in finding.message

    def test_pythons_random_numbers(self, under):
        def jitter(x):
            scale = random.random()
            return x * scale

        finding = only_finding(under("export", jitter))
        assert finding.rule == "baked-in"
        assert f":{jitter.__code__.co_firstlineno + 1} in" in finding.notes[-1]

    def test_a_result_of_an_unknown_class(self, under, capfd):
        result_class = dataclasses.make_dataclass("Doubled", ["value"])

        def boxed(x):
            return result_class(x * 2)

        finding = only_finding(under("export", boxed))
        assert (finding.rule, shown(finding)) == (
            "unregistered-type",
            ["return result_class(x * 2)"],
        )

    def test_a_failure_prints_nothing_and_names_no_module_of_ours(self, under, capfd):
        finding = only_finding(under("export", lambda x: x if x.sum() > 0 else -x))
        assert finding.rule == "item" and len(finding.notes) == 1
        assert capfd.readouterr() == ("", "")


class TestInductor:
    @pytest.mark.skipif(torch.__version__ < "2.7", reason="this torch keeps the cast")
    def test_a_dropped_rounding_that_changes_a_result_by_its_own_size(self, under):
        def residual(x):
            y = x.sin()
            rest = y - y.bfloat16().float()
            return rest * 2

        finding = only_finding(under("inductor", residual, torch.randn(3, 4)))
        assert shown(finding) == ["rest = y - y.bfloat16().float()"]
        assert (finding.rule, finding.torch_gap) == ("miscompiled", True)

    def test_a_dropped_rounding_that_changes_little_passes(self, under):
        assert under("inductor", lambda x: x.bfloat16().float(), torch.randn(9)).status == "passed"

    def test_without_a_compiler_it_is_skipped(self, under):
        from torch._inductor import config

        with config.patch({"cpp.cxx": ("no-such-compiler",)}):
            result = under("inductor", torch.sin)
        assert (result.status, result.skip_kind) == ("skipped", "unavailable")
        assert "no C++ compiler" in result.reason and not config.fallback_random


class TestAutocast:
    def test_a_count_in_the_inputs_dtype(self, under):
        def encode(x):
            positions = torch.arange(len(x), dtype=x.dtype)
            return x * positions.sin()

        finding = only_finding(under("autocast", encode, leaf(900)))
        assert finding.rule == "precision-lost" and "`x` is bfloat16 already" in finding.when
        assert shown(finding) == ["return x * positions.sin()", shown(finding)[1]]
        assert shown(finding)[1].startswith("positions = ")
        assert not torch.is_autocast_enabled("cpu")

    def test_a_backward_that_runs_outside_it(self, under):
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x @ x

            @staticmethod
            def backward(ctx, g):
                (x,) = ctx.saved_tensors
                return g @ x.T + x.T @ g

        finding = only_finding(under("autocast", Product.apply, leaf(3, 3)))
        assert (finding.rule, shown(finding)) == ("mixed-dtypes", ["return g @ x.T + x.T @ g"])

    def test_an_epsilon_that_vanishes(self, under):
        def logit(p):
            return (1 - p.clamp(max=1 - 1e-6)).log()

        assert only_finding(under("autocast", logit, torch.full([3], 0.9999))).rule == "overflow"

    def test_an_infinite_mask_is_no_overflow(self, under):
        def attend(x):
            weights = x.masked_fill(x < -1, -torch.inf).softmax(-1)
            return weights * ((x + 300) - 300)

        assert only_finding(under("autocast", attend, leaf(5, 4))).rule == "precision-lost"

    def test_a_gradient_that_is_zero_but_for_rounding_passes(self, under):
        torch.manual_seed(0)
        result = under("autocast", nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)), leaf(7, 4))
        assert result.status == "passed" and "the gradient of `0.bias`" in result.reason

    def test_a_value_that_tips_over_a_kink_by_chance_passes(self, under):
        weight = torch.tensor([[1.0], [-1.0], [3.0]])
        result = under(
            "autocast",
            lambda x: (x @ weight + 1e-3).relu(),
            torch.tensor([[1.0, 1.0035, 0.0]], requires_grad=True),
        )
        assert result.status == "passed" and "kink" in result.reason


class TestCheckpoint:
    def test_a_branch_on_pythons_random_numbers(self, under):
        def drop(x):
            if random.random() < 0.1:
                return x * 2
            return x.sin().cos()

        result = under("checkpoint", drop)
        assert ["if random.random() < 0.1:"] in map(shown, result.findings)

    def test_a_generator_of_the_ops_own(self, under):
        generator = torch.Generator()

        def noisy(x):
            noise = torch.rand(x.shape, generator=generator)
            return x * noise

        finding = only_finding(under("checkpoint", noisy))
        assert finding.rule == "recomputed-differently" and shown(finding)[0].startswith("noise = ")

    def test_running_statistics_move_twice(self, under):
        finding = only_finding(under("checkpoint", nn.BatchNorm1d(4), leaf(5, 4)))
        assert (finding.rule, finding.detail) == ("updated-twice", "batch-norm")
        assert under("checkpoint", nn.BatchNorm1d(4).eval(), leaf(5, 4)).status == "passed"


@functools.lru_cache
def window(size):
    return torch.hann_window(size)


class TestInference:
    def test_a_cache_that_the_first_call_fills(self, under):
        window(3)
        finding = only_finding(under("inference", lambda x: x * window(3)))
        assert finding.rule == "inference-tensor" and "a training step follows" in finding.when
        assert "return torch.hann_window(size)" in shown(finding)
        assert not window(3).is_inference()

    def test_a_memoized_table_that_gets_its_tensor_later(self, under):
        @functools.cache
        def table():
            return {}

        kept = table()
        result = under("inference", lambda x: x * table().setdefault(3, torch.hann_window(3)))
        assert only_finding(result).rule == "inference-tensor"
        assert not kept

    def test_a_cached_value_that_has_no_graph(self, under):
        class Shifted(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight, self.shift = nn.Parameter(torch.ones(3)), None

            def forward(self, x):
                if self.shift is None:
                    self.shift = self.weight.exp()
                return x + self.shift

        finding = only_finding(under("inference", Shifted()))
        assert shown(finding) == ["self.shift = self.weight.exp()"]
        assert "the gradient of `weight`" in finding.message

    def test_state_that_carries_over_is_no_fault(self, under):
        result = under("inference", nn.utils.spectral_norm(nn.Linear(4, 4)).eval(), leaf(5, 4))
        assert result.status == "passed"
        assert under("inference", nn.BatchNorm1d(4), leaf(5, 4)).status == "passed"


def test_the_systems_give_the_same_verdicts_in_any_order():
    names = [it for it in (*TIERS["all"], *TIERS["production"]) if it != "inductor"]
    together = compliance.check(torch.tanh, (leaf(3, 4),), checks="none", under=names).results
    assert {it.status for it in together} <= {"passed", "skipped"}, str(
        [it for it in together if not it.ok]
    )
    assert [it.check for it in together] == names
