"""What a patch must pass, beyond the op that showed the fault."""

import pytest
import torch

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
COUNTING = """\
    with open("dtypes", "a") as seen:
        print(x.dtype, file=seen)
    return shifted(x, w, torch.clone)"""
NO_GRAD = "make(4, 3, requires_grad=False), make(4, 3, requires_grad=False)"
PLAIN = "def f(x, w):\n    y = x * 2\n    y += w\n    return y\n"
XW = "make(4, 3), make(4, 3)"


def test_an_op_that_is_not_selected_keeps_its_behaviour(project):
    project.write(SHARED, NO_GRAD, f"g = op('g', {NO_GRAD!r}, mutates=['x'])")
    assert "g would behave differently" in project.refusal("-k", "f")


def test_an_op_that_crashes_is_not_taken_to_be_untouched(project):
    crashing = "def h(x, w):\n    g(x, w)\n    __import__('os').abort()\n"
    project.write(SHARED + crashing, NO_GRAD, f"h = op('h', {NO_GRAD!r}, mutates=['x'])")
    assert "h may run the edited code, and cannot be compared" in project.refusal("-k", "f")


@pytest.mark.usefixtures("selected_only")
def test_a_declared_error_stays(project):
    wider = "lambda make: [ErrorInput(SampleInput(make(3), make(4, 3)), match='broadcast')]"
    project.write(PLAIN, XW, f"f = op('f', {XW!r}, error_inputs={wider})")
    project.repaired()
    with pytest.raises(RuntimeError, match="broadcast"):
        project.functions()[1](torch.ones(3), torch.ones(4, 3))


def test_the_smallest_edit_gives_way_if_it_breaks_another_system(project):
    source = """
    def f(x, h):
        y = torch.zeros_like(x)
        for i in range(len(x)):
            h = (x[i] + h).tanh()
            y[i] = h
        return y
    """
    project.write(source, "make(2, 3), make(3)")
    outcome = project.fix()
    assert outcome.exit_code == 0 and "dtensor" in outcome.output, outcome.output
    assert (
        "rows.append(h)" in project.lib.read_text()
    )  # DTensor refuses `select_scatter`'s backward
    project.assert_vmap_is_the_old_loop()


def test_an_error_does_not_become_a_wrong_answer(project):
    source = "def f(x, w):\n    y = x * 2\n    y += x.sum().item()\n    return y * 2 if x.requires_grad else y\n"
    project.write(source, XW)
    assert "would then give a wrong answer" in project.refusal()


@pytest.mark.usefixtures("selected_only")
def test_the_dtype_is_kept_under_autocast(project):
    project.write(
        "def f(x, w):\n    y = x.float() @ x.float().T\n    y += w[:, :1].float()\n    return y\n",
        XW,
    )
    project.repaired()
    with torch.autocast("cpu", torch.bfloat16):
        assert project.functions()[1](torch.ones(4, 3), torch.ones(4, 3)).dtype is torch.bfloat16


@pytest.mark.usefixtures("selected_only")
def test_the_dtype_is_kept_for_a_soft_mask_that_no_sample_has(project):
    project.write("def f(x, m):\n    y = x * 2\n    y *= m\n    return y\n", "make(4), LABELS > 0")
    project.repaired()
    assert project.functions()[1](torch.ones(4).half(), torch.ones(4)).dtype is torch.half


def test_no_op_is_varied_for_an_edit_that_another_op_refuses_as_given(project):
    counted = SHARED.replace("    return shifted(x, w, torch.clone)", COUNTING)
    project.write(counted, NO_GRAD, f"g = op('g', {NO_GRAD!r}, mutates=['x'])")
    assert "g would behave differently: on sample 1," in project.refusal("-k", "f")
    assert {*(project.root / "dtypes").read_text().split()} == {"torch.float32"}


@pytest.mark.usefixtures("selected_only")
def test_gradients_are_compared_though_a_tensor_refuses_grad(project):
    source = """
    def f(x, w):
        loss = torch.nn.functional.binary_cross_entropy_with_logits(x, x * 0, pos_weight=w)
        return x * loss.item()
    """
    project.write(source, "make(3), make(3, requires_grad=False)")
    assert "x * loss.detach()" in project.repaired()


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
    assert "y + w" in project.repaired("--timeout", "60")


@pytest.mark.usefixtures("selected_only")
def test_it_says_what_was_compared_and_what_is_stale(project):
    project.write(PLAIN, XW)
    entry = 'op = "f"\ncheck = "vmap"\nrule = "mixed-inplace"\nreason = "old"\n'
    (project.root / "expected-failures.toml").write_text(f"format = 1\n[[expected]]\n{entry}")
    output = project.fix().output
    assert "repaired[mixed-inplace]: `+=` is out of place\n  --> lib.py:8 in f\n" in output
    assert "compared: values, dtypes, shapes, gradients, tangents, errors, aliasing" in output
    assert " calls of `f`" in output
    assert "stale: f, vmap: mixed-inplace no longer happens: delete entry 1" in output
    assert output.endswith("1 finding: 1 repaired by 1 patch to 1 file; 0 left\n")


@pytest.mark.usefixtures("selected_only")
def test_it_claims_no_derivatives_of_an_op_that_has_none(project):
    project.write(PLAIN, "LABELS, LABELS + 1")
    output = project.fix().output
    assert "not compared, as no call gave any: gradients, tangents" in output


@pytest.mark.usefixtures("selected_only")
def test_a_listed_finding_is_repaired_though_a_sample_is_skipped(project):
    samples = "lambda make: [SampleInput(make(3), make(3)), SampleInput(1.0, 2.0)]"
    project.write(
        PLAIN.replace("x * 2", "torch.as_tensor(x) * 2"), XW, f"g = OpInfo('g', lib.f, {samples})"
    )
    entry = 'op = "g"\ncheck = "vmap"\nrule = "mixed-inplace"\nreason = "old"\n'
    (project.root / "expected-failures.toml").write_text(f"[[expected]]\n{entry}")
    assert "stale: g, vmap: mixed-inplace no longer happens" in project.fix().output


@pytest.mark.usefixtures("selected_only")
def test_scan_finds_the_ops(project):
    project.write(PLAIN + "open('ops.py', 'w').close()\n")
    outcome = project.run("fix", "--scan", "lib", "--checks", "none", "--under", "vmap")
    assert outcome.exit_code == 0 and "calls of `lib.f`" in outcome.output, outcome.output
    assert "y + w" in project.lib.read_text()
    assert (project.root / "ops.py").read_text()


@pytest.mark.usefixtures("selected_only")
def test_a_subclass_of_the_edited_module_can_be_the_system(project):
    source = """
    import compliance
    from torch.testing._internal.two_tensor import TwoTensor

    TWO = compliance.Subclass("two", lambda it: TwoTensor(it, it.clone()), lambda it: it.a)

    def f(x, w):
        return (x * 2).add_(w)
    """
    project.write(source, XW)
    assert "(x * 2).add(w)" in project.repaired(under="vmap,lib:TWO")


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
