"""Patches are proved together, a batch that fails is split, and unsafe ones are held back."""

import pytest
import torch

from compliance.fix.assumptions import Assumption, Waiver
from compliance.fix.trial.copy import Copy

pytestmark = pytest.mark.usefixtures("selected_only")

XW = "make(4, 3), make(4, 3)"
RIGHT = "y = (y + w.expand_as(y)).to(y.dtype)"
UNCAST = "y = y + w.expand_as(y)"
ALIKE = Assumption("`y` and `w` have one dtype", (Waiver.UNLIKE_TENSORS,))
HELPER = '''\
def _holds(flag: torch.Tensor) -> bool:
    """Whether it is true in any row."""
    if not torch.jit.is_scripting():
        flag = torch.func.debug_unwrap(flag)
    return bool(flag.any())
'''


def adding(name, operator="+"):
    return f"def {name}(x: torch.Tensor, w: torch.Tensor):\n    y = x * 2\n    y {operator}= w\n    return y\n\n"


def ops(*names):
    return "".join(f"{name} = op({name!r}, {XW!r})\n" for name in names)


def right(operator):
    return RIGHT.replace("+", operator)


@pytest.fixture
def compared(monkeypatch):
    """For each run that compares edited code, its ops."""
    found, ask = [], Copy.ask

    def noting(copy, questions):
        if copy.texts and questions:
            found.append(sorted(questions))
        return ask(copy, questions)

    monkeypatch.setattr(Copy, "ask", noting)
    return found


def test_independent_patches_are_compared_in_one_run(project, plant, compared):
    project.write(adding("f") + adding("g") + adding("h"), XW, ops("g", "h"))
    plant("y += w", RIGHT)
    assert project.repaired().count(RIGHT) == 3
    assert compared == [["f", "g", "h"]]


def test_a_wrong_patch_gives_way_to_its_next_and_the_others_are_not_run_again(
    project, plant, compared
):
    project.write(adding("f", "-") + adding("g"), XW, ops("g"))
    plant("y -= w", "z = w.expand_as(y)\ny = (y + z).to(y.dtype)")
    plant("y -= w", right("-"))
    plant("y += w", RIGHT)
    text = project.repaired()
    assert right("-") in text and RIGHT in text
    assert compared == [["f", "g"], ["f"]]


@pytest.mark.parametrize("wrong", ["+", "*"])
def test_of_the_patches_that_one_op_reaches_only_the_wrong_one_is_refuted(project, plant, wrong):
    operators = {"a": "+", "b": "-", "c": "*"}
    whole = "def f(x, w):\n    return a(x, w), b(x, w), c(x, w)\n"
    project.write("".join(adding(*it) for it in operators.items()) + whole, XW)
    for it in operators.values():
        plant(f"y {it}= w", right("/" if it == wrong else it))
    output = project.fix().output
    assert output.count("not repaired: f would behave differently") == 1
    assert "3 findings: 2 repaired by 2 patches" in output
    text = project.lib.read_text()
    assert f"y {wrong}= w" in text
    assert "0 repaired; 1 left" in project.fix().output and project.lib.read_text() == text


def test_a_patch_that_breaks_the_import_costs_no_other(project, plant):
    project.write(adding("f", "-") + adding("g"), XW, ops("g"))
    plant("y -= w", "nonlocal y")
    plant("y += w", RIGHT)
    output = project.fix().output
    assert "not repaired: the project would no longer import" in output
    assert RIGHT in project.lib.read_text()


def test_a_write_that_an_earlier_patch_has_mended_gets_none(project, plant):
    project.write(adding("f").replace("    return", "    y *= w\n    return"), XW)
    plant("y += w", RIGHT)
    plant("y *= w", right("*"))
    assert "y *= w" in project.repaired()


def test_a_patch_is_kept_only_with_one_for_what_it_leaves_on_its_line(project, plant):
    project.write(adding("f"), XW)
    plant("y += w", "y = y.clone()\ny.add_(w)")
    assert "`y.add_(w)` would be left: no repair fits" in project.refusal()
    plant("y.add_(w)", RIGHT, assumptions=[ALIKE])
    assert "would be left: `--unsafe-fixes` would try" in project.refusal()
    plant("y.add_(w)", right("-"))
    plant("y.add_(w)", RIGHT)
    assert f"y = y.clone()\n    {RIGHT}" in project.repaired()


