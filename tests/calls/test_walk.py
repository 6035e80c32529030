"""A tensor is found wherever it sits, its copy is faithful, and the caller's own is left alone."""

import collections
import dataclasses
import functools
import types
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import compliance
from compliance.calls.walk import DEEPEST_TENSOR

Pair = collections.namedtuple("Pair", "held other")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    held: object


class Slotted:
    __slots__ = ("held", "unset")

    def __init__(self, held):
        self.held = held


class Plain:
    def __init__(self, held):
        self.held, self.itself = held, self

    def get(self):
        return self.held

    def __reduce_ex__(self, protocol):
        raise TypeError("it cannot be copied in the usual way")


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError("read-only")


class Tagged(list):
    pass


def tagged(held):
    (items := Tagged([1])).held = held
    return items


def in_module(held):
    (module := nn.Identity()).held = [held]
    return module


def in_array(held):
    (array := np.empty(2, dtype=object))[1] = held
    return array


def on_tensor(held):
    (tensor := torch.zeros(1)).held = held
    return tensor


def held(box):
    return box.held


def last(box):
    return box[-1]


def called(box):
    return box()


def entry(box):
    return box["k"]


# How to put a value in, how to take it out, and the way there.
NESTS = {
    "list": (lambda v: [0, v], last, "[1]"),
    "tuple": (lambda v: (v,), last, "[0]"),
    "namedtuple": (lambda v: Pair(v, 1), held, ".held"),
    "dict": (lambda v: {"k": v}, entry, "['k']"),
    "read-only dict": (lambda v: ReadOnly(k=v), entry, "['k']"),
    "OrderedDict": (lambda v: collections.OrderedDict(k=v), entry, "['k']"),
    "defaultdict": (
        lambda v: collections.defaultdict(list, k=v),
        lambda b: b["new"] or b["k"],
        "['k']",
    ),
    "UserDict": (lambda v: collections.UserDict(k=v), entry, ".data['k']"),
    "ChainMap": (lambda v: collections.ChainMap({"k": v}), entry, ".maps[0]['k']"),
    "proxy": (lambda v: types.MappingProxyType({"k": v}), entry, "['k']"),
    "deque": (lambda v: collections.deque([v], 2), lambda b: b[b.maxlen - 2], "[0]"),
    "key": (lambda v: {Plain(v): 1}, lambda b: next(iter(b)).held, ".keys()[0].held"),
    "set": (lambda v: {Plain(v)}, lambda b: next(iter(b)).held, "[0].held"),
    "frozenset": (lambda v: frozenset([Plain(v)]), lambda b: next(iter(b)).held, "[0].held"),
    "slice": (lambda v: slice(v), lambda b: b.stop, ".stop"),
    "dataclass": (Frozen, held, ".held"),
    "slots": (Slotted, held, ".held"),
    "object": (Plain, lambda b: b.itself.held, ".held"),
    "namespace": (lambda v: types.SimpleNamespace(held=v), held, ".held"),
    "list attribute": (tagged, held, ".held"),
    "module": (in_module, lambda b: b.held[0], ".held[0]"),
    "array": (in_array, last, "[1]"),
    "tensor attribute": (on_tensor, held, ".held"),
    "method": (lambda v: Plain(v).get, called, ".held"),
    "partial": (lambda v: functools.partial(lambda a: a, v), called, ".args[0]"),
    "partial keyword": (lambda v: functools.partial(lambda a: a, a=v), called, ".keywords['a']"),
    "default": (lambda v: lambda b=1, a=v: a, called, ".a"),
    "keyword default": (lambda v: lambda b=1, *, a=v: a, called, ".a"),
}


def forward(function, *args, **options):
    (result,) = compliance.check(function, args, checks=["forward"], **options).results
    return result


def faults(result):
    return [(finding.rule, *finding.wrapped) for finding in result.findings]


def levels(box, nests):
    found = [box]
    for nest in nests:
        found.append(NESTS[nest][1](found[-1]))
    return found


def check_hidden(nests, op):
    box = operand = torch.arange(3.0)
    for nest in reversed(nests):
        box = NESTS[nest][0](box)
    before = levels(box, nests)
    result = forward(lambda x, box: op(x, levels(box, nests)[-1]), torch.ones(3), box)
    assert list(map(id, levels(box, nests))) == list(map(id, before))
    assert (type(operand), operand.tolist(), operand._version) == (torch.Tensor, [0, 1, 2], 0)
    return result


@pytest.mark.parametrize("nest", NESTS)
def test_a_correct_op_passes_without_a_note(nest):
    result = check_hidden([nest], lambda x, operand: x * operand.mul_(2))
    assert (result.status, result.reason) == ("passed", None)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(list(NESTS)), min_size=1, max_size=8))
def test_a_fault_is_found_in_any_nest(nests):
    result = check_hidden(nests, lambda x, operand: (x + 1).mul_(operand.add_(1)))
    assert faults(result) == [("mixed-inplace", "box" + "".join(NESTS[n][2] for n in nests))]


@pytest.mark.parametrize("decorate", [lambda f: f, torch.no_grad()])
def test_the_ops_own_default_is_an_argument(decorate):
    @decorate
    def scale(x, weight=torch.ones(3)):  # noqa: B008
        return (x + 1).mul_(weight)

    assert faults(forward(scale, torch.ones(3))) == [("mixed-inplace", "weight")]


def test_a_closures_tensor_is_a_constant():
    weight = torch.ones(3)
    assert forward(lambda x: (x + 1).mul_(weight), torch.ones(3)).status == "passed"


def test_a_tensors_method_works_on_a_copy():
    total = torch.zeros(3)
    assert forward(total.add_, torch.ones(3)).status != "error"
    assert total.tolist() == [0, 0, 0]


