"""A loop's calls are recognised quickly, which must not hide the one that differs."""

import pytest
import torch
from torch import nn

from compliance.watch.journal import Test as Position
from compliance.watch.patches import Patches
from compliance.watch.recorder import MIB, Limits, Recorder
from compliance.watch.scope import Scope
from tests.versions import needs_torchscript

REPEATS = 40
x = torch.ones(3)


def function(*args, **kwargs):
    return 0


class Layer(nn.Module):
    fast = False

    def forward(self, *args, **kwargs):
        return 0


class Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *args):
        return torch.zeros(())


@pytest.fixture
def recorder():
    scope = Scope([__name__, f"{__name__}:function"], [], [])
    recorder = Recorder(Limits(8, MIB, 256), scope)
    recorder.attend(Position(0, "test"))
    with Patches(scope, recorder):
        yield recorder
    recorder.close()


def distinct(recorder):
    return sum(len(page.seen) for page in recorder.journal.pages.values())


def after_a_loop(recorder, usual, odd):
    for _ in range(REPEATS):
        usual()
    assert distinct(recorder) == 1
    odd()
    return distinct(recorder)


@pytest.mark.parametrize("make", [lambda: function, Layer, lambda: Function.apply])
@pytest.mark.parametrize(
    "odd",
    [
        (torch.ones(4), 1, "sum"),
        (x.double(), 1, "sum"),
        (x.clone().requires_grad_(), 1, "sum"),
        (x, 2, "sum"),
        (x, True, "sum"),
        (x, x, "sum"),
        (x, 1, "mean"),
        (x, 1),
        (x, 1, "sum", None),
    ],
)
def test_other_arguments_are_seen(recorder, make, odd):
    op = make()
    assert after_a_loop(recorder, lambda: op(x, 1, "sum"), lambda: op(*odd)) == 2


@pytest.mark.parametrize("odd", [{}, {"dim": 1}, {"axis": 0}, {"dim": 0, "keep": True}])
def test_other_keywords_are_seen(recorder, odd):
    assert after_a_loop(recorder, lambda: function(x, dim=0), lambda: function(x, **odd)) == 2


def test_a_list_that_has_grown_is_seen(recorder):
    given = [x]
    assert after_a_loop(recorder, lambda: function(given), lambda: given.append(x)) == 1
    function(given)
    assert distinct(recorder) == 2


@pytest.mark.parametrize("change", [Layer.eval, lambda layer: setattr(layer, "fast", True)])
def test_a_changed_module_is_seen(recorder, change):
    layer = Layer()
    assert after_a_loop(recorder, lambda: layer(x), lambda: change(layer)) == 1
    layer(x)
    assert distinct(recorder) == 2


def test_the_one_odd_layer_of_a_deep_model_is_seen(recorder):
    class Stack(nn.ModuleList):
        def forward(self, x):
            return [layer(x) for layer in self] + [self[0](x.double())]

    stack = Stack(Layer() for _ in range(300))
    stack[-1].fast = True
    stack(x)
    assert distinct(recorder) == 1 + 3
    assert not recorder.journal.unread


def test_other_values_are_the_same_call(recorder):
    assert after_a_loop(recorder, lambda: function(x), lambda: function(x + 1)) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", [lambda: function, Layer])
def test_a_tensor_without_a_shape_does_not_disturb_the_test(recorder, make):
    op, nested = make(), torch.nested.nested_tensor([x, torch.ones(2)])
    assert after_a_loop(recorder, lambda: op(x), lambda: op(nested)) == 1
    assert len(recorder.journal.unread) == 1


def test_a_function_mode_sees_nothing_of_ours(recorder):
    seen = []

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    def spied_on(longer=torch.ones(4)):  # noqa: B008
        with Spy():
            function(x)
            function(longer)

    assert after_a_loop(recorder, lambda: function(x), spied_on) == 2
    assert seen == []


@needs_torchscript
@pytest.mark.parametrize("pack", [lambda t: t, lambda t: {"t": t}, lambda t: (t, nn.PReLU())])
def test_tracing_after_a_loop_raises_no_warning(recorder, recwarn, pack):
    def trace():
        torch.jit.trace(lambda t: t + function(pack(t)), x, check_trace=False)

    assert after_a_loop(recorder, lambda: function(pack(x)), trace) == 1
    assert not [w for w in recwarn if issubclass(w.category, torch.jit.TracerWarning)]


def test_a_child_that_its_parent_changes_is_seen_each_way(recorder):
    class Parent(nn.Module):
        def __init__(self):
            super().__init__()
            self.child = Layer()

        def forward(self, x):
            for fast in (False, True):
                self.child.fast = fast
                self.child(x)

    Parent()(x)
    assert distinct(recorder) == 1 + 2
