"""Each part of the comparison refutes the change that it is there for, and accepts the right one.

It runs in this process, on two texts of one module.
"""

import importlib.util
import itertools
import sys
from textwrap import dedent

import pytest

from compliance.fix.assumptions import Waiver
from compliance.fix.trial.agreement import Part, compare_with
from compliance.fix.trial.behaviour import behaviour_of
from compliance.fix.trial.variations import Topic
from compliance.options import Options
from opinfo import OpInfo, SampleInput
from tests.versions import needs_torchscript

IMPORTS = "import enum\nfrom typing import Literal, Optional\n\nimport torch\n\n"
_numbers = itertools.count()


def function(body, options=""):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"def f(x: torch.Tensor, w: torch.Tensor{options}):\n{lines}"


MODULE = """
class M(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inplace = False
        self.register_buffer("scale", torch.tensor(2.0))

    def forward(self, x: torch.Tensor, w: torch.Tensor):
        {}

f = M()
"""
MODES = "class Mode(enum.Enum):\n    A = 1\n    B = 2\n\n"
CALLER = "def f(x, w, **unscriptable):\n    return helper(x, w)\n"
# Each has the text around an expression or a step, the old one, a wrong one, and where that shows.
CASES = {
    "float16": (
        function("return {}"),
        "x.float().square().sqrt()",
        "(x.square() if x.dtype == torch.half else x.float().square()).float().sqrt()",
        "float16",
    ),
    "uint8": (function("return {}"), "x / 2 + x / 2", "(x + x) / 2", "with uint8"),
    "channels_last": (
        function("return {}"),
        "x.clone()",
        "x.contiguous() if x.stride(1) == 1 and x.stride(0) > 1 else x.clone()",
        "with channels_last",
    ),
    "strides": (function("return {}"), "x * 2", "(x * 2).contiguous()", "the output has strides"),
    "a flag": (function("return {}", ", flag=False"), "-x if flag else x", "x", "flag=True"),
    "a number": (function("return {}", ", shift=0.0"), "x + shift", "x + 0.0", "shift=0.5"),
    "an optional number": (
        function("return x * 2 if n is None else {}", ", n: 'Optional[int]' = None"),
        "x * n",
        "x + n",
        "n=1",
    ),
    "a literal": (
        function("return {}", ", how: Literal['a', 'b'] = 'a'"),
        "x * 2 if how == 'a' else x * 3",
        "x * 2",
        "how='b'",
    ),
    "an enum": (
        MODES + function("return {}", ", mode=Mode.A"),
        "x * mode.value",
        "x * 1",
        "Mode.B",
    ),
    "inplace": (
        function("return {}", ", inplace=False"),
        "x.mul_(2) if inplace else x * 2",
        "x * 2",
        "with inplace=True",
    ),
    "a module's inplace": (
        MODULE,
        "return x.mul_(2) if self.inplace else x * 2",
        "return x * 2",
        "self.inplace=True",
    ),
    "training": (MODULE, "return x * (2 + self.training)", "return x * 3", "self.training=False"),
    "two calls": (
        function("{}.clamp_(-0.5, 0.5)\nreturn x * w"),
        "w.data",
        "w.detach()",
        "called twice, its backward raises",
    ),
    "a shape that does not fit": (
        function("y = x * 2\n{}\nreturn y"),
        "y += w",
        "y = (y + w).to(y.dtype)",
        "no longer raises RuntimeError",
    ),
    "a raise of the user's for an option": (
        function("{}\nreturn x * 2", ", n: int = 1"),
        "assert n > 0",
        "pass",
        "n=0, the call no longer raises AssertionError",
    ),
    "TorchScript": (
        function("return {}"),
        "x.to(torch.empty(0).dtype)",
        "x.to(torch.get_default_dtype())",
        "TorchScript no longer takes",
    ),
    "TorchScript of a module": (
        MODULE,
        "return x.float()",
        "return x.to(torch.get_default_dtype())",
        "TorchScript no longer takes",
    ),
    "TorchScript of a helper": (
        function("return {}").replace("def f", "def helper") + CALLER,
        "x * 2",
        "x * (3 if torch.jit.is_scripting() else 2)",
        "helper` no longer gives the same under TorchScript",
    ),
}


