"""Tensors mix wherever they sit, and the caller gets everything back as it was."""

import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
import torch
from torch import nn

import compliance
from tests.versions import needs_torchscript

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    a: torch.Tensor
    b: torch.Tensor


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(3))
        self.register_buffer("shift", torch.ones(3))

    def forward(self, x):
        assert isinstance(self.scale, nn.Parameter) or not self.scale.requires_grad
        return (x * self.scale).add_(self.shift)


@pytest.mark.parametrize(
    ("pack", "unpack", "name"),
    [
        (lambda a, b: [a, b], tuple, "box[1]"),
        (lambda a, b: {"a": a, "b": (b,)}, lambda box: (box["a"], *box["b"]), "box['b'][0]"),
        (Pair, tuple, "box.b"),
        (Slotted, lambda box: (box.a, box.b), "box.b"),
        (lambda a, b: types.SimpleNamespace(a=a, b=b), lambda box: (box.a, box.b), "box.b"),
    ],
)
def test_containers(pack, unpack, name, verdict):
    def function(box):
        a, b = unpack(box)
        return a.clone().add_(b)

    assert verdict(function, pack(torch.ones(3), torch.ones(3)))[1] == [("mixed-inplace", name)]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Shifted(), "shift"),
        (Shifted().forward, "shift"),
        (nn.Sequential(nn.Identity(), Shifted()), "1.shift"),
        (functools.partial(Shifted()), "shift"),
    ],
)
def test_modules(function, name, verdict):
    assert verdict(function, torch.ones(3))[1] == [("mixed-inplace", name)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 2),
        lambda: nn.BatchNorm1d(3).eval(),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)),
    ],
)
def test_compliant_modules(make):
    report = compliance.check(make(), [torch.rand(4, 3)])
    assert report.ok, str(report)
    assert report.results[1].status == "passed"


def test_a_tensor_passed_twice_is_one_tensor(verdict):
    x = torch.ones(3)
    assert verdict(lambda a, b: a.clone().add_(b) if a is b else None, x, x)[0].status == "passed"


def test_views_of_one_tensor_still_share_memory(verdict):
    def function(whole, part):
        whole.zero_()
        assert torch.equal(part, torch.zeros(2))

    whole = torch.ones(3)
    assert verdict(function, whole, whole[1:])[0].status == "passed"


def test_what_cannot_be_wrapped_is_named(verdict):
    class Tagged(torch.Tensor):
        tag = 2

    result, _ = verdict(lambda a, b: a * b.tag, torch.ones(3), torch.ones(3).as_subclass(Tagged))
    assert result.status == "passed"
    assert result.reason.endswith("`b`")


def test_a_wrapper_that_an_op_caches_misleads_no_later_run(verdict):
    cache = []

    def function(a, b):
        if type(b) is not torch.Tensor:
            cache.append(b.new_ones(3))
            return a * b
        return a.clone().mul_(cache[0] if cache else 1) * b

    assert verdict(function)[0].findings == ()


@pytest.mark.parametrize("captured", [False, True])
def test_the_callers_module_is_untouched(captured):
    norm = nn.BatchNorm1d(3)
    before = {name: value.clone() for name, value in norm.state_dict().items()}
    compliance.check((lambda x: norm(x)) if captured else norm, [torch.rand(4, 3)])
    torch.testing.assert_close(dict(norm.state_dict()), before, rtol=0, atol=0)
    assert norm.weight.grad is None


def test_the_callers_tensors_and_state_are_untouched():
    def messy(x, items, generator):
        items.append(random.random() + np.random.rand())
        torch.set_default_dtype(torch.float64)
        return x.mul_(torch.rand(3, generator=generator, dtype=x.dtype) + torch.rand(3).float())

    def state():
        generators = torch.get_rng_state().tolist(), generator.get_state().tolist()
        return generators, random.getstate(), np.random.get_state()[1].tolist(), x.tolist()

    x, items, generator = torch.ones(3, requires_grad=True), [], torch.Generator()
    before = state()
    with torch.no_grad():
        report = compliance.check(messy, (x, items, generator))
        assert not torch.is_grad_enabled()
    assert [result.status for result in report.results] == ["passed"] * 3
    assert (state(), items, x.grad) == (before, [], None)
    assert torch.get_default_dtype() is torch.float32
    assert "data" not in vars(torch.Tensor)


@pytest.mark.parametrize("context", [torch.inference_mode, torch.autograd.detect_anomaly])
@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_the_callers_modes_change_no_verdict(context):
    x = torch.rand(3, requires_grad=True)
    with context():
        report = compliance.check(torch.sin, [x])
    assert [result.status for result in report.results] == ["passed"] * 3


def compiled_in_place(module):
    module.compile(backend="eager")
    return module


def with_compiled_forward(module):
    module.forward = torch.compile(module.forward, backend="eager")
    return module


@pytest.mark.parametrize(
    "compiled",
    [
        lambda module: torch.compile(module, backend="eager"),
        lambda module: nn.Sequential(torch.compile(module, backend="eager")),
        lambda module: torch.compile(module.forward, backend="eager"),
        compiled_in_place,
        with_compiled_forward,
    ],
)
def test_the_parameters_of_a_compiled_module_are_mixed(compiled):
    class Biased(nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return (x * 2).add_(self.bias)

    (finding,) = compliance.check(compiled(Biased()), (torch.ones(3),), checks=["forward"]).findings
    assert finding.rule == "mixed-inplace"
    assert finding.wrapped[0].endswith("bias")


def decorated(method):
    @functools.wraps(method)
    def call(*args):
        return method(*args)

    return call


class Tied(nn.Module):
    """Reaches its own bias through a closure."""

    def __init__(self, how, add):
        super().__init__()
        self.bias = bias = nn.Parameter(torch.ones(3))
        self.register_buffer("calls", torch.zeros(()))
        self.add, self.finish = add, nn.Identity()
        if how == "hook":
            self.finish.register_forward_hook(lambda module, args, out: self.shift(out))
        else:
            del self.finish
            self.finish = {
                "lambda": lambda x: self.shift(x),
                "parameter": lambda x: add(x, bias),
                "decorators": decorated(decorated(self.shift)),
                "partial": decorated(functools.partial(Tied.shift, self)),
            }[how]

    def shift(self, x):
        self.calls += 1
        return self.add(x, self.bias)

    def forward(self, x):
        return self.finish(x * 2)


@pytest.mark.parametrize("how", ["lambda", "parameter", "decorators", "partial", "hook"])
def test_a_modules_closures_use_its_copy(how):
    faulty, repaired = Tied(how, torch.Tensor.add_), Tied(how, torch.add)
    (finding,) = compliance.check(faulty, (torch.ones(3),), checks=["forward"]).findings
    assert (finding.rule, finding.wrapped) == ("mixed-inplace", ("bias",))
    report = compliance.check(repaired, (torch.ones(3),))
    assert [result.status for result in report.results] == ["passed"] * 3
    assert faulty.calls == repaired.calls == 0


@needs_torchscript
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_script_module_says_that_its_parameters_stay_plain():
    module = torch.jit.script(nn.Linear(3, 3))
    (result,) = compliance.check(module, (torch.ones(3),), checks=["forward"]).results
    assert result.status == "passed"
    assert "ScriptModule were not wrapped" in result.reason
