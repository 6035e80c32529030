import collections
import functools
import gc
import pickle
import types
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from compliance.calls.snapshot import Before
from compliance.calls.walk import Walk
from compliance.watch.packing import pickled

LARGE = 1 << 20
Call = collections.namedtuple("Call", "callee args kwargs")


def taken(callee, *args, **kwargs):
    return Before(Walk([*args, *kwargs.values(), callee]), [*kwargs]).snapshot


def unpacked(call):
    return Call(*pickle.loads(pickled(call)).restore())


def facts(tensor):
    layout = tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj()
    return type(tensor), tensor.dtype, tensor.device, tensor.requires_grad, tensor.is_neg(), layout


@dataclass
class Batch:
    values: torch.Tensor
    model: nn.Module | None = None


@dataclass(frozen=True, slots=True)
class Slotted:
    values: torch.Tensor


class Picky:
    """Its pickling hooks need a real tensor."""

    def __init__(self, values):
        self.values = values

    def __getstate__(self):
        return self.values.neg()

    def __setstate__(self, state):
        self.values = state.neg()


Pair = collections.namedtuple("Pair", "values other")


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


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_sparse_tensor_arrives_as_it_was(mode):
    sparse = nn.Parameter(torch.eye(3).to_sparse())
    with mode():
        call = taken(torch.neg, sparse)
    sparse.data.values().zero_()
    (copy,) = unpacked(call).args
    assert copy.is_sparse and torch.equal(copy.to_dense(), torch.eye(3))
    assert type(copy) is nn.Parameter and copy.requires_grad


def test_a_zero_tensor_without_memory_arrives():
    (copy,) = unpacked(taken(torch.neg, torch._efficientzerotensor(50))).args
    assert copy.tolist() == [0] * 50


def test_a_tensor_arrives_with_its_attributes():
    tensor = torch.ones(2)
    tensor.scale, tensor.itself = torch.tensor(3.0), tensor
    call = taken(torch.neg, tensor)
    tensor.scale.zero_()
    (copy,) = unpacked(call).args
    assert copy.scale == 3 and copy.itself is copy


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Batch, lambda held: held.values),
        (Slotted, lambda held: held.values),
        (Picky, lambda held: held.values),
        (lambda t: Pair(t, None), lambda held: held.values),
        (lambda t: Batch([Batch({"t": t})]), lambda held: held.values[0].values["t"]),
        (lambda t: collections.defaultdict(list, t=t), lambda held: held["t"]),
        (lambda t: collections.OrderedDict(t=t), lambda held: held["t"]),
        (lambda t: functools.partial(torch.clone, t), lambda held: held()),
        (lambda t: types.MethodType(lambda self: self.values, Batch(t)), lambda held: held()),
    ],
)
def test_a_tensor_inside_an_object_arrives_as_it_was(wrap, unwrap):
    tensor = torch.ones(2)
    call = taken(torch.neg, wrap(tensor))
    tensor.zero_()
    assert unwrap(unpacked(call).args[0]).tolist() == [1, 1]


def test_arrays_sets_and_generators_arrive_as_they_were():
    array, names, generator = np.zeros(2), {"a"}, torch.Generator().manual_seed(1)
    call = taken(torch.neg, array, names, generator=generator)
    array += 1
    names.clear()
    drawn = torch.rand(2, generator=generator)
    call = unpacked(call)
    assert (call.args[0].tolist(), call.args[1]) == ([0, 0], {"a"})
    assert torch.equal(torch.rand(2, **call.kwargs), drawn)


def test_equal_tensors_of_one_byte_stay_apart():
    first, second = unpacked(taken(torch.eq, torch.tensor(True), torch.tensor(True))).args
    first.fill_(False)
    assert second


def test_only_tensors_that_shared_memory_share_it():
    whole = torch.zeros(4)
    call = unpacked(taken(torch.add, whole[1:], [whole], apart=whole.clone()))
    tail, (copy,) = call.args
    tail.add_(1)
    assert copy.tolist() == [0, 1, 1, 1]
    assert call.kwargs["apart"].tolist() == whole.tolist() == [0] * 4


def test_a_batch_arrives_without_its_data_set():
    data = torch.arange(float(LARGE))
    (copy,) = unpacked(taken(torch.neg, data[5:7])).args
    assert copy.tolist() == [5, 6] and copy.untyped_storage().nbytes() < 100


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


def test_a_function_around_a_modules_method_uses_the_copy():
    def twice(function, factor=2):
        def wrapper(x, again=True):
            return wrapper(x, again=False) if again else factor * function(x)

        return wrapper

    model, x = nn.Linear(1, 1), torch.ones(1)
    model.forward = twice(model.forward)
    call, expected = taken(model, x), model(x)
    model.bias.data += 1
    copy = unpacked(call).callee
    assert torch.equal(copy(x), expected)
    copy.bias.data += 1
    assert torch.equal(copy(x), model(x))


def test_a_compiled_part_arrives_as_the_module_that_it_was_made_from():
    part = nn.Linear(1, 1)
    model = nn.Sequential(torch.compile(part, backend="eager"), part)
    copy = unpacked(taken(model, torch.ones(1))).callee
    assert copy[0] is copy[1] and type(copy[0]) is nn.Linear


@pytest.mark.parametrize("rows", [4, LARGE])
@pytest.mark.parametrize(
    ("op", "written"),
    [(lambda t: t.add_(1), (0,)), (lambda t: t.data.add_(1), (0,)), (lambda t: t + 1, ())],
)
def test_a_returned_argument_counts_as_written_only_if_it_was(op, written, rows):
    batch = torch.zeros(rows, 2)[:2]
    batch[0, 0] = torch.nan
    before = Before(Walk([batch, op]), [])
    op(batch)
    assert before.written(batch, in_place=False) == written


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
