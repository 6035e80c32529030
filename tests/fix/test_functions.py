"""The repairs of an `autograd.Function`."""

import pytest
import torch

from tests.versions import needs_masked_write_fault

SCALED = """
class Scale(torch.autograd.Function):
    {decorator}
    def forward({parameters}):
        {forward}

    @staticmethod
    def backward(ctx, grad):
        {backward}

f = Scale.apply
"""


def function(forward, backward, parameters="ctx, x", decorator="@staticmethod"):
    bodies = (it.replace("\n", "\n        ") for it in (forward, backward))
    parts = dict(zip(("forward", "backward"), bodies, strict=True))
    return SCALED.format(parameters=parameters, decorator=decorator, **parts)


def assert_per_sample_gradients(project):
    old, new = project.functions()
    rows = torch.randn(3, 4, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(sum(old(row).sum() for row in rows), rows)
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: new(x).sum()))(rows), expected)
    project.assert_vmap_is_the_old_loop()


@pytest.mark.usefixtures("selected_only")
def test_inputs_and_outputs_are_saved_with_their_comments(project):
    forward = "y = x.exp()\n# Both are needed.\nctx.save_for_backward(x, y)\nreturn y"
    project.write(function(forward, "x, y = ctx.saved_tensors\nreturn grad * y"))
    assert project.repaired().endswith("""
class Scale(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        y = x.exp()
        return y

    @staticmethod
    def setup_context(ctx, inputs, output):
        (x,) = inputs
        # Both are needed.
        ctx.save_for_backward(x, output)

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad * y

f = Scale.apply
""")
    assert_per_sample_gradients(project)


def test_default_arguments_and_attributes_work_under_every_system_that_they_did(project):
    forward = "ctx.limit = limit\nctx.inside = x.abs() < ctx.limit\nreturn x.clamp(-limit, limit)"
    project.write(function(forward, "return grad * ctx.inside", "ctx, x: torch.Tensor, limit=0.5"))
    outcome = project.fix()
    assert outcome.exit_code == 0 and "dtensor, compile" in outcome.output, outcome.output
    assert "ctx.save_for_backward(x.abs() < limit)" in project.lib.read_text()
    assert_per_sample_gradients(project)


@pytest.mark.usefixtures("selected_only")
def test_an_intermediate_that_cannot_be_computed_again_becomes_a_hidden_output(project):
    forward = "keep = torch.rand_like(x) > 0.5\nctx.save_for_backward(keep)\nreturn x * keep"
    project.write(function(forward, "return grad * ctx.saved_tensors[0]"))
    assert "assumes that nobody subclasses `Scale`" in project.refusal()
    assert "return x * keep, keep" in project.repaired("--unsafe-fixes")
    x = torch.ones(8, 50)
    gradients, values = torch.vmap(
        torch.func.grad_and_value(lambda row: project.functions()[1](row).sum()),
        randomness="different",
    )(x)
    assert torch.equal(gradients.sum(1), values)


@pytest.mark.usefixtures("selected_only")
def test_subclasses_that_pass_ctx_on_are_split_too(project):
    source = function(
        "ctx.k = k\nreturn x * k", "return grad * ctx.k, None", "cls, ctx, x, k", "@classmethod"
    )
    source += """
class Double(Scale):
    @classmethod
    def forward(cls, ctx, x):
        return super().forward(ctx, x, k=2)

f = Double.apply
"""
    project.write(source)
    assert "super().setup_context(ctx, (x, 2), output)" in project.repaired()
    assert_per_sample_gradients(project)


@pytest.mark.usefixtures("selected_only")
@needs_masked_write_fault
def test_a_fault_inside_forward_is_repaired_too(project):
    forward = "y = x.clone()\ny[x < 0] = 0\nctx.save_for_backward(y)\nreturn y"
    project.write(function(forward, "return grad * (ctx.saved_tensors[0] > 0)"))
    assert "torch.where(x < 0" in project.repaired()
    assert_per_sample_gradients(project)


def test_a_subclass_in_another_file_stops_the_split(project):
    project.write(function("return x * 2", "return grad * 2"))
    (project.root / "more.py").write_text("from lib import Scale\nclass Other(Scale): ...\n")
    assert "more.py builds on the old signature" in project.refusal()


