"""Applies one repair to a generated program, without the runs of `fix`, and compares the two."""

import importlib
import itertools
import math
import random
import sys
import types
import warnings
from textwrap import dedent

import pytest
import torch

from compliance.fix.files import Files
from compliance.fix.spot import Spot
from compliance.fix.state import Fault, State
from compliance.fix.syntax.source import Refusal
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.footprints import Footprints
from compliance.model import Finding, Result
from tests.versions import HAS_TORCHSCRIPT

HEADER = (
    "import math\n\nimport torch\nimport torch.nn.functional as F\nfrom torch import Tensor\n\n\n"
)
MARK = "  # here"
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
DTYPES = (*FLOATS, torch.uint8, torch.int64, torch.bool)
SHAPES = ((), (3,), (0,), (3, 3), (2, 3), (0, 3), (2, 3, 3), (2, 3, 2, 3))


class Draw(random.Random):
    """The random choices of one test."""

    def tensor(self, shape=None, dtypes=DTYPES, finite=False):
        shape = self.choice(SHAPES) if shape is None else tuple(shape)
        dtype = self.choice(dtypes)
        special = (
            [0.0] if finite or not dtype.is_floating_point else [0.0, math.nan, math.inf, -math.inf]
        )
        share, scale = self.choice([0, 0, 0.3]), self.choice([1, 1, 60])
        values = [
            self.choice(special) if self.random() < share else self.gauss(0, 2) * scale
            for _ in range(math.prod(shape))
        ]
        tensor = torch.tensor(values, dtype=torch.float64).reshape(shape)
        tensor = (
            tensor > 0
            if dtype is torch.bool
            else (tensor.abs() if dtype is torch.uint8 else tensor).to(dtype)
        )
        order = self.sample(range(len(shape)), len(shape))  # channels_last is one of these
        back = [order.index(dim) for dim in range(len(shape))]
        return tensor.permute(order).contiguous().permute(back)

    def operand(self, shape, dtypes=DTYPES, numbers=False):
        """Mostly one that broadcasts to the shape, and at times one that does not."""
        if numbers and self.random() < 0.25:
            return self.choice([2, -0.5, 0])
        shape = list(shape)
        ones = [self.choice([1, size]) for size in shape]
        return self.tensor(
            self.choice([shape, shape, ones, shape[1:], [], [1, *shape], [2, *shape]]), dtypes
        )


