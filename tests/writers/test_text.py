import io
import subprocess
import sys
from pathlib import Path

import pytest
from expecttest import assert_expected_inline
from rich.console import Console

from compliance.diagnostics import text
from compliance.model import Finding


def test_whole_report(every_status):
    assert_expected_inline(
        text.render(every_status),
        """\
skipped (2): nothing to differentiate
   - backward: argmax, argmin

passed: rrelu, backward: values are not compared

expected[item]: gelu, backward: a value is read
  --> GeluBackward0
   = reason: known

warning[data-dependent]: select, backward: nonzero reads values

error[mixed-inplace]: bce, backward: mul_ writes a subclass into a plain tensor
  --> losses.py:17 in Bce.backward
   |
17 |     grad = (input.sigmoid() - 1).mul_(target)
   |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
   = when: `target` is a subclass and `input` is plain
   = note: 2 more samples hit it
   = help: use the out-of-place `mul`
   = rerun: compliance check losses.py:bce --checks backward --sample 3

xpassed: elu, backward: delete entry 2

error: broken, backward: sample 1 raises
    ValueError: no

crashed: segv, backward (cuda, float16): SIGSEGV

1 failed, 1 crashed, 1 error, 1 xpassed, 1 xfailed, 2 skipped, 3 passed, 1 warning (10 ops, torch 2.13.0, seed 0)""",
    )


def test_summary_names_the_shard_and_an_interruption(build):
    report = build.report(build.result("passed"), complete=False, shard="2/3")
    assert_expected_inline(
        text.summary(report), """incomplete: 1 passed (1 op, torch 2.13.0, seed 0, shard 2/3)"""
    )
    assert "error: the report is incomplete" in text.render(report)


def test_an_empty_report_says_so(build):
    assert "error: nothing was checked" in text.render(build.report())


@pytest.mark.parametrize(
    ("source", "columns", "shown", "carets"),
    [
        ("\t\tx =\ty.item()", (6, 14), "x =    y.item()", "       ^^^^^^^^"),
        ("  损失 = 损失.item()", (7, 16), "损失 = 损失.item()", "       ^^^^^^^^^^^"),
        ("'\x1b' + y", (6, 7), "'\\x1b' + y", "         ^"),
        ("    f(x,\n", (0, 99), "f(x,", "^^^^"),
        ("x[:, ::2, ::step]", (0, 1), "x[:, ::2, ::step]", "^"),
    ],
)
def test_carets_sit_under_the_call(build, source, columns, shown, carets):
    lines = text.render(build.failure(source=source, columns=columns, line=1234)).splitlines()
    assert lines[3:5] == [f"1234 |     {shown}", f"     |     {carets}"]


@pytest.mark.parametrize("missing", ["file", "line", "function", "source", "columns"])
def test_any_part_of_the_location_may_be_missing(build, missing):
    shown = text.render(build.failure(**{missing: None}))
    assert "None" not in shown
    assert ("^" in shown) == (missing not in ("source", "columns"))
    assert ("losses.py" in shown.splitlines()[1]) == (missing != "file")


def test_one_result(build):
    assert text.render_result(build.result("passed")) == ""
    assert text.render_result(build.result("skipped")) == "skipped: bce, backward: no reason given"
    failed = build.result("failed", Finding(rule="new", message="a\nb", notes=("c\nd",)))
    assert_expected_inline(
        text.render_result(failed),
        """\
error[new]: bce, backward: a
    b
   = note: c
           d""",
    )


def test_thousands_of_skips_stay_short(build):
    skips = (build.result("skipped", op=f"op{i}", reason="no jvp") for i in range(2000))
    assert_expected_inline(
        text.render(build.report(*skips)),
        """\
skipped (2,000): no jvp
   - backward: op0, op1, op2, op3, op4, op5 and 1,994 more

2,000 skipped (2,000 ops, torch 2.13.0, seed 0)""",
    )


def test_users_text_is_no_command(hostile):
    shown = text.render(hostile)
    assert all(line.isprintable() for line in shown.split("\n"))
    assert not any(line.lstrip().startswith("::") for line in shown.split("\n"))
    assert "##[" not in shown
    assert r"\x1b[31m\x00\x07" in shown


def test_wrapping_cannot_bring_a_command_to_the_start_of_a_line(build):
    result = build.result("error", reason="some words ::error file=a::b and ::warning::c")
    for width in range(20, 70):
        console = Console(file=io.StringIO(), width=width)
        console.print(text.styled(build.report(result)))
        assert "\n::" not in console.file.getvalue()


def test_colour_leaves_users_markup_alone(build):
    console = Console(file=io.StringIO(), color_system="standard", no_color=False, width=200)
    console.print(text.styled(build.report(build.result("error", reason="[red]a[/red] :smile:"))))
    assert "\x1b[1;31merror\x1b[0m: bce, backward: [red]a[/red] :smile:" in console.file.getvalue()


def test_writers_do_not_import_torch():
    code = (
        "import sys\n"
        "from compliance.writers import github, html, json, junit, outputs, sarif\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
