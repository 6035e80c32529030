import importlib.metadata
import subprocess
import sys

import pytest

import compliance

OPS = """
import os, torch
from opinfo import ExpectedFailure, OpInfo, SampleInput

def pair(make):
    yield SampleInput(make(3), make(3))

def product(x, y):
    return x * y

def faulty(x, y):
    return (x + 1).mul_(y)

known = [ExpectedFailure("forward", "mixed-inplace", "an old fault")]
good = OpInfo("good", product, pair)
bad = OpInfo("bad", faulty, pair)
ops = [
    good,
    bad,
    OpInfo("listed", faulty, pair, expected_failures=known),
    OpInfo("repaired", product, pair, expected_failures=known),
    OpInfo("broken", lambda x, y: 1 / 0, pair),
    OpInfo("doubles", product, pair, dtypes=[torch.float64]),
    OpInfo("warned", lambda x, y: x[y > 0], pair),
]
"""
STATUSES = {
    "good": "passed",
    "bad": "failed",
    "listed": "xfailed",
    "repaired": "xpassed",
    "broken": "error",
    "doubles": "skipped",
    "warned": "passed",
}
FORWARD = "--compliance-checks=forward"


@pytest.fixture(autouse=True)
def ops(project):
    project.write("ops.py", OPS)


def write_test(project, arguments="ops", body="case.run()"):
    project.write(
        "test_ops.py",
        f"""
        import compliance, pytest, torch
        from ops import *

        @compliance.parametrize({arguments})
        def test_compliance(case):
            {body}
        """,
    )


@pytest.mark.parametrize("way", ["decorator", "target"])
def test_each_status_has_its_native_outcome(project, way):
    if way == "decorator":
        write_test(project)
    target = ["--compliance", "ops.py"] if way == "target" else []
    outcome, results = project.check(*target, FORWARD, "-rsx", "--strict-markers", "-m=compliance")
    outcome.assert_outcomes(passed=2, failed=3, xfailed=1, skipped=1)
    assert {op: result["status"] for (op, _), result in results.items()} == STATUSES
    outcome.stdout.fnmatch_lines(
        [
            "*test_compliance?bad-forward-cpu-float32*",
            "error?mixed-inplace?: bad, forward: *",
            "*--> ops.py:12 in faulty",
            "*rerun: compliance check ops.py:bad --checks forward*",
            "xpassed: repaired, forward: *delete expected_failures?0?*",
            "*= compliance =*",
            "warning?data-dependent?: warned, forward*",
            "1 failed, 1 error, 1 xpassed, 1 xfailed, 1 skipped, 2 passed, 1 warning (7 ops*",
            "SKIPPED*torch.float32 is not among the op's dtypes",
            "XFAIL*listed*an old fault",
        ]
    )
    failures = outcome.stdout.str().partition("XFAILURES")[0]  # pytest 8.0 traces those under -rx
    assert "cases.py" not in failures
    assert "_pytest" not in failures


def test_results_equal_the_commands_with_and_without_xdist(project):
    flags = ["--checks=forward,backward", "--seed=3"]
    command = [sys.executable, "-m", "compliance", "check", "ops.py", "--json=cli.json", *flags]
    subprocess.run(command, capture_output=True, check=False)
    siblings = [flag.replace("--", "--compliance-") for flag in flags]
    for workers in ([], ["-n", "2"]):
        project.check("--compliance=ops.py", *siblings, *workers)
        assert project.report()["results"] == project.report("cli.json")["results"]
        assert (project.report()["seed"], project.report()["complete"]) == (3, True)


def test_a_dead_xdist_worker_is_a_crashed_result(project):
    write_test(project, "[OpInfo('fatal', lambda x, y: os._exit(3), pair), good]")
    outcome, results = project.check(FORWARD, "-n", "1")
    assert outcome.ret == 1
    assert [result["status"] for result in results.values()] == ["crashed", "passed"]
    assert project.report()["complete"]


def test_ids_select_by_op_check_and_dtype(project):
    write_test(
        project, "[good, bad], checks=['forward', 'backward'], dtype=[torch.float, 'double']"
    )
    outcome, _ = project.check("-k", "good and backward and float64", "-v")
    outcome.assert_outcomes(passed=1, deselected=7)
    outcome.stdout.fnmatch_lines(["*test_compliance?good-backward-cpu-float64? PASSED*"])
    assert project.report()["complete"]


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("pass", "error", "did not call case.run()"),
        ("raise KeyError('early')", "error", "KeyError"),
        ("pytest.skip('no time')", "skipped", "no time"),
    ],
)
def test_a_case_that_never_ran_does_not_pass(project, body, status, reason):
    write_test(project, "good", body)
    outcome, results = project.check(FORWARD)
    assert outcome.ret == (status == "error")
    assert results["good", "forward"]["status"] == status
    assert reason in results["good", "forward"]["reason"]


def test_stopping_early_marks_the_report_incomplete(project):
    _, results = project.check("--compliance=ops.py", FORWARD, "-x")
    assert len(results) == 2
    assert not project.report()["complete"]


def test_runxfail_shows_the_known_fault(project):
    outcome = project.run("--compliance=ops.py:listed", FORWARD, "--runxfail")
    outcome.assert_outcomes(failed=1)


def test_a_case_run_by_two_tests_is_reported_once(project):
    write_test(project, "bad")
    outcome, _ = project.check("--compliance=ops.py:bad", FORWARD)
    outcome.assert_outcomes(failed=2)
    assert len(project.report()["results"]) == 1


