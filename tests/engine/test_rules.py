"""Each rule of the forward pass: where it fires, and where it must not."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import compliance


def is_subclass(tensor):
    return type(tensor) is not torch.Tensor


@torch.library.custom_op("compliance_tests::pour", mutates_args=("bucket",))
def pour(water: torch.Tensor, bucket: torch.Tensor) -> None:
    bucket.add_(water)


@torch.library.custom_op("compliance_tests::opaque", mutates_args=())
def opaque(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(a.numpy(force=True) * 2).add_(torch.vmap(torch.sin)(b))


def written(target, write):
    write(target)
    return target


def assign_data(target, value):
    target.data = value
    return target + 1


def swallow(read, x):
    try:
        read(x)
    except Exception:
        return x
    return x + 0


def in_inference_mode(function, x):
    with torch.inference_mode():
        return function(x)


def stats_like(x):
    return x.new_zeros(1), x.new_ones(1)


def plain_stats():
    return torch.zeros(1), torch.ones(1)


FAULTY = {
    "temporary": (lambda a, b: (a + 1).mul_(b), "mixed-inplace", "b"),
    "augmented assignment": (lambda a, b: a.clone().__isub__(b), "mixed-inplace", "b"),
    "third operand": (lambda a, b, c: (a + b).mul_(c), "mixed-inplace", "c"),
    "factory": (lambda a: torch.ones(3).div_(a), "mixed-inplace", "a"),
    "view of a factory": (lambda a: torch.ones(2, 3)[1].copy_(a), "mixed-inplace", "a"),
    "index list": (
        lambda a: torch.ones(3).index_put_([a.argsort()], torch.zeros(3)),
        "mixed-inplace",
        "a",
    ),
    "foreach": (
        lambda a, b: written([a.clone()], lambda t: torch._foreach_add_(t, [b])),
        "mixed-inplace",
        "b",
    ),
    "custom op": (lambda a: written(torch.ones(3), lambda t: pour(a, t)), "mixed-inplace", "a"),
    "running statistics": (
        lambda a: F.batch_norm(a[:, None], *plain_stats(), training=True),
        "mixed-inplace",
        "a",
    ),
    "guard on the wrong operand": (
        lambda a, b: a * b if is_subclass(a) else a.clone().mul_(b),
        "mixed-inplace",
        "b",
    ),
    "needs two subclasses": (
        lambda a, b, c: a.clone().add_(b * c) if is_subclass(b) and is_subclass(c) else a + b * c,
        "mixed-inplace",
        "b",
        "c",
    ),
    "only without grad": (
        lambda a, b: a * b if torch.is_grad_enabled() else a.clone().mul_(b),
        "mixed-inplace",
        "b",
    ),
    "only with grad": (
        lambda a, b: a.clone().mul_(b) if a.requires_grad else a * b,
        "mixed-inplace",
        "b",
    ),
    "an input, undeclared": (lambda a, b: a.add_(b), "mixed-inplace", "b"),
    "out": (lambda a: torch.neg(a, out=torch.empty(3)), "mixed-out", "a"),
    "second out": (
        lambda a: torch.sort(a, out=(torch.empty_like(a), torch.empty(3, dtype=torch.long))),
        "mixed-out",
        "a",
    ),
    "item": (lambda a: a * a.sum().item(), "item", "a"),
    "truth test": (lambda a: a if a.sum() > 0 else -a, "item", "a"),
    "float": (lambda a: a * float(a[0]), "item", "a"),
    "scalar argument": (lambda a: torch.full((2,), a.sum()), "item", "a"),
    "tensor of elements": (lambda a: torch.tensor([a[1], a[0]]), "item", "a"),
    "format": (lambda a: f"{a[0]:.2f}", "item", "a"),
    "swallowed": (lambda a: swallow(lambda t: t[0].item(), a), "item", "a"),
    "inference mode": (lambda a: in_inference_mode(lambda t: t[0].item(), a), "item", "a"),
    "numpy": (lambda a: a.detach().numpy(), "data-access", "a"),
    "asarray": (lambda a: np.asarray(a), "data-access", "a"),
    "tolist": (lambda a: a.tolist(), "data-access", "a"),
    "unbound tolist": (lambda a: torch.Tensor.tolist(a), "data-access", "a"),
    "data_ptr": (lambda a: swallow(lambda t: t.data_ptr(), a), "data-access", "a"),
    "storage": (lambda a: a.untyped_storage().nbytes(), "data-access", "a"),
    "dlpack": (lambda a: torch.from_dlpack(a), "data-access", "a"),
    "pickle": (lambda a: pickle.loads(pickle.dumps(a)), "data-access", "a"),
    "resize_": (lambda a: a.clone().resize_(2), "resize", "a"),
    "set_": (lambda a: a.new_empty(0).set_(a) * 2, "resize", "a"),
    "resizing out": (lambda a: torch.neg(a, out=a.new_empty(0)), "resize", "a"),
    "scratch": (lambda a: a + torch.empty(0).resize_(3).zero_(), "resize"),
    "scratch, detached": (lambda a: a + torch.empty(0).resize_(3).zero_().detach(), "resize"),
    "scratch out": (lambda a: a + torch.neg(torch.ones(3), out=torch.empty(0)), "resize"),
    "data of a plain tensor": (lambda a: assign_data(torch.ones(1), a), "metadata", "a"),
    "data of a subclass": (lambda a: assign_data(a.clone(), torch.ones(2, 2)), "metadata", "a"),
    "other value": (lambda a: a * (3 if is_subclass(a) else 2), "mismatch", "a"),
    "other shape": (lambda a: a[None] if is_subclass(a) else a, "mismatch", "a"),
    "other dtype": (lambda a: a.double() if is_subclass(a) else a, "mismatch", "a"),
    "other count": (lambda a: [a] * (1 + is_subclass(a)), "mismatch", "a"),
    "other number": (lambda a: 1 + is_subclass(a), "mismatch", "a"),
    "raises": (lambda a: a[5 * is_subclass(a)], "mismatch", "a"),
    "random and wrong": (lambda a: torch.rand(3) + is_subclass(a), "mismatch", "a"),
    "beside an empty": (lambda a: (a.new_empty(50), a + is_subclass(a)), "mismatch", "a"),
}

COMPLIANT = {
    "out of place": lambda a, b: (a + 1) * b,
    "target from both": lambda a, b: (a + b).mul_(b),
    "guard on the right operand": lambda a, b: a * b if is_subclass(b) else a.clone().mul_(b),
    "every method": lambda a, b: a.inner(b) + a.outer(b),
    "own input": lambda a: a.mul_(2),
    "foreach by position": lambda a, b: written(
        [a.clone(), b.clone()], lambda t: torch._foreach_mul_(t, [a, b])
    ),
    "statistics from the input": lambda a, b: F.batch_norm(
        a[:, None], *stats_like(a), weight=b[:1], training=True
    ),
    "statistics only read": lambda a: F.batch_norm(a[:, None], *plain_stats()),
    "opaque kernel": lambda a, b: opaque(a, b),
    "constants": lambda a: a * torch.tensor(2.0).item() * torch.ones(2).tolist()[0],
    "in-place views": lambda a: a.clone().unsqueeze_(0).t_().squeeze_() * 2,
    "data as an alias": lambda a: a.data * a,
    "data between constants": lambda a: a + assign_data(torch.ones(1), torch.ones(3)),
    "copies": lambda a: copy.deepcopy(a.detach()) * copy.copy(a) * copy.deepcopy(torch.ones(3)),
    "printing": lambda a: (repr(a), f"{a}", a)[-1],
    "dropout": lambda a: F.dropout(a),
    "python and numpy generators": lambda a: a * random.random() * np.random.rand(),
    "uninitialised": lambda a: (torch.empty(200), a.new_empty(200)),
    "nan": lambda a: (-a).sqrt(),
    "non-tensors": lambda a: (a.shape, "text", None, {"twice": a * 2}, slice(2)),
    "sparse": lambda a: (a.to_sparse() * 2).coalesce().to_dense().add_(a),
    "quantized": lambda a: torch.quantize_per_tensor(a.detach(), 0.1, 0, torch.quint8),
    "nested": lambda a, b: F.linear(torch.nested.nested_tensor([torch.ones(2, 3)]), a.outer(b)),
    "conjugate": lambda a: torch.fft.ifft(torch.fft.fft(a).conj()).conj().imag,
    "meta": lambda a: a.to("meta") * 2,
    "inference mode": lambda a: in_inference_mode(lambda t: t.reshape(1, 3).softmax(1), a),
    "transforms inside": lambda a: torch.func.grad(lambda t: t.sin().sum())(a),
}


@pytest.mark.parametrize("name", FAULTY)
def test_fires(name, verdict):
    function, *expected = FAULTY[name]
    result, errors = verdict(function)
    assert (result.status, errors) == ("failed", [tuple(expected)])


@pytest.mark.parametrize("name", COMPLIANT)
def test_does_not_fire(name, verdict):
    result, _ = verdict(COMPLIANT[name])
    assert (result.status, result.findings, result.reason) == ("passed", (), None)


@pytest.mark.parametrize(
    ("function", "warnings"),
    [
        (lambda a: torch.neg(a, out=torch.empty_like(a)), ["out-call"]),
        (lambda a: a + torch.neg(torch.ones(3), out=torch.empty(3)), []),
        (lambda a: a.nonzero(), ["data-dependent"]),
        (lambda a: a[a > 1], ["data-dependent"]),
        (lambda a: torch.allclose(a, a), ["data-dependent"]),
        (lambda a: a[torch.tensor([True, False, True])], []),
        (lambda a: a[a.argsort()], []),
    ],
)
def test_warnings_do_not_fail(function, warnings, verdict):
    result, _ = verdict(function)
    assert result.status == "passed"
    assert [(f.rule, f.severity) for f in result.findings] == [(w, "warning") for w in warnings]


def test_cond_is_the_compliant_branch(verdict):
    result, _ = verdict(
        lambda a: torch.cond(a.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (a,))
    )
    assert (result.status, result.findings) == ("passed", ())


def test_one_run_finds_every_fault(verdict):
    def three_faults(a):
        total = torch.zeros(3).add_(a)
        return total * a.max().item() + sum(a.tolist())

    assert verdict(three_faults)[1] == [("data-access", "a"), ("item", "a"), ("mixed-inplace", "a")]


def test_a_declared_write_is_no_fault(verdict):
    assert verdict(lambda a, b: a.add_(b), mutates=["a"])[0].status == "passed"
    assert verdict(lambda a, b: b.add_(a), mutates=["a"])[1] == [("mixed-inplace", "a")]


@pytest.mark.parametrize("operator", [torch.Tensor.add_, torch.ops.aten.add_, pour])
def test_a_schema_declares_its_writes(operator, verdict):
    assert verdict(operator, torch.ones(3), torch.ones(3))[0].status == "passed"


def test_a_written_argument_is_compared(verdict):
    def bump(a):
        a.add_(1 + is_subclass(a))

    result, _ = verdict(bump, mutates=["a"])
    assert result.findings[0].message.startswith("with a subclass `a` is")


def test_values_that_cannot_be_repeated_are_said_to_be_left_out(verdict):
    result, _ = verdict(lambda a: a * np.random.default_rng().random())
    assert result.status == "passed"
    assert result.reason == "the output differs from run to run, so it was not compared"


def test_an_op_that_fails_on_plain_tensors_is_an_error(verdict):
    result, _ = verdict(lambda a: a[7])
    assert result.status == "error"
    assert result.reason.startswith("the op fails on plain tensors: IndexError")


def test_no_tensor_is_a_skip():
    (result,) = compliance.check(torch.ones, (3,), checks=["forward"]).results
    assert (result.status, result.reason[:18]) == ("skipped", "there is no tensor")