def test_a_forward_that_vmap_cannot_batch_gets_no_generated_rule(project):
    project.write(function("return torch.from_numpy(x.detach().numpy() * 2)", "return grad * 2"))
    assert "numpy() * 2)` would be left" in project.refusal()


def test_a_decorator_that_needs_ctx_stops_the_split(project):
    decorator = '@staticmethod\n    @torch.amp.custom_fwd(device_type="cpu")'
    project.write(function("return x * 2", "return grad * 2", decorator=decorator))
    assert "custom_fwd" in project.refusal()


NEW_STYLE = (
    "@staticmethod\n    def setup_context(ctx, inputs, output):\n        pass\n\n    @staticmethod"
)


@pytest.mark.usefixtures("selected_only")
def test_a_function_that_lacks_only_the_rule_gets_it(project):
    project.write(function("return x * 2", "return grad * 2", "x", NEW_STYLE))
    assert "generate_vmap_rule = True" in project.repaired()
    assert_per_sample_gradients(project)


def test_a_rule_that_is_turned_off_stays_off(project):
    decorator = f"generate_vmap_rule = False\n\n    {NEW_STYLE}"
    project.write(function("return x * 2", "return grad * 2", "x", decorator))
    assert "no vmap rule may be generated" in project.refusal()


@pytest.mark.usefixtures("selected_only")
def test_a_cotangent_is_reshaped(project):
    project.write(function("return x * 2", "return (grad.view(-1) * 2).view(grad.shape)"))
    outcome = project.run("fix", "ops.py")
    assert outcome.exit_code == 0, outcome.output
    assert "(grad.reshape(-1) * 2).view(grad.shape)" in project.lib.read_text()


def test_a_view_that_is_written_through_stays(project):
    project.write(function("return x * 2", "grad = grad * 1\ngrad.view(-1).mul_(2)\nreturn grad"))
    outcome = project.run("fix", "ops.py")
    assert "not repaired" in outcome.output and project.lib.read_bytes() == project.before


@pytest.mark.usefixtures("selected_only")
@pytest.mark.parametrize("returning", ["return x", "y = x\nreturn y"])
def test_a_saved_input_is_returned_as_a_view(project, returning):
    backward = "(x,) = ctx.saved_tensors\nreturn -grad * x"
    project.write(function(f"ctx.save_for_backward(x)\n{returning}", backward))
    assert ".view_as(" in project.repaired()
    assert_per_sample_gradients(project)


@pytest.mark.usefixtures("selected_only")
def test_an_attribute_that_is_a_tensor_or_a_number_is_saved_only_if_asked(project):
    forward = "ctx.save_for_backward(x)\nctx.slope = slope\nreturn x * slope"
    backward = "(x,) = ctx.saved_tensors\nreturn grad * x * ctx.slope, None"
    project.write(function(forward, backward, "ctx, x, slope"), "make(4, 3), make(4, 3)")
    assert "save_for_backward(x)" in project.fix("--diff").stdout
    assert "if isinstance(" in project.repaired("--unsafe-fixes")
    x = torch.ones(2, 3, requires_grad=True)
    for slope, dim in ((3.0, None), (torch.full((2, 3), 3.0), 0)):
        total = torch.vmap(project.functions()[1], (0, dim))(x, slope).sum()
        assert torch.equal(torch.autograd.grad(total, x)[0], torch.full((2, 3), 3.0))


@pytest.mark.usefixtures("selected_only")
def test_an_input_that_only_backward_reads_may_alone_be_batched(project):
    forward = "ctx.save_for_backward(slope)\nreturn x.sign()"
    backward = "(slope,) = ctx.saved_tensors\nreturn grad * slope, None"
    project.write(function(forward, backward, "ctx, x, slope"), "make(4, 3), make(4, 3)")
    project.repaired()
    x, slopes = torch.ones(3, requires_grad=True), torch.ones(2, 3)
    total = torch.vmap(project.functions()[1], (None, 0))(x, slopes).sum()
    assert torch.equal(torch.autograd.grad(total, x)[0], slopes.sum(0))
