import gc
import pickle
import weakref
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from compliance.watch.pickling import pickler
from compliance.watch.snapshot import Snapshot

SIZE_CAP = 4096


def taken(callee, *args, **kwargs):
    return Snapshot(callee, args, kwargs, SIZE_CAP).finish(None, named_in_place=False)


def unpacked(call):
    return pickle.loads(pickler(set())(call)).thaw()


def facts(tensor):
    layout = tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj()
    return type(tensor), tensor.dtype, tensor.device, tensor.requires_grad, tensor.is_neg(), layout


@dataclass
class Batch:
    values: torch.Tensor
    model: nn.Module | None = None


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(2, 3, requires_grad=True) * 2,
        lambda: nn.Parameter(torch.randn(3), requires_grad=False),
        lambda: torch.randn(4, 6)[1:, ::2].t(),
        lambda: torch.randn(3).expand(2, 3),
        lambda: torch.randn(3, dtype=torch.complex64).conj(),
        lambda: torch.randn(3, dtype=torch.complex64).conj().imag,
        lambda: torch.randn(3, dtype=torch.bfloat16),
        lambda: torch.randn(3) > 0,
        lambda: torch.tensor(2),
        lambda: torch.empty(0, 3),
        lambda: torch.empty(2, 3, device="meta"),
    ],
)
def test_a_tensor_arrives_with_its_values_and_layout(make):
    tensor = make()
    (copy,) = unpacked(taken(torch.neg, tensor)).args
    assert facts(copy) == facts(tensor)
    assert tensor.is_meta or torch.equal(copy, tensor)


def test_a_storage_too_large_to_read_directly_arrives(monkeypatch):
    monkeypatch.setattr("compliance.watch.reducing._LARGEST_C_INT", 4)
    assert unpacked(taken(torch.neg, torch.arange(3.0))).args[0].tolist() == [0, 1, 2]


def test_a_sparse_tensor_arrives():
    (copy,) = unpacked(taken(torch.neg, torch.eye(3).to_sparse())).args
    assert copy.is_sparse and torch.equal(copy.to_dense(), torch.eye(3))


def test_only_tensors_that_shared_memory_share_it():
    whole = torch.zeros(4)
    call = unpacked(taken(torch.add, whole[1:], [whole], apart=whole.clone()))
    tail, (copy,) = call.args
    tail.add_(1)
    assert copy.tolist() == [0, 1, 1, 1]
    assert call.kwargs["apart"].tolist() == whole.tolist() == [0] * 4


def test_a_batch_arrives_without_its_data_set():
    data = torch.arange(float(SIZE_CAP))
    (copy,) = unpacked(taken(torch.neg, data[5:7])).args
    assert (copy.tolist(), copy.untyped_storage().nbytes()) == ([5, 6], 8)


def test_a_module_arrives_as_it_was_with_its_ties_and_cycles():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    model[0].owners = [model]
    x = torch.randn(4, 3)
    call = taken(model, Batch(x, model[0]))
    expected = model(x)
    model[0].weight.data.zero_()
    model.eval()

    call = unpacked(call)
    copy, (batch,) = call.callee, call.args
    assert copy[2].weight is copy[0].weight
    assert copy[0].owners[0] is copy and batch.model is copy[0]
    assert copy[1].num_batches_tracked == 0
    assert torch.equal(copy(batch.values), expected)
    assert copy.state_dict().keys() == model.state_dict().keys()


def test_a_lambda_of_a_module_uses_the_copy():
    model = nn.Linear(1, 1)
    model.weight_now = lambda: model.weight
    copy = unpacked(taken(model, torch.ones(1))).callee
    assert copy.weight_now() is copy.weight is not model.weight


def test_the_originals_die_without_a_garbage_collection():
    model, x = nn.Linear(3, 3), torch.ones(3)
    references = [weakref.ref(value) for value in (model, model.weight, x)]
    gc.disable()
    try:
        call = taken(model, Batch(x))
        del model, x
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert unpacked(call).args[0].values.tolist() == [1, 1, 1]
