import time
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

from compliance import UsageError
from compliance.gate.accept import accept, ensure_editable
from compliance.gate.rewrite import rewrite


def accepted(project, *results, **options):
    """The statuses after accepting `results`."""
    gate = project.gate(**options)
    accept(gate, results, "new")
    return [gate.judge(result).status for result in results]


def test_new_entries_carry_operator_function_and_count(project):
    findings = project.finding(), project.finding(line=20), project.finding(severity="warning")
    assert accepted(project, project.result(*findings)) == ["xfailed"]
    assert project.file.read_text() == dedent("""\
        format = 1

        [[expected]]
        op = "bce"
        check = "backward"
        rule = "mixed-inplace"
        operator = "aten.mul_.Tensor"
        function = "Bce.backward"
        count = 2
        by_statement = true
        reason = "new"
        """)


def test_comments_stay_with_their_entries(project):
    def entry(op, extra=""):
        return f'[[expected]]\nop = "{op}"\ncheck = "backward"\nrule = "mixed-inplace"\n{extra}'

    tricky = 'reason = """as in\n[[expected]]\n# not a comment"""\n'
    zeta = "# about zeta\n" + entry("zeta", tricky) + "# under zeta\n"
    elu = "# about elu\n" + entry("elu", 'reason = "gone"\n')
    bce = "# about bce\n" + entry("bce", "count = 3  # three\nreason = 'kept'\n")
    project.file.write_text(f"# top\nformat = 1\n\n{zeta}\n# heading\n\n{elu}\n{bce}\n# end\n")
    results = project.result(project.finding()), project.result(op="elu")
    assert accepted(project, *results) == ["xfailed", "passed"]
    bce = bce.replace("count = 3", "count = 1")
    assert project.file.read_text() == f"# top\nformat = 1\n\n{bce}\n# heading\n\n{zeta}\n# end\n"


def test_the_files_own_style_is_kept(project):
    project.expect({"op": "elu"})
    text = "\ufeff" + project.file.read_text().replace("expected", "Expected")
    project.file.write_bytes(text.replace("\n", "\r\n").encode())
    assert accepted(project, project.result(project.finding())) == ["xfailed"]
    data = project.file.read_bytes()
    assert data.startswith(b"\xef\xbb\xbf")
    assert data.count(b"\n") == data.count(b"\r\n")
    assert data.count(b"[[Expected]]") == 2


def test_with_nothing_to_change_nothing_is_written(project):
    assert accepted(project, project.result()) == ["passed"]
    assert not project.file.exists()
    project.expect({"op": "zeta"}, {})
    before = project.file.read_bytes()
    assert accepted(project, project.result(project.finding())) == ["xfailed"]
    assert project.file.read_bytes() == before


def test_only_what_the_run_covered_is_dropped(project):
    elsewhere = [{"check": "forward"}, {"device": "cuda"}, {"dtype": "float64"}, {"torch": "<2"}]
    project.expect({"reason": "stale"}, {"op": "elu"}, *elsewhere)
    accepted(project, project.result())
    assert [entry["reason"] for entry in project.entries()] == ["old"] * 5


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "crashed"},
        {"status": "error"},
        {"status": "skipped", "samples": 0},
        {"dtype": "float64"},
        {"device": "cuda"},
    ],
)
def test_an_entry_that_may_still_be_needed_is_kept(project, fields):
    project.expect({})
    accepted(project, project.result(**fields))
    assert len(project.entries()) == 1


def test_one_sample_drops_nothing(project):
    project.expect({})
    accepted(project, project.result(), partial=True)
    assert len(project.entries()) == 1


def test_a_broken_sample_is_not_accepted(project):
    assert accepted(project, project.result(project.finding(), status="error")) == ["error"]
    assert not project.file.exists()


def test_another_device_and_dtype_narrow_the_entry_and_can_drop_it(project):
    setting = {"device": "cuda", "dtype": "float16"}
    assert accepted(project, project.result(project.finding(), **setting)) == ["xfailed"]
    assert project.entries()[0].items() >= setting.items()
    assert accepted(project, project.result(**setting)) == ["passed"]
    assert project.entries() == []


@pytest.mark.parametrize(
    ("faulty", "dtypes"),
    [({"float32", "float64"}, [None]), ({"float32"}, ["float32"]), ({"float64"}, ["float64"])],
)
def test_a_run_of_two_dtypes_passes_once_accepted(project, faulty, dtypes):
    results = [
        project.result(*[project.finding()] * (dtype in faulty), dtype=dtype)
        for dtype in ("float64", "float32")
    ]
    assert set(accepted(project, *results)) <= {"passed", "xfailed"}
    assert [entry.get("dtype") for entry in project.entries()] == dtypes


def test_an_entry_that_another_dtype_needs_moves_there_with_its_reason(project):
    project.expect({})
    results = project.result(), project.result(project.finding(), dtype="float64")
    assert accepted(project, *results) == ["passed", "xfailed"]
    assert [(e["dtype"], e["reason"]) for e in project.entries()] == [("float64", "old")]


def test_an_edit_made_during_the_run_survives(project):
    gate = project.gate()
    project.expect({"op": "elu"})
    accept(gate, [project.result(project.finding())], 'a "quoted"\nreason')
    assert [e["reason"] for e in project.entries()] == ['a "quoted"\nreason', "old"]


def test_an_inline_list_is_refused_before_the_run(project):
    project.file.write_text('expected = [{op="a", check="forward", rule="item", reason="r"}]')
    with pytest.raises(UsageError, match=r"edits \[\[expected\]\] tables"):
        ensure_editable(project.gate())


def test_two_runs_at_once_lose_no_entry(project, monkeypatch):
    def slow_rewrite(*arguments):
        time.sleep(0.3)  # for the other to read the file meanwhile, if it can
        rewrite(*arguments)

    monkeypatch.setattr("compliance.gate.accept.rewrite", slow_rewrite)
    with ThreadPoolExecutor() as threads:
        results = [project.result(project.finding(), op=op) for op in ("bce", "elu")]
        assert list(threads.map(lambda r: accepted(project, r), results)) == [["xfailed"]] * 2
    assert [entry["op"] for entry in project.entries()] == ["bce", "elu"]
    assert sorted(file.name for file in project.root.iterdir()) == [
        project.file.name,
        "pyproject.toml",
    ]
