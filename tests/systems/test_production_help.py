"""For each rule of the production systems: an op that breaks it, and one that follows its help."""

import functools
import importlib.util
import random
import types

import pytest
import torch
from torch import nn

from compliance.rules import OF_PRODUCTION

CASES = {}


def case(rule, system):
    """The function takes `is_repaired`, and gives an op and its arguments."""
    return lambda build: CASES.setdefault(rule, (system, build))


def leaf(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


@case("unsupported-placement", "sharded")
def floor_of_a_sum(is_repaired):
    if is_repaired:
        return lambda x: x.sum(0).clamp(min=0), leaf(4, 6)
    return lambda x: x.sum(0).clamp_(min=0), leaf(4, 6)


@case("lost-write", "sharded")
def first_columns_banned(is_repaired):
    def ban(x):
        if is_repaired:
            return torch.cat([torch.full_like(x[:, :2], -30.0), x[:, 2:]], 1)
        scores = x.clone()
        scores[:, :2].fill_(-30.0)
        return scores

    return ban, torch.randn(4, 5)


@case("ranks-disagree", "sharded")
def shift_applied_to_each_shard(is_repaired):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    def shifted(x, shift):
        if not isinstance(x, DTensor):
            return x + shift
        rows = x.redistribute(placements=[Shard(0)]).to_local()
        whole = shift.redistribute(placements=[Replicate()])
        local = rows + whole.to_local(grad_placements=[Partial()] if is_repaired else None)
        return DTensor.from_local(local, x.device_mesh, [Shard(0)])

    return shifted, leaf(4, 6), leaf(6)


@case("wrong-on-shards", "sharded")
def mean_over_uneven_shards(is_repaired):
    def error(x, y):
        if is_repaired:
            return (x - y).square().sum() / x.numel()
        return nn.functional.mse_loss(x, y)

    return error, leaf(5, 4), torch.ones(5, 4)


@case("fixed-size", "dynamic")
def loop_over_rows(is_repaired):
    if is_repaired:
        return lambda x: x.sum(0), leaf(3, 4)
    return lambda x: sum(x[row] for row in range(len(x))), leaf(3, 4)


@case("symbolic-size", "export")
def scale_looked_up_by_size(is_repaired):
    if is_repaired:
        return lambda x: x * (x.shape[0] + 1), leaf(3, 4)
    return lambda x: x * {x.shape[0]: x.shape[0] + 1}[x.shape[0]], leaf(3, 4)


@case("baked-in", "export")
def rising_level(is_repaired):
    class Rising(nn.Module):
        def __init__(self):
            super().__init__()
            if is_repaired:
                self.register_buffer("level", torch.zeros(()))
            else:
                self.level = 0.0

        def forward(self, x):
            self.level += 1.0
            return x + self.level

    return Rising(), leaf(3, 4)


@case("unregistered-type", "export")
def boxed_result(is_repaired):
    box = dict if is_repaired else types.SimpleNamespace
    return lambda x: box(value=x * 2), leaf(3, 4)


@case("miscompiled", "inductor")
def rounding_error(is_repaired):
    if torch.__version__ < "2.7":
        pytest.skip("this torch keeps the cast")

    def rounded(x: torch.Tensor) -> torch.Tensor:
        return x.bfloat16().float()

    if is_repaired:
        rounded = torch.library.custom_op("production_help::rounded", rounded, mutates_args=())
        rounded.register_fake(torch.empty_like)
    return lambda x: x.sin() - rounded(x.sin()), torch.randn(3, 4)


@case("mixed-dtypes", "autocast")
def product_added_to_rows(is_repaired):
    def add(x, y):
        product = x @ x.T
        rows = torch.arange(len(y))
        return y.index_add(0, rows, product.to(y.dtype) if is_repaired else product)

    return add, leaf(3, 4), leaf(3, 3)


@case("no-narrow-kernel", "autocast")
def determinant(is_repaired):
    def volume(x):
        if not is_repaired:
            return torch.linalg.det(x)
        with torch.autocast(x.device.type, enabled=False):
            return torch.linalg.det(x.float())

    return volume, leaf(3, 3)


@case("overflow", "autocast")
def lowest_number_as_a_mask(is_repaired):
    def masked(p):
        return p.masked_fill(p < 0, torch.finfo(p.dtype if is_repaired else torch.float32).min)

    return lambda p: masked(p).softmax(-1), leaf(3, 4).detach().abs() - torch.eye(3, 4) * 9


@case("precision-lost", "autocast")
def positions_in_the_inputs_dtype(is_repaired):
    def encode(x):
        positions = torch.arange(len(x), dtype=torch.float32 if is_repaired else x.dtype)
        return x * positions.sin()

    return encode, leaf(900)


@case("unpacked-twice", "checkpoint")
def saved_tensors_read_for_each_input(is_repaired):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return x * y

        @staticmethod
        def backward(ctx, g):
            if is_repaired:
                x, y = ctx.saved_tensors
                return g * y, g * x
            return g * ctx.saved_tensors[1], g * ctx.saved_tensors[0]

    return Product.apply, leaf(3), leaf(3)


@case("recomputed-differently", "checkpoint")
def random_gain(is_repaired):
    def gain(x):
        return x * (torch.rand(()) if is_repaired else torch.tensor(random.random()))

    return gain, leaf(3)


@case("updated-twice", "checkpoint")
def load_counter(is_repaired):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("load", torch.zeros(3))

        def forward(self, x):
            (self.load.copy_ if is_repaired else self.load.add_)(x.detach().abs())
            return x.sin()

    return Counting(), leaf(3)


@case("inference-tensor", "inference")
def cached_window(is_repaired):
    @functools.cache
    def window(size):
        if not is_repaired:
            return torch.hann_window(size)
        with torch.inference_mode(False):
            return torch.hann_window(size)

    return lambda x: x * window(len(x)), leaf(3)


@case("needs-autograd", "inference")
def slope(is_repaired):
    def taken(x):
        with torch.enable_grad():
            point = x.detach().clone().requires_grad_()
            return torch.autograd.grad(point.sin().sum(), point)[0]

    return torch.inference_mode(False)(taken) if is_repaired else taken, torch.randn(3)


@pytest.mark.parametrize("rule", OF_PRODUCTION)
def test_the_help_works(rule, under):
    system, build = CASES[rule]
    if system == "sharded" and not importlib.util.find_spec("torch.distributed._local_tensor"):
        pytest.skip("this torch cannot simulate ranks")
    faulty, repaired = (under(system, *build(is_repaired)) for is_repaired in (False, True))
    assert {finding.rule for finding in faulty.findings} == {rule}, faulty
    assert repaired.status == "passed", repaired


def test_a_number_from_one_ranks_shard_has_its_own_help(under):
    if not importlib.util.find_spec("torch.distributed._local_tensor"):
        pytest.skip("this torch cannot simulate ranks")
    (finding,) = under("sharded", lambda x: x / x.max().item(), leaf(4, 6)).findings
    assert "keep it in a tensor" in finding.help
    assert under("sharded", lambda x: x / x.max().detach(), leaf(4, 6)).status == "passed"
