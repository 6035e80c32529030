"""Reformatting a statement leaves the gate as it was. The findings here are the engine's own."""

import functools
import runpy

import pytest

import compliance
from compliance.gate.accept import accept
from opinfo import OpInfo, SampleInput

JOINED = "x = x.clamp(x.min().item() / 2, x.max().item() / 2)"
SPREAD = "x = x.clamp(  # .item()\n  x.min().item() / 2,\n  x.max().item() / 2,\n)"
MIXED = "x = x * float(x.min()) + x.max().item() + len(x.tolist())"
MIXED_SPREAD = "x = (x * float(x.min())\n  + x.max().item()\n  + len(x.tolist()))"
SECOND = "x = x / x.sum().item()"
ITEM = "aten._local_scalar_dense.default"


@pytest.fixture(params=["forward", "vmap"])
def check(request):
    return request.param


@pytest.fixture
def gated(project, check):
    @functools.cache
    def found(source):
        op = runpy.run_path("ops.py")["f"]
        descriptor = OpInfo("bce", op, lambda make: [SampleInput(make(3))])
        chosen = {"checks": "none", "under": [check]} if check == "vmap" else {"checks": [check]}
        return compliance.run(descriptor, expected_failures="pyproject.toml", **chosen).results[0]

    def status(*statements, accepting=False):
        source = "def f(x):\n" + "".join(f"    {it}\n" for it in (*statements, "return x"))
        (project.root / "ops.py").write_text(source)
        gate = project.gate()
        if accepting:
            accept(gate, [found(source)], "known")
        return gate.judge(found(source)).status

    return status


def expect_two_lines(project, check):
    """The entries for two lines with `.item()`, from a version that counted lines."""
    entry = {"check": check, "rule": "item", "function": "f"}
    if check == "vmap":
        project.expect(entry, {**entry, "operator": ITEM})
    else:
        project.expect({**entry, "operator": ITEM, "count": 2})


@pytest.mark.parametrize("forms", [(JOINED, SPREAD), (MIXED, MIXED_SPREAD)])
@pytest.mark.parametrize("first", [0, 1])
def test_either_layout_passes_and_a_new_statement_fails(gated, forms, first):
    assert gated(forms[first], accepting=True) == "xfailed"
    for form in forms:
        assert gated(form) == "xfailed"
        assert gated(form, SECOND) == gated(SECOND, form) == "failed"
    assert gated() == "xpassed"


def test_two_statements_are_counted_whatever_their_lines(gated):
    assert gated(JOINED, SECOND, accepting=True) == gated(SPREAD, SECOND) == "xfailed"
    assert gated(SPREAD) == gated(JOINED) == "xpassed"
    assert gated(SPREAD, SECOND, SECOND) == "failed"


def test_an_entry_that_counted_lines_survives_joining_them(project, gated, check):
    expect_two_lines(project, check)
    assert gated(SPREAD) == gated(JOINED) == gated(SECOND, SECOND) == "xfailed"
    assert gated(SPREAD, SECOND) == gated(SECOND, SPREAD) == "failed"
    assert gated(SECOND) == "xpassed"
    assert gated(SPREAD, accepting=True) == "xfailed"
    assert [entry.get("count", 1) for entry in project.entries()] == [1]


def test_accepting_makes_old_entries_count_statements(project, gated, check):
    expect_two_lines(project, check)
    assert gated(JOINED, SECOND, accepting=True) == gated(SPREAD, SECOND) == "xfailed"
    assert {entry["reason"] for entry in project.entries()} == {"old"}


def test_the_body_of_a_block_is_no_part_of_its_head(gated):
    assert gated("if x.sum().item() < 1e9:", "    pass", accepting=True) == "xfailed"
    assert gated("if x.sum().item() < 1e9:", f"    {SECOND}") == "failed"
