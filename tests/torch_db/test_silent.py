"""The wrong answers that docs/torch.md lists for the production systems, each in plain torch."""

import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="they were found on torch 2.13"
)
t = torch.tensor


@pytest.fixture
def on_two_ranks(monkeypatch):
    """Gives the first rank's whole result, with the tensors sharded on `dim`, or replicated."""
    from torch.distributed._local_tensor import LocalTensorMode
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    def run(function, tensors, dim):
        with LocalTensorMode(2):
            mesh = init_device_mesh("cpu", (2,))
            placed = (
                distribute_tensor(
                    it, mesh, [Shard(dim) if dim is not None and dim < it.dim() else Replicate()]
                )
                for it in tensors
            )
            whole = function(*placed).full_tensor()
        whole = whole.wait() if hasattr(whole, "wait") else whole
        return getattr(whole, "_local_tensors", [whole])[0]

    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield run
    dist.destroy_process_group()


def gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def differ(a, b):
    return not torch.allclose(a.float(), b.float(), rtol=0.05, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.smooth_l1_loss, F.binary_cross_entropy, F.soft_margin_loss]
)
def test_a_mean_over_uneven_shards(on_two_ranks, loss):
    tensors = t([0.99, 0.99, 0.01]), torch.ones(3)
    assert differ(on_two_ranks(loss, tensors, 0), loss(*tensors))


def test_a_mean_over_shards_that_ignore_different_numbers_of_rows(on_two_ranks):
    tensors = t([[1.0, 2.0], [3.0, 0.0], [0.0, 5.0], [1.0, 1.0]]), t([0, -100, 0, 1])
    assert differ(on_two_ranks(F.cross_entropy, tensors, 0), F.cross_entropy(*tensors))


def test_a_maximum_that_is_read_is_one_ranks(on_two_ranks):
    # The simulator refuses to read a number on which the ranks differ.
    with pytest.raises(AssertionError, match="must be equal for all ranks"):
        on_two_ranks(lambda x: x / x.max().item(), [t([1.0, 5.0])], 0)


def test_a_cosine_over_sharded_features(on_two_ranks):
    tensors = t([[1.0, 2.0]]), t([[2.0, 1.0]]), torch.ones(1)
    assert on_two_ranks(F.cosine_embedding_loss, tensors, 1).item() == pytest.approx(1.2)
    assert F.cosine_embedding_loss(*tensors).item() == pytest.approx(0.2)


def test_the_shape_of_a_replicated_nanquantile(on_two_ranks):
    def rank_of_the_median(x):
        return x * x.nanquantile(0.5, dim=0).dim()

    x = torch.ones(3, 2)
    assert on_two_ranks(rank_of_the_median, [x], None)[0, 0] == 2 != rank_of_the_median(x)[0, 0]


def test_inductors_mean_of_nothing():
    compiled = torch.compile(lambda x: torch.std_mean(x)[1], fullgraph=True)
    assert compiled(torch.ones(0)) == 0 and torch.std_mean(torch.ones(0))[1].isnan()


def test_inductor_drops_a_cast():
    def rest(x):
        return x - x.bfloat16().float()

    assert torch.compile(rest, fullgraph=True)(t([1.001])) == 0 != rest(t([1.001]))


def test_a_dynamic_size_is_not_rounded():
    def tens(x):
        return x * round(len(x), -1)

    compiled = torch.compile(tens, fullgraph=True, dynamic=True, backend="aot_eager")
    assert (compiled(torch.ones(7))[0], tens(torch.ones(7))[0]) == (7, 10)


def test_a_checkpoint_updates_running_statistics_twice():
    norm = torch.nn.BatchNorm1d(1, momentum=0.5)
    x = t([[3.0], [5.0]], requires_grad=True)
    checkpoint(norm, x, use_reentrant=False).sum().backward()
    assert norm.running_mean == 3  # one step towards 4 gives 2


IN_BFLOAT16 = {
    "matrix_exp": (torch.matrix_exp, [[1.0, 2.0], [3.0, 4.0]]),
    "histc": (lambda x: torch.histc(x, 100, -10, 10), [3.75]),
    "sigmoid": (lambda x: gradient(torch.sigmoid, x), [7.0]),
    "logcumsumexp": (lambda x: gradient(lambda x: x.logcumsumexp(0), x), [60.0, 61.0, 63.0]),
}


@pytest.mark.parametrize("name", IN_BFLOAT16)
def test_autocast_does_not_widen(name):
    function, values = IN_BFLOAT16[name]
    narrow = t(values, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert differ(function(narrow), function(narrow.float()))
