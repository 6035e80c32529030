"""An independent oracle for each fault that is listed for torch's database."""

import pytest
import torch
import torch.nn.functional as F
from packaging.specifiers import SpecifierSet
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map_only

from opinfo.torch_db.faults import FAULTS

aten = torch.ops.aten
only_on_2_13 = pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="the faults were triaged on torch 2.13"
)


def statistics():
    return torch.zeros(3), torch.ones(3)


def group_norm_backward(grad_mean):
    x = torch.rand(2, 4, 3, requires_grad=True)
    output, mean, _ = torch.native_group_norm(x, None, None, 2, 4, 3, 2, 1e-5)
    return torch.autograd.grad([output, mean], x, [torch.ones_like(output), grad_mean])


def chunked_backward(grad):
    x, weight = torch.rand(4, 3, requires_grad=True), torch.rand(5, 3)
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
    loss = F.linear_cross_entropy(x, weight, torch.arange(4), reduction="none", options=options)
    return torch.autograd.grad(loss, x, grad)


def jvp_of(function):
    return lambda primal: torch.func.jvp(function, (primal,), (torch.ones(3),))


def clamped_as_gaussian_nll_loss_does(var):
    """vmap stops at the loss's validation, which comes before this."""
    var = var.clone()
    with torch.no_grad():
        var.clamp_(min=1e-6)
    return var


indices = torch.tensor([0, 1])
# A function of the one tensor that is a subclass, and a value for it.
UNDER_VMAP = {
    ("item", "item"): (lambda x: torch.tensor(x.item()), torch.tensor(1.0)),
    ("narrow", "item"): (lambda start: torch.ones(3).narrow(0, start, 1), torch.tensor(1)),
    ("tensor_split", "item"): (lambda n: torch.ones(4).tensor_split(n), torch.tensor(2)),
    ("tensor_split", "data-access"): (lambda at: torch.ones(4).tensor_split(at), indices),
    ("linalg.matrix_rank", "mixed-out"): (
        lambda tolerance: torch.linalg.matrix_rank(torch.eye(2), rtol=tolerance),
        torch.tensor(0.1),
    ),
    ("native_batch_norm", "mixed-inplace"): (
        lambda x: torch.native_batch_norm(x, None, None, *statistics(), True, 0.1, 1e-5),
        torch.rand(2, 3),
    ),
    ("_native_batch_norm_legit", "mixed-inplace"): (
        lambda x: aten._native_batch_norm_legit(x, None, None, *statistics(), True, 0.1, 1e-5),
        torch.rand(2, 3),
    ),
    ("nn.functional.batch_norm", "mixed-inplace"): (
        lambda x: F.batch_norm(x, *statistics(), training=True),
        torch.rand(2, 3),
    ),
    ("nn.functional.instance_norm", "mixed-inplace"): (
        lambda x: F.instance_norm(x, *statistics()),
        torch.rand(2, 3, 4),
    ),
    ("native_group_norm", "mixed-inplace"): (group_norm_backward, torch.rand(2, 2)),
    ("nn.functional.embedding", "mixed-inplace"): (
        lambda index: F.embedding(index, torch.ones(2, 3), max_norm=1.0),
        indices,
    ),
    ("nn.functional.embedding_bag", "mixed-inplace"): (
        lambda index: F.embedding_bag(index, torch.ones(2, 3), max_norm=1.0),
        indices[None],
    ),
    ("nn.functional.gaussian_nll_loss", "item"): (
        lambda var: F.gaussian_nll_loss(torch.ones(3), torch.ones(3), var),
        torch.ones(3),
    ),
    ("nn.functional.gaussian_nll_loss", "mixed-inplace"): (
        jvp_of(clamped_as_gaussian_nll_loss_does),
        torch.ones(3),
    ),
    ("nn.functional.linear_cross_entropy.chunked_none", "mixed-inplace"): (
        chunked_backward,
        torch.ones(4),
    ),
}
# vmap and FakeTensorMode both allow resize_. vmap rejects every out=, so it proves nothing.
NO_ORACLE = {
    ("resize_", "resize"),
    ("resize_as_", "resize"),
    ("nn.functional.linear_cross_entropy.chunked_none", "mixed-out"),
}


@only_on_2_13
def test_every_fault_is_accounted_for():
    listed = {
        (op, entry.rule)
        for op, entries in FAULTS.items()
        for entry in entries
        if entry.device is None and "2.13.0" in SpecifierSet(entry.torch or "")
    }
    assert listed == {*UNDER_VMAP, *NO_ORACLE, ("nn.functional.poisson_nll_loss", "mixed-inplace")}


@only_on_2_13
@pytest.mark.parametrize("fault", UNDER_VMAP, ids=" ".join)
def test_vmap_refuses_it_too(fault):
    function, value = UNDER_VMAP[fault]
    function(value)
    with pytest.raises(RuntimeError, match=r"vmap|[Bb]atch|data pointer|broadcast shape"):
        torch.vmap(function)(torch.stack([value, value]))


@only_on_2_13
@pytest.mark.parametrize("op", ["item", "narrow", "nn.functional.gaussian_nll_loss"])
def test_fake_tensors_refuse_it_too(op):
    function, value = UNDER_VMAP[op, "item"]
    with FakeTensorMode() as mode, pytest.raises(RuntimeError, match="_local_scalar_dense"):
        function(mode.from_tensor(value))


class Pair(torch.Tensor):
    """A batch of two, as a dispatch subclass."""

    def __new__(cls, a, b):
        pair = cls._make_wrapper_subclass(cls, a.shape, a.stride(), dtype=a.dtype, device=a.device)
        pair.a, pair.b = a, b
        return pair

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        a = operator(*tree_map_only(Pair, lambda pair: pair.a, args), **kwargs or {})
        b = operator(*tree_map_only(Pair, lambda pair: pair.b, args), **kwargs or {})
        return Pair(a, b) if isinstance(a, torch.Tensor) else a


@only_on_2_13
def test_a_pair_of_targets_gets_a_wrong_tangent_from_poisson_nll_loss():
    """vmap batches the zero tangent of `input`, and escapes. A dispatch subclass never sees it."""

    def tangent(target):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(target, torch.ones(3))
            loss = F.poisson_nll_loss(torch.ones(3), dual, full=True, reduction="none")
            return forward_ad.unpack_dual(loss).tangent

    first, second = torch.full((3,), 2.0), torch.full((3,), 5.0)
    assert not torch.allclose(tangent(first), tangent(second))
    assert type(tangent(Pair(first, second))) is torch.Tensor  # one tangent for two targets