def test_a_weak_reference_follows_the_copy():
    model = nn.Sequential(nn.Linear(3, 3))
    model[0].parent = weakref.ref(model)
    result = forward(lambda m, x: (x + 1).mul_(m[0].parent()[0].bias), model, torch.ones(3))
    assert faults(result) == [("mixed-inplace", "m.0.bias")]


def test_an_object_without_tensors_keeps_its_identity_and_its_state():
    config = Plain([1])

    def op(x, given):
        assert given is config
        given.held.append(2)
        given.cache = x
        return x + 1

    assert forward(op, torch.ones(3), config).status == "passed"
    assert vars(config) == {"held": [1], "itself": config}


def test_what_cannot_be_taken_apart_is_named_and_restored():
    tensor = torch.ones(3)
    result = forward(
        lambda x, view: x * sum(t.mul_(1.5) > 0 for t in view),
        torch.ones(3),
        {"k": tensor}.values(),
    )
    assert "`view` were not wrapped, as a dict_values cannot be copied" in result.reason
    assert tensor.tolist() == [1, 1, 1]


@pytest.mark.parametrize("make", [lambda: iter([torch.ones(3)]), nn.Linear(3, 3).parameters])
def test_an_iterator_of_tensors_is_refused_before_it_is_used(make):
    result = forward(lambda tensors: sum(tensors), iterator := make())
    assert result.status == "error" and "pass a list" in result.reason
    assert next(iterator) is not None


def nested(value, depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), value)


def test_the_depth_has_a_limit():
    def op(x, box):
        return (x + 1).mul_(functools.reduce(lambda b, _: b[0], range(DEEPEST_TENSOR - 1), box))

    assert forward(op, torch.ones(3), nested(torch.ones(3), DEEPEST_TENSOR - 1)).status == "failed"
    with pytest.raises(compliance.UsageError, match="more than 500 levels"):
        forward(len, nested(torch.ones(1), 1000))
    assert forward(lambda x, box: x.item(), torch.ones(1), nested(0, 5000)).status == "failed"
    assert "500 levels" in forward(lambda x: nested(x, 1000), torch.ones(1)).reason


def parameter():
    made = nn.Parameter(torch.ones(3))
    made.grad = torch.full((3,), 2.0)
    return made


def test_a_grad_is_there_and_is_wrapped_with_its_tensor():
    assert faults(forward(lambda p: p / p.grad.norm().item(), parameter())) == [("item", "p")]
    report = compliance.check(lambda p: p - p.grad, (parameter(),), checks="all")
    assert report.ok, str(report)


def test_an_optimizer_steps_on_copies():
    weight, seen = parameter(), []
    optimizer = torch.optim.SGD([weight], lr=0.5, momentum=0.5)
    optimizer.step()

    def step(optimizer):
        optimizer.step()
        (copy,) = optimizer.param_groups[0]["params"]
        seen.append(copy.detach().sum().item())

    forward(step, optimizer)
    assert set(seen) == {-4.5}  # with the momentum, which is kept under the parameter as a key
    assert weight.tolist() == [0, 0, 0] and weight.grad.tolist() == [2, 2, 2]


def test_attributes_are_there_in_every_check():
    x = torch.rand(3, requires_grad=True)
    x.scale, x.shift = 2.0, torch.ones(3)
    report = compliance.check(lambda x: x * x.scale + x.shift, (x,), checks="all")
    assert report.ok, str(report)
    assert [r.status for r in report.results[:3]] == ["passed"] * 3


class Marked(torch.Tensor):
    pass


class MarkedParameter(nn.Parameter):
    pass


@pytest.mark.parametrize(
    "make", [lambda t: t.as_subclass(Marked), lambda t: MarkedParameter(t, False)]
)
def test_a_subclass_keeps_its_class_layout_and_shared_memory(make):
    whole = torch.zeros(3, 4)
    part = make(whole[:, ::2])
    part.tag = "kept"

    def op(whole, part):
        whole.add_(1)
        assert (type(part), part.stride(), part.tag) == (kind, (4, 2), "kept")
        assert part.sum() == 6

    kind = type(part)
    assert forward(op, whole, part).status == "passed"


def test_a_dispatch_subclass_is_copied_with_its_insides():
    pair = TwoTensor(torch.ones(3), torch.ones(3))
    assert forward(lambda x, pair: pair.add_(1).a * x, torch.ones(3), pair).status == "passed"
    assert pair.a.tolist() == pair.b.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("pack", "unpack", "name"),
    [
        (lambda t: (t, t), lambda a, b: (a, b), "args[1]"),
        (lambda t: ([t, t],), lambda box: box, "args[0][1]"),
        (lambda t: (Pair(t, t),), lambda box: box, "args[0].other"),
        (lambda t: ([t],) * 2, lambda a, b: (*a, *b), "args[1][0]"),
    ],
)
def test_a_tensor_that_is_passed_twice_is_mixed_with_itself(pack, unpack, name):
    def op(write):
        return lambda *args: write(unpack(*args)[0] + 1, unpack(*args)[1])

    args = pack(torch.ones(3))
    assert faults(forward(op(torch.Tensor.mul_), *args)) == [("mixed-inplace", name)]
    assert (forward(op(torch.mul), *args).status, forward(op(torch.mul), *args).reason) == (
        "passed",
        None,
    )


def test_an_op_that_needs_one_tensor_twice_says_so():
    def op(a, b):
        assert a is b
        return a * b

    result = forward(op, *[torch.ones(3)] * 2)
    assert result.status == "passed" and "not mixed with itself" in result.reason


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].bias = model[0].bias
    result = forward(lambda m: (m[0].bias * 2).add_(m[1].bias), model)
    assert (result.status, result.reason) == ("passed", None)
