from itertools import permutations

import pytest
import torch

from compliance import UsageError
from compliance.gate import verdicts
from opinfo import ExpectedFailure


def test_an_entry_turns_its_finding_into_xfailed_on_any_line(project):
    project.expect({})
    result = project.gate().judge(project.result(project.finding(line=99)))
    assert (result.status, result.reason) == ("xfailed", "old")
    assert [(f.expected, f.reason) for f in result.findings] == [(True, "old")]


@pytest.mark.parametrize(
    "new", [{"rule": "item"}, {"function": "helper"}, {"operator": "aten.add_.Tensor"}]
)
def test_an_entry_hides_nothing_else(project, new):
    project.expect({"function": "Bce.backward", "operator": "aten.mul_"})
    result = project.gate().judge(project.result(project.finding(**new), project.finding()))
    assert result.status == "failed"
    assert [f.expected for f in result.findings] == [False, True]


def test_a_second_line_fails_and_says_why(project):
    project.expect({})
    result = project.gate().judge(project.result(project.finding(), project.finding(line=20)))
    assert result.status == "failed"
    assert result.findings[1].notes == (
        "entry 1 of expected-failures.toml covers 1 finding, but 2 match "
        "(losses.py:17, losses.py:20)",
    )


def test_fewer_findings_are_xpassed_and_name_the_entry(project):
    project.expect({"op": "elu"}, {"count": 2})
    gate = project.gate()
    one, none = gate.judge(project.result(project.finding())), gate.judge(project.result())
    assert one.status == none.status == "xpassed"
    assert "lower `count` to 1 in entry 2 of expected-failures.toml" in one.reason
    assert "delete entry 2 of expected-failures.toml" in none.reason


def test_a_new_fault_beside_a_stale_entry_reports_both(project):
    project.expect({})
    result = project.gate().judge(project.result(project.finding(rule="item")))
    assert result.status == "failed"
    assert "delete entry 1" in result.reason


def test_overlapping_entries_cover_everything_in_any_order(project):
    entries = [{}, {"operator": "mul_"}, {"function": "Bce.backward"}]
    findings = [
        project.finding(),
        project.finding(function="helper"),
        project.finding(function="helper", operator="aten.add_.Tensor"),
    ]
    for listed in permutations(entries):
        project.expect(*listed)
        gate = project.gate()
        assert {gate.judge(project.result(*f)).status for f in permutations(findings)} == {
            "xfailed"
        }


def test_the_narrower_entry_keeps_the_finding(project):
    project.expect({}, {"function": "Bce.backward"})
    assert "delete entry 1 " in project.gate().judge(project.result(project.finding())).reason


@pytest.mark.parametrize(
    ("operator", "matches"),
    [
        *[(name, True) for name in ("aten.mul_.Tensor", "aten.mul_", "mul_", "mul_.Tensor")],
        *[(name, True) for name in ("aten::mul_", " Torch.Ops.Aten.Mul_ ")],
        *[(name, False) for name in ("aten.mul", "aten.mul_.Scalar", "aten", "Tensor")],
    ],
)
def test_operator_spellings(project, operator, matches):
    project.expect({"operator": operator})
    assert project.gate().judge(project.result(project.finding())).ok == matches


@pytest.mark.parametrize("status", ["error", "crashed"])
def test_errors_and_crashes_are_never_absorbed(project, status):
    project.expect({})
    for findings in ([], [project.finding()]):
        result = project.gate().judge(project.result(*findings, status=status, reason="boom"))
        assert (result.status, result.reason) == (status, "boom")


def test_only_a_full_look_makes_an_entry_stale(project):
    project.expect({})
    assert project.gate().judge(project.result(status="skipped", samples=0)).status == "skipped"
    assert project.gate(partial=True).judge(project.result()).status == "passed"


def test_an_expected_warning_passes(project):
    project.expect({})
    result = project.gate().judge(project.result(project.finding(severity="warning")))
    assert result.status == "passed"
    assert result.findings[0].expected


@pytest.mark.parametrize(
    ("entry", "setting", "applies"),
    [
        ({"device": "CUDA"}, {"device": "cuda:1"}, True),
        ({"device": "cuda:0"}, {"device": "cuda:1"}, False),
        ({"device": "cuda"}, {}, False),
        ({"dtype": "torch.double"}, {"dtype": "float64"}, True),
        ({"dtype": "float64"}, {}, False),
    ],
)
def test_devices_and_dtypes(project, entry, setting, applies):
    project.expect(entry)
    gate = project.gate()
    assert gate.judge(project.result(project.finding(), **setting)).ok == applies
    assert gate.judge(project.result(**setting)).ok != applies


@pytest.mark.parametrize(
    ("version", "applies"),
    [
        ("2.13.0+cpu", True),
        ("2.13.0.dev20260101+cu128", True),
        ("2.13.0a0+git1234abc", True),
        ("2.15.0.dev20260101", False),
        ("2.6.0", False),
    ],
)
def test_torch_ranges(project, monkeypatch, version, applies):
    project.expect({"torch": " >= 2.13 , <2.15"})
    monkeypatch.setattr(torch, "__version__", version)
    assert project.gate().judge(project.result(project.finding())).ok == applies


def test_descriptors_entries_work_alike(project):
    gate = project.gate(declared=[ExpectedFailure("Backward", "mixed_inplace", "declared")])
    assert gate.judge(project.result(project.finding())).reason == "declared"
    assert "delete expected_failures[0] of OpInfo 'bce'" in gate.judge(project.result()).reason


def test_a_descriptors_mistake_names_the_op_and_field(project):
    with pytest.raises(UsageError, match=r"'bce': `expected_failures\[0\]`.*mean 'item'"):
        project.gate(declared=[ExpectedFailure("backward", "itme", "why")])


def test_op_names_ignore_case_only_where_that_is_unambiguous(project):
    project.expect({"op": " BCE "})
    failed = project.result(project.finding())
    assert project.gate().judge(failed).ok
    assert not project.gate(names=["bce", "BCE"]).judge(failed).ok
    assert not project.gate(names=["bce", "Bce"]).judge(failed).ok


def test_unknown_ops_are_refused_on_request(project):
    project.expect({}, {"op": "bcee"})
    with pytest.raises(UsageError, match=r"entry 2 of .*unknown op 'bcee'; did you mean 'bce'"):
        project.gate().require_known_ops()


@pytest.mark.parametrize(("kind", "status"), [("scanned", "passed"), ("watched", "xpassed")])
def test_watch_mode_does_not_find_the_entry_of_a_scan_stale(project, kind, status):
    project.expect({kind: True})
    gate = project.gate(tests=verdicts.Tests(are_all=True))
    assert gate.judge(project.result()).status == status