@pytest.fixture
def compare(tmp_path, monkeypatch):
    name = f"compared_{next(_numbers)}"

    def op_in(text, shape):
        path = tmp_path / f"text_{next(_numbers)}.py"
        path.write_text(IMPORTS + dedent(text))
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return OpInfo("f", module.f, lambda make: [SampleInput(make(*shape), make(*shape))])

    def compare(text, old, new, waivers=(), shape=(2, 3, 2, 2)):
        before = behaviour_of(op_in(text.format(old), shape), Options())
        return compare_with(before, waivers, op_in(text.format(new), shape), Options())

    return compare


@pytest.mark.parametrize(
    ("text", "old", "wrong", "where"),
    [
        pytest.param(*case, id=name, marks=[needs_torchscript] if "TorchScript" in name else [])
        for name, case in CASES.items()
    ],
)
def test_it_refutes_the_wrong_code_and_not_the_same(compare, text, old, wrong, where):
    assert where in compare(text, old, wrong).objection
    assert compare(text, old, old).objection is None


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (
            function("return {}"),
            "x.lerp(w, 0.5)",
            "x.lerp(w if w.is_floating_point() else w.to(x.dtype), 0.5)",
        ),
        (function("return {}", ", n: int = 1"), "x * (2 // n)", "x * (2 // (n or 1))"),
        (function("return {}", ", **unscriptable"), "x.float()", "x.to(torch.get_default_dtype())"),
        (
            function("return {}"),
            "x.sum(0, keepdim=True).contiguous()",
            "x.sum(0).contiguous()[..., None].movedim(-1, 0)",
        ),
    ],
    ids=["a refused dtype", "a refused option", "never scripted", "the stride of a size of 1"],
)
def test_what_binds_nobody(compare, text, old, new):
    assert compare(text, old, new).objection is None


@pytest.mark.parametrize(
    ("waiver", "old", "new"),
    [
        (Waiver.STRIDES, "x * 2", "(x * 2).contiguous()"),
        (Waiver.ALIASING, "x.contiguous()", "x.contiguous().clone()"),
        (Waiver.NARROW_DTYPES, "x / 2 + x / 2", "(x + x) / 2"),
        (Waiver.NON_FINITE, "x * 2", "(x * 2).nan_to_num()"),
        (Waiver.OTHER_RANKS, "x.sum(-1)", "x.sum(3)"),
        (Waiver.UNLIKE_TENSORS, "x + w", "(x + w).to(x.dtype)"),
        (Waiver.AUTOCAST, "x.float() @ x.float()", "(x.float() @ x.float()).float()"),
    ],
    ids=lambda it: getattr(it, "name", ""),
)
def test_a_waiver_leaves_out_its_own_part_and_no_other(compare, waiver, old, new):
    text = function("return {}")
    waived = compare(text, old, new, [waiver])
    assert waived.objection is None and waived.left_out == {waiver}
    assert compare(text, old, new, {*Waiver} - {waiver}).objection


def test_numbers_may_be_waived(compare):
    text, old, new = function("return {}"), "torch.as_tensor(x * w)", "x.mul(w)"
    assert "numbers for its scalars" in compare(text, old, new, shape=()).objection
    assert compare(text, old, new, [Waiver.NUMBERS], shape=()).objection is None


@needs_torchscript
def test_only_what_ran_to_a_result_counts_as_compared(compare):
    text = function("assert x.dtype != torch.half and w.dtype != torch.half\nreturn {}")
    found = compare(text, "x + w", "w + x", [Waiver.STRIDES], shape=(2, 3))
    assert {Topic.BFLOAT16, Topic.UINT8, Topic.TWICE} <= found.topics
    assert found.topics.isdisjoint({Topic.FLOAT16, Topic.CHANNELS_LAST, Topic.INT32, Topic.OPTIONS})
    assert found.parts == {*Part} - {Part.STRIDES} and found.errors