@pytest.mark.parametrize("workers", [[], ["-n", "1"]])
def test_accepting_lists_new_faults_but_not_declared_ones(project, workers):
    selection = ["--compliance=ops.py", FORWARD, "-k", "bad or listed"]
    accepted = project.run(*selection, "--compliance-accept", "--compliance-reason=old", *workers)
    assert accepted.ret == 0
    assert (project.root / "expected-failures.toml").read_text().count("[[expected]]") == 1
    project.run(*selection).assert_outcomes(xfailed=2, deselected=5)


def test_accepting_keeps_an_entry_whose_samples_are_now_skipped(project):
    project.write("ops.py", OPS.replace("return x * y", "return (x * y).detach()"))
    entry = "[[expected]]\nop='good'\ncheck='backward'\nrule='item'\nreason='x'"
    project.write("expected-failures.toml", entry)
    flags = "--compliance-checks=backward", "--compliance-accept", "--compliance-reason=old"
    outcome, results = project.check("--compliance=ops.py:good", *flags)
    outcome.assert_outcomes(failed=1)
    assert results["good", "backward"]["status"] == "error"
    assert (project.root / "expected-failures.toml").read_text() == entry


def test_a_bare_flag_runs_the_projects_targets_and_refuses_unknown_ops(project):
    project.write(
        "pyproject.toml", "[tool.compliance]\ntargets=['ops.py:good']\nchecks=['forward']"
    )
    project.run("--compliance").assert_outcomes(passed=1)
    entry = "[[expected]]\nop='goood'\ncheck='forward'\nrule='item'\nreason='x'"
    project.write("expected-failures.toml", entry)
    assert "did you mean 'good'" in project.refusal("--compliance")


def test_every_format_is_written_and_github_is_told(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.root / "step"))
    formats = ["json", "junit", "sarif", "markdown", "html"]
    flags = [f"--compliance-{name}=out/{name}" for name in formats]
    outcome = project.run("--compliance=ops.py:bad", FORWARD, *flags)
    for name in [*(f"out/{name}" for name in formats), "step"]:
        assert "mixed-inplace" in (project.root / name).read_text()
    outcome.stdout.fnmatch_lines(["::error *mixed-inplace*"])


def test_collecting_writes_no_report(project):
    outcome = project.run("--compliance=ops.py", "--collect-only", "--compliance-json=r.json")
    assert outcome.ret == 0
    assert not (project.root / "r.json").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--compliance=absent.py", "absent.py: no such file"),
        ("--compliance-checks=forwrd", "did you mean 'forward'"),
        ("--compliance-dtype=float33", "unknown dtype"),
        ("--compliance-device=cuda:99", "not available"),
        ("--compliance-mixing=some", "unknown mixing"),
        ("--compliance-json=.", "it is a folder"),
        ("--compliance-accept", "needs --compliance-reason"),
        ("--compliance-expected-failures=absent.toml", "no such file"),
    ],
)
def test_bad_flags_are_refused(project, flag, message):
    assert message in project.refusal("--compliance=ops.py", flag)


def test_a_misused_decorator_is_refused(project):
    with pytest.raises(compliance.UsageError, match="nothing to check"):
        compliance.parametrize([])
    project.write(
        "test_ops.py", "import compliance, ops\n@compliance.parametrize(ops.good)\ndef test(): pass"
    )
    outcome = project.run()
    outcome.assert_outcomes(errors=1)
    outcome.stdout.fnmatch_lines(["compliance: test must take an argument named `case`"])


def test_a_project_that_does_not_use_it_imports_nothing_heavy(project):
    project.write(
        "conftest.py",
        """
        import sys
        def pytest_unconfigure():
            print("loaded:", {"torch", "hypothesis", "compliance"} & set(sys.modules))
        """,
    )
    project.write("test_plain.py", "def test(): pass")
    outcome = project.pytester.runpytest_subprocess("-q")
    outcome.assert_outcomes(passed=1)
    outcome.stdout.fnmatch_lines(["loaded: {'compliance'}"])
    outcome.stdout.no_fnmatch_line("*= compliance =*")


def test_the_entry_point_is_installed():
    try:
        points = importlib.metadata.distribution("composite-compliance").entry_points
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("running from a checkout that is not installed")
    assert [p.value for p in points.select(group="pytest11")] == ["compliance.plugin.hooks"]


def test_last_failed_selects_the_cases_again(project):
    def run(*more):
        return project.pytester.runpytest_subprocess("--compliance=ops.py:bad", FORWARD, *more)

    project.write("test_plain.py", "def test(): assert 0")
    run().assert_outcomes(failed=2)
    project.write("test_plain.py", "def test(): assert 1")
    run("--lf").assert_outcomes(failed=1, passed=1)


def test_on_an_old_pytest_it_stays_out_of_the_way_until_it_is_asked_for(project):
    def run(*flags):
        return project.pytester.runpytest_subprocess("-p", "no:xdist", *flags)

    project.write("conftest.py", "import pytest\ndel pytest.StashKey  # new in pytest 7")
    project.write("test_plain.py", "def test(): pass")
    run().assert_outcomes(passed=1)
    run("--compliance=ops.py").stderr.fnmatch_lines(["*needs pytest 7 and pluggy 1.2*"])


def test_a_report_never_replaces_a_source_file(project):
    assert "source or settings file" in project.refusal("--compliance-json", "ops.py")