class Program:
    def __init__(self, folder, source):
        self._folder, self.source = folder, HEADER + dedent(source).strip("\n") + "\n"
        self.old, self._path = self._load(self.source)

    def _load(self, text):
        """From a file, as TorchScript reads the source."""
        path = self._folder / f"program_{len(list(self._folder.iterdir()))}.py"
        path.write_text(text)
        module = sys.modules[path.stem] = types.ModuleType(path.stem)
        module.__file__ = str(path)
        exec(compile(text, str(path), "exec"), vars(module))
        return module, path

    def edits(self, repair, example, rule="mixed-inplace", function_class=None):
        """What the repair proposes for the marked line, once `f` has run on the example."""
        footprints = Footprints()
        with footprints.following(None), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = self.old.f(*map(_copy, example))
            if getattr(result, "requires_grad", False) and "backward" in self.source:
                result.backward(torch.ones_like(result))
        line = next((n for n, it in enumerate(self.source.splitlines(), 1) if MARK in it), None)
        place = {"file": str(self._path), "line": line, "function_class": function_class}
        case = Result(op="f", check="vmap", device="cpu", dtype="float32", status="failed")
        fault = Fault([(case, Finding(rule=rule, message="", **place))])
        state = State(Copy((), {}, None), (), {"f": footprints})
        module = importlib.import_module(f"compliance.fix.repairs.{repair}")
        return [it for it in module.edits(Spot(Files(self._folder), state, fault)) if it.is_sound]

    def safe_edits(self, *args, **kwargs):
        try:
            return [it for it in self.edits(*args, **kwargs) if not it.assumptions]
        except Refusal:
            return []

    def assert_same(self, edit, calls, *, strides=True):
        """On every call that the old code takes. A shape that it refuses is still refused."""
        text = edit.text.decode()
        new, taken = self._load(text)[0], 0
        for args in calls:
            for grad in (False, True):
                before, after = (_observe(it.f, args, grad, strides) for it in (self.old, new))
                if isinstance(before, Exception):
                    is_of_shape = any(it in str(before) for it in ("shape", "size", "dimension"))
                    assert isinstance(after, Exception) or not is_of_shape, (text, args, before)
                    continue
                assert not isinstance(after, Exception), f"{text}\n{args}\n{after!r}"
                taken += 1
                _assert_close(after, before, args, lambda it: f"{text}\n{args}\n{it}")  # noqa: B023
        assert taken, f"the old code took none of the calls:\n{self.source}"
        captures = [torch.jit.script] if HAS_TORCHSCRIPT else []
        if torch.__version__ > "2.7":  # before, a symbolic trace cannot pass on a dtype or a device
            captures.append(torch.fx.symbolic_trace)
        for capture in captures:
            assert _takes(capture, new.f) or not _takes(capture, self.old.f), text
        return new

    @staticmethod
    def assert_batches(new, example):
        """With each tensor batched alone, and with all."""
        places = [i for i, it in enumerate(example) if torch.is_tensor(it)]
        for batched in (places, *([it] for it in places)):
            other = [_shuffled(it) if i in batched else it for i, it in enumerate(example)]
            given = [
                torch.stack(pair) if i in batched else pair[0]
                for i, pair in enumerate(zip(example, other, strict=True))
            ]
            dims = tuple(0 if i in batched else None for i in range(len(example)))
            with torch.no_grad():
                expected = torch.stack([new.f(*map(_copy, row)) for row in (example, other)])
                actual = torch.vmap(new.f, dims)(*map(_copy, given))
            torch.testing.assert_close(actual, expected, equal_nan=True)


def _shuffled(tensor):
    return tensor.flatten().flip(0).view(tensor.shape)


def _copy(value):
    return (
        value.detach().clone().requires_grad_(value.requires_grad)
        if torch.is_tensor(value)
        else value
    )


def _takes(capture, function):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            capture(function)
    except Exception:
        return False
    return True


def _observe(function, args, grad, strides):
    leaves = [
        it.detach().clone().requires_grad_(grad and it.is_floating_point())
        if torch.is_tensor(it)
        else it
        for it in args
    ]
    given = [it.clone() if torch.is_tensor(it) else it for it in leaves]
    tensors = [it for it in given if torch.is_tensor(it)]
    torch.manual_seed(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = function(*given)
    except Exception as error:
        return error
    if not torch.is_tensor(result):
        return {"result": result}
    seen = {"result": result.detach(), "arguments": [it.detach() for it in tensors]}
    seen["needs grad"] = result.requires_grad
    if result.numel():
        memory = result.untyped_storage().data_ptr()
        seen["aliases"] = [it.untyped_storage().data_ptr() == memory for it in tensors]
        seen["strides"] = [
            it
            for it, size in zip(result.stride(), result.shape, strict=True)
            if size > 1 and strides
        ]
    inputs = [it for it in leaves if torch.is_tensor(it) and it.requires_grad]
    if result.requires_grad:
        try:
            seen["gradients"] = torch.autograd.grad(
                result, inputs, torch.ones_like(result), materialize_grads=True
            )
        except RuntimeError as error:
            return RuntimeError(type(error).__name__)  # no backward to keep
    return seen


def _assert_close(actual, expected, args, message):
    """As precise as the coarsest float that went in."""
    dtypes = [it.dtype for it in args if torch.is_tensor(it) and it.is_floating_point()]
    eps = max(torch.finfo(it).eps for it in (*dtypes, torch.float32))
    torch.testing.assert_close(
        actual, expected, rtol=16 * eps, atol=16 * eps, equal_nan=True, msg=message
    )


@pytest.fixture
def program(tmp_path):
    yield lambda source: Program(tmp_path.resolve(), source)
    for number in itertools.count():
        if not sys.modules.pop(f"program_{number}", None):
            break


@pytest.fixture(params=range(12))
def draw(request):
    return Draw(f"{request.function.__name__} {request.param}")
