"""The short report: what to change first, and a count of everything else."""

import pytest

from compliance.checklist import SYSTEMS, TIERS
from compliance.diagnostics import terminal
from compliance.model import Branch, FileLines


def short(report, width=100):
    return terminal.short(report, width, ["next: do this"]).plain.splitlines()


@pytest.fixture
def large(build):
    """Sixty causes under every system. The one at line 7 breaks the most ops."""
    lines = [*range(1, 61), 7, 7]
    return build.report(
        *(
            build.result("failed", finding, op=f"lib.losses.op{number}", check=system)
            for number, line in enumerate(lines)
            for finding in [build.finding(line=line, message="a long word " * 20)]
            for system in SYSTEMS
        )
    )


def test_the_widest_cause_is_first_and_later_ones_get_a_line(large):
    lines = short(large)
    assert lines[0].startswith("error[mixed-inplace]: op6")
    assert next(it for it in lines if "-->" in it).strip().startswith("--> losses.py:7")
    assert sum(it.startswith("error[mixed-inplace] losses.py:") for it in lines) == 36
    assert len(lines) <= 150 and lines[-1] == "next: do this"


def test_a_cause_in_a_line_names_its_op_without_the_module(build):
    results = [
        build.result(
            "failed",
            build.finding(line=line),
            op=f"lib.{module}.Coder.decode",
            lines=(FileLines(f"lib/{module}.py", (1,), (), ()),),
        )
        for line, module in enumerate("abcdef", 1)
    ]
    (line,) = (it for it in short(build.report(*results)) if "] losses.py:" in it)
    assert ": backward: Coder.decode: " in line


@pytest.mark.parametrize("width", [80, 100])
def test_only_paths_and_commands_are_wider_than_the_terminal(large, width):
    wide = [it for it in short(large, width) if len(it) > width]
    assert all("-->" in it or "rerun:" in it for it in wide), wide


def test_names_drop_the_prefix_that_all_share(large):
    assert "lib.losses.op" not in "\n".join(short(large))


def test_what_is_no_error_is_counted_and_v_prints_it(every_status):
    brief, full = "\n".join(short(every_status)), terminal.full(every_status, 100, [], {}).plain
    for count in ("1 known fault in 1 op", "warnings at 1 place", "2 results skipped"):
        assert count in brief
    for text in ("a value is read", "nonzero reads values", "nothing to differentiate"):
        assert text in full and text not in brief
    for text in ("SIGSEGV", "ValueError: no", "delete entry 2"):
        assert text in brief


def test_a_run_of_the_quick_systems_ends_with_the_others(build):
    def last_line(systems):
        return short(build.report(*(build.result("passed", check=it) for it in systems)))[-1]

    assert last_line(TIERS["all"]).startswith("not run: sharded, dynamic, export, inductor,")
    assert last_line(SYSTEMS) == last_line(["vmap"]) == "next: do this"


def test_a_pass_that_left_a_branch_out_is_marked(build):
    missed = {
        "branches": (Branch("a.py", 3, 3, "if flag", only_raises=False),),
        "lines": (FileLines("a.py", (1, 2, 4), (3,), ()),),
    }
    failed = build.result("failed", build.finding(), check="meta")
    lines = short(build.report(build.result("passed", check="vmap", **missed), failed))
    assert ["bce", "ok*", "FAIL"] in [it.split() for it in lines]
    assert "reached 3 of 4 lines (75%)" in lines
