"""What a finding says, and where it points."""

import platform
import runpy
import sys
import textwrap

import pytest
import torch
from expecttest import assert_expected_inline

import compliance
from compliance.diagnostics import text
from compliance.options import Options
from compliance.running.execute import run_checks

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="Python 3.10 has no columns to underline"
)
needs_symbols = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="no C++ symbols here"
)


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, check):
        header = "import torch\nfrom opinfo import OpInfo, SampleInput\n"
        (tmp_path / "ops.py").write_text(header + textwrap.dedent(source))
        op = runpy.run_path(str(tmp_path / "ops.py"))["op"]
        (result,) = run_checks(op, [check], Options(), "ops.py:op")
        return text.render_result(result).rstrip()

    return run


def test_one_finding_for_many_samples(diagnose):
    source = """
    class Bce(torch.autograd.Function):
        @staticmethod
        def forward(ctx, input, target):
            ctx.save_for_backward(input, target)
            return input * target

        @staticmethod
        def backward(ctx, g):
            input, target = ctx.saved_tensors
            grad = (input.sigmoid() - 1).mul_(target) if input.dim() else target
            return g * grad, None

    def samples(make):
        for shape in [(), (3,), (2, 3)]:
            yield SampleInput(make(shape), make(shape, requires_grad=False))

    op = OpInfo("bce", Bce.apply, sample_inputs=samples)
    """
    assert_expected_inline(
        diagnose(source, "backward"),
        """\
error[mixed-inplace]: bce, backward: mul_ writes a subclass into a plain tensor
  --> ops.py:13 in Bce.backward
   |
13 |     grad = (input.sigmoid() - 1).mul_(target) if input.dim() else target
   |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
   = when: `target` is a subclass and `input` and `grad_output` are plain (sample 2 of 3: input=f32[3], target=f32[3])
   = help: use the out-of-place `mul`
   = rerun: compliance check ops.py:op --checks backward --sample 2""",
    )


def test_mismatch(diagnose):
    source = """
    def scale(x, by=2):
        return torch.ones_like(x) * (by if type(x) is torch.Tensor else 1)

    op = OpInfo("scale", scale, lambda make: [SampleInput(make(2), by=3)])
    """
    assert_expected_inline(
        diagnose(source, "forward"),
        """\
error[mismatch]: scale, forward: with a subclass the output is 1, not 3, at [0]
  --> ops.py:4 in scale
   |
 4 |     def scale(x, by=2):
   = when: `x` is a subclass (sample 1 of 1: x=f32[2], by=3)
   = help: look for a branch on the tensor's type, and make both sides compute the same thing
   = rerun: compliance check ops.py:op --checks forward --sample 1""",
    )


@needs_symbols
def test_a_fault_in_a_cpp_composite(diagnose):
    source = """
    def gelu_grad(grad, x):
        return torch.ops.aten.infinitely_differentiable_gelu_backward(grad, x)

    op = OpInfo("gelu_grad", gelu_grad, lambda make: [SampleInput(make(2), make(2))])
    """
    assert_expected_inline(
        diagnose(source, "forward"),
        """\
error[mixed-inplace]: gelu_grad, forward: mul_ writes a subclass into a plain tensor
  --> ops.py:5 in gelu_grad
   |
 5 |     return torch.ops.aten.infinitely_differentiable_gelu_backward(grad, x)
   |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
   = when: `grad` is a subclass and `x` is plain (sample 1 of 1: grad=f32[2], x=f32[2])
   = note: called from the C++ function at::native::infinitely_differentiable_gelu_backward
   = help: use the out-of-place `mul`
   = rerun: compliance check ops.py:op --checks forward --sample 1""",
    )


@needs_symbols
def test_a_fault_in_a_cpp_backward_points_at_the_forward_line(diagnose):
    source = """
    def bend(x):
        y = x.clone()
        y[1:].sin_()
        return y

    op = OpInfo("bend", bend, lambda make: [SampleInput(make(3))])
    """
    assert_expected_inline(
        diagnose(source, "backward"),
        """\
error[mixed-inplace]: bend, backward: copy_ writes a subclass into a plain tensor
  --> ops.py:6 in bend
   |
 6 |     y[1:].sin_()
   = when: `x` is a subclass and `grad_output` is plain (sample 1 of 1: x=f32[3])
   = note: in the autograd node torch::autograd::CopySlices, the backward of this line
   = help: compute this out of place: the backward of a write to a view writes in place too
   = rerun: compliance check ops.py:op --checks backward --sample 1""",
    )
    assert_expected_inline(
        diagnose(source, "forward_ad"),
        """\
error[mixed-inplace]: bend, forward_ad: copy_ writes a subclass into a plain tensor
  --> ops.py:6 in bend
   |
 6 |     y[1:].sin_()
   |     ^^^^^^^^^^^^
   = when: `x` is a subclass and `x.tangent` is plain (sample 1 of 1: x=f32[3])
   = note: in torch's forward-mode formula for sin_
   = help: compute this out of place: an in-place operator writes its tangent in place too
   = rerun: compliance check ops.py:op --checks forward_ad --sample 1""",
    )


def test_a_fault_in_a_helper_names_its_caller():
    def require(condition):
        assert condition

    def root(x):
        require((x > 0).all())
        return x.sqrt()

    (finding,) = compliance.check(root, (torch.ones(2),)).findings
    assert finding.function == require.__qualname__
    assert finding.notes[0].endswith(f":{root.__code__.co_firstlineno + 1} in {root.__qualname__}")


def test_a_fault_inside_torchs_python_points_at_the_callers_line():
    def loss(x, variance):
        return torch.nn.functional.gaussian_nll_loss(x, x, variance)

    (finding,) = compliance.check(loss, (torch.ones(2), torch.ones(2))).findings
    assert (finding.line, finding.wrapped) == (loss.__code__.co_firstlineno + 1, ("variance",))
    assert finding.function == loss.__qualname__
    assert finding.notes[0].startswith("inside torch, at torch/nn/functional.py:")
