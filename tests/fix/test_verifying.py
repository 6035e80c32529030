"""What a patch must pass, beyond the op that showed the fault."""

from textwrap import dedent

import pytest

SHARED = """
def shifted(x, w, copy):
    y = copy(x)
    y += w
    return y

def f(x, w):
    return shifted(x, w, torch.clone)

def g(x, w):
    return shifted(x, w, lambda it: it)
"""
NO_GRAD = "make(4, 3, requires_grad=False), make(4, 3, requires_grad=False)"
PLAIN = "def f(x: torch.Tensor, w: torch.Tensor):\n    y = x * 2\n    y += w\n    return y\n"
XW = "make(4, 3), make(4, 3)"
RIGHT = "y = (y + w.expand_as(y)).to(y.dtype)"


@pytest.fixture(autouse=True)
def _right_edit(plant):
    plant("y += w", RIGHT)


def test_an_op_that_is_not_selected_keeps_its_behaviour(project):
    project.write(SHARED, NO_GRAD, f"g = op('g', {NO_GRAD!r}, mutates=['x'])")
    assert "g would behave differently" in project.refusal("-k", "f")


def test_an_op_that_crashes_is_not_taken_to_be_untouched(project):
    crashing = "def h(x, w):\n    g(x, w)\n    __import__('os').abort()\n"
    project.write(SHARED + crashing, NO_GRAD, f"h = op('h', {NO_GRAD!r}, mutates=['x'])")
    assert "h may run the edited code, and cannot be compared" in project.refusal("-k", "f")


@pytest.mark.usefixtures("selected_only")
def test_a_declared_error_stays(project, plant):
    whole = "lambda make: [ErrorInput(SampleInput(LABELS * 1j, LABELS * 1j), match='real')]"
    step = "y += w if not w.is_complex() else w.clamp(0)"
    project.write(PLAIN.replace("y += w", step), XW, f"f = op('f', {XW!r}, error_inputs={whole})")
    plant(step, RIGHT)
    assert "on error input 1, the call no longer raises" in project.refusal()


def test_an_edit_gives_way_if_it_breaks_a_system_that_was_not_selected(project, plant):
    project.write(PLAIN.replace("+=", "*="), XW)
    product = RIGHT.replace("+", "*")
    plant("y *= w", f"{product} * torch.ones(y.shape[-1:], dtype=y.dtype, device=y.device)")
    assert "f would no longer pass dtensor: mul is given a DTensor and" in project.refusal()
    plant("y *= w", product)
    assert f"{product}\n" in project.repaired()


def test_a_system_that_failed_before_may_fail_still(project):
    ones = "torch.ones(y.shape[-1:], device=y.device)"
    project.write(PLAIN.replace("return y", f"return y * {ones}"), XW)
    outcome = project.fix()
    assert outcome.exit_code == 0 and "fake, meta, compile\n" in outcome.output, outcome.output


def test_an_error_does_not_become_a_wrong_answer(project, plant):
    source = "def f(x):\n    y = x * x.sum().item()\n    return y * 2 if x.requires_grad else y\n"
    project.write(source)
    plant("y = x * x.sum().item()", "y = x * x.sum().detach()")
    assert "would then give a wrong answer" in project.refusal()


@pytest.mark.usefixtures("selected_only")
@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("if y.dim() > 9:\n    w = -w\n{}", "no call runs all of the new code"),
        ("{}\ny = torch.where(torch.ones_like(y) > 0, y, y)", "the condition is always True"),
    ],
)
def test_what_no_call_runs_is_not_kept(project, plant, new, reason):
    project.write(PLAIN.replace("+=", "-="), XW)
    plant("y -= w", new.format(RIGHT.replace("+", "-")))
    assert reason in project.refusal()


@pytest.mark.usefixtures("selected_only")
def test_gradients_are_compared_though_a_tensor_refuses_grad(project, plant):
    source = """
    def f(x: torch.Tensor, w: torch.Tensor):
        loss = torch.nn.functional.binary_cross_entropy_with_logits(x, x * 0, pos_weight=w)
        return x * loss.item()
    """
    project.write(source, "make(3), make(3, requires_grad=False)")
    plant("return x * loss.item()", "return x * loss")
    assert "the gradient of `x` is" in project.refusal()


@pytest.mark.usefixtures("selected_only")
def test_a_made_up_call_that_never_ends_is_given_up(project):
    source = """
    def f(x, w):
        y = x * 2
        y += w
        while x.dtype is torch.bfloat16:
            pass
        return y
    """
    project.write(source, XW)
    assert RIGHT in project.repaired("--timeout", "60")


@pytest.mark.usefixtures("selected_only")
def test_a_listed_finding_is_repaired_though_a_sample_is_skipped(project):
    samples = "lambda make: [SampleInput(make(3), make(3)), SampleInput(1.0, 2.0)]"
    source = PLAIN.replace("x * 2", "torch.as_tensor(x) * 2\n    w = torch.as_tensor(w)")
    project.write(source, XW, f"g = OpInfo('g', lib.f, {samples})")
    entry = 'op = "g"\ncheck = "vmap"\nrule = "mixed-inplace"\nreason = "old"\n'
    (project.root / "expected-failures.toml").write_text(f"[[expected]]\n{entry}")
    assert "stale: g, vmap: mixed-inplace no longer happens" in project.fix().output


@pytest.mark.usefixtures("selected_only")
def test_scan_finds_the_ops(project):
    project.write(PLAIN + "open('ops.py', 'w').close()\n")
    outcome = project.run("fix", "--scan", "lib", "--checks", "none", "--under", "vmap")
    assert outcome.exit_code == 0 and "calls of `lib.f`" in outcome.output, outcome.output
    assert RIGHT in project.lib.read_text()
    assert (project.root / "ops.py").read_text()


@pytest.mark.usefixtures("selected_only")
def test_a_subclass_of_the_edited_module_can_be_the_system(project):
    source = """
    import compliance
    from torch.testing._internal.two_tensor import TwoTensor

    TWO = compliance.Subclass("two", lambda it: TwoTensor(it, it.clone()), lambda it: it.a)

    """
    project.write(dedent(source) + PLAIN, XW)
    assert RIGHT in project.repaired(under="vmap,lib:TWO")


def test_an_op_that_cannot_be_checked_fails_the_command(project):
    project.write("def f(x):\n    raise ValueError('no')\n")
    outcome = project.fix()
    assert outcome.exit_code == 1 and "ValueError: no" in outcome.output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "no target is given"),
        (("missing.py",), "no such file"),
        (("ops.py", "-k", "other"), "matches no op"),
        (("ops.py", "--under", "vamp"), "did you mean 'vmap'"),
    ],
)
def test_bad_usage(project, words, message):
    project.write(PLAIN, XW)
    outcome = project.run("fix", *words)
    assert outcome.exit_code == 2 and message in outcome.output, outcome.output