def test_of_two_patches_that_need_each_other_the_wrong_first_gives_way(project, plant):
    project.write(adding("f"), XW)
    plant("y += w", "y = -y\ny.add_(w)")
    plant("y.add_(w)", RIGHT)
    assert "not repaired: f would behave differently" in project.refusal()
    plant("y += w", "y = y.clone()\ny.add_(w)")
    assert f"y = y.clone()\n    {RIGHT}" in project.repaired()


def test_a_batch_is_split_though_an_op_reaches_a_patch_that_another_needs(project, plant):
    shared = "def add(y, w):\n    y *= w\n    return y\n\n"
    other = adding("g", "-").replace("return y", "return y + add(w * 2, w)")
    project.write(shared + adding("f") + other, XW, ops("g"))
    plant("y += w", "y = add(y, w * 0 + 1) + w.expand_as(y).to(y.dtype)")
    plant("y *= w", "y = y * w")
    plant("y -= w", right("-"))
    assert project.fix().exit_code == 1
    assert right("-") in project.lib.read_text() and "y *= w" in project.lib.read_text()


def test_a_patch_that_leaves_the_finding_is_refused(project, plant):
    project.write(adding("f"), XW)
    plant("y += w", "y = y.clone()\ny += w")
    assert "the finding would stay" in project.refusal()


def test_an_unsafe_repair_is_held_back_and_not_run(project, plant, compared):
    project.write(adding("f"), XW)
    plant("y += w", UNCAST, assumptions=[ALIKE])
    outcome = project.fix()
    assert outcome.exit_code == 1 and project.lib.read_bytes() == project.before and not compared
    assert "would try a repair that assumes that `y` and `w` have one dtype" in outcome.output
    assert "held back for 1 finding: an unsafe repair, which was not run" in outcome.output


def test_nothing_is_held_back_where_a_safe_repair_does(project, plant):
    project.write(adding("f"), XW)
    plant("y += w", UNCAST, assumptions=[ALIKE])
    plant("y += w", RIGHT)
    output = project.fix().output
    assert RIGHT in project.lib.read_text()
    assert not any(it in output for it in ("held back", "assum"))


def test_an_unsafe_repair_says_what_it_assumes_and_what_that_left_out(project, plant):
    project.write(adding("f"), XW)
    plant("y += w", UNCAST, assumptions=[ALIKE])
    plant("y += w", RIGHT)
    outcome = project.fix("--unsafe-fixes")
    assert outcome.exit_code == 0 and UNCAST in project.lib.read_text()
    assert "= unsafe: assumes that `y` and `w` have one dtype\n" in outcome.output
    assert f"= left out, by an assumption: {Waiver.UNLIKE_TENSORS.value}\n" in outcome.output


def test_a_waiver_is_only_for_the_ops_that_reach_its_edit(project, plant):
    project.write(adding("f") + adding("g", "-"), XW, ops("g"))
    plant("y += w", UNCAST, assumptions=[ALIKE])
    plant("y -= w", UNCAST.replace("+", "-"))
    assert "g would behave differently" in project.fix("--unsafe-fixes").output
    assert UNCAST in project.lib.read_text() and "y -= w" in project.lib.read_text()


def test_a_patch_that_only_a_varied_call_reaches_gets_the_blame(project, plant):
    source = adding("f").replace("):", ", n: str = ''):")
    source += adding("g", "-").replace("):", ", flag=False):")
    project.write(f"{source.rstrip()} + f(x, w, 'n') if flag else y\n", XW, ops("g"))
    plant("y += w", f"{RIGHT} * (2 if n else 1)")
    plant("y -= w", right("-"))
    assert "g would behave differently: on sample 1 with flag=True" in project.fix().output
    assert "y += w" in project.lib.read_text() and right("-") in project.lib.read_text()


@pytest.mark.skipif(not hasattr(torch.func, "debug_unwrap"), reason="the helper needs torch 2.7")
@pytest.mark.parametrize("is_declared", [True, False])
def test_only_in_a_helper_may_the_wrapper_still_find_a_read(project, plant, is_declared):
    body = "def f(x: torch.Tensor):\n    if (x > 1e9).any():\n        raise ValueError\n    return x * 2\n"
    project.write(f"{HELPER}\n\n{body}")
    new = "if _holds(x > 1e9):\n    raise ValueError"
    plant("if (x > 1e9).any():", new, helpers={"_holds": HELPER} if is_declared else {})
    output = project.run("fix", "ops.py", "--checks", "forward", "--under", "vmap").output
    assert ("if _holds(" in project.lib.read_text()) == is_declared
    assert ("`f` failed vmap; now passing" in output) == is_declared
    assert ("not repaired: only our wrapper finds it" in output) == is_declared
