import json
from pathlib import Path

from compliance.rules import RULES
from compliance.writers import sarif


def run_of(report):
    (run,) = json.loads(sarif.render(report))["runs"]
    return run


def place(report):
    return run_of(report)["results"][0]["locations"][0]["physicalLocation"]


def test_findings_are_results_unless_expected(every_status):
    run = run_of(every_status)
    rules = run["tool"]["driver"]["rules"]
    found = [(r["ruleId"], rules[r["ruleIndex"]]["id"], r["level"]) for r in run["results"]]
    assert found == [
        ("mixed-inplace", "mixed-inplace", "error"),
        ("data-dependent", "data-dependent", "warning"),
    ]
    assert all(result["locations"][0]["physicalLocation"] for result in run["results"])


def test_every_rule_has_what_github_needs_even_an_unknown_one(build):
    findings = [build.finding(rule=name) for name in [*RULES, "from-the-future"]]
    rules = run_of(build.report(build.result("failed", *findings)))["tool"]["driver"]["rules"]
    assert len(rules) == len(findings)
    for rule in rules:
        assert 0 < len(rule["shortDescription"]["text"]) <= 1024
        assert 0 < len(rule["fullDescription"]["text"]) <= 1024
        assert rule["help"]["text"]


def test_other_failures_are_notifications(build, every_status):
    (invocation,) = run_of(every_status)["invocations"]
    messages = [note["message"]["text"] for note in invocation["toolExecutionNotifications"]]
    assert [message.split(":")[0] for message in messages] == ["xpassed", "error", "crashed"]
    assert not invocation["executionSuccessful"]
    assert run_of(build.failure())["invocations"][0]["executionSuccessful"]
    interrupted = build.report(build.result("passed"), complete=False)
    assert not run_of(interrupted)["invocations"][0]["executionSuccessful"]


def test_paths_start_at_the_repository(build, tmp_path, monkeypatch):
    Path("my lib").mkdir()
    monkeypatch.chdir("my lib")
    Path("losses.py").touch()
    assert place(build.failure(file="pkg/a.py"))["artifactLocation"]["uri"] == "pkg/a.py"
    assert place(build.failure()) == {
        "artifactLocation": {"uri": "my%20lib/losses.py"},
        "region": {"startLine": 17, "endLine": 17, "startColumn": 16, "endColumn": 50},
    }
    assert place(build.failure(file=str(tmp_path / "a.py")))["artifactLocation"]["uri"] == "a.py"
    assert place(build.failure(file="/lib/a.py"))["artifactLocation"]["uri"] == "file:///lib/a.py"


def test_fingerprints_survive_moved_lines_and_tell_findings_apart(build):
    def fingerprints(*findings):
        results = run_of(build.report(build.result("failed", *findings)))["results"]
        return {result["partialFingerprints"]["primaryLocationLineHash"] for result in results}

    original = fingerprints(build.finding())
    assert fingerprints(build.finding(line=99, message="reworded")) == original
    assert fingerprints(build.finding(function="other")) != original
    assert len(fingerprints(build.finding(), build.finding(line=18))) == 2


def test_users_text_is_no_link(build):
    message = run_of(build.failure(message="f32[3] [a](b)"))["results"][0]["message"]["text"]
    assert r"f32[3] \[a\](b)" in message


def test_braces_are_no_placeholders(build):
    message = run_of(build.failure(message="{0} and {'k': f32[3]}"))["results"][0]["message"][
        "text"
    ]
    assert "{{0}} and {{'k': f32[3]}}" in message


def test_a_cause_is_one_result_that_names_its_ops_and_systems(build):
    cases = [(op, check) for op in ("a", "b") for check in ("vmap", "fake")]
    results = (build.result("failed", build.finding(), op=op, check=it) for op, it in cases)
    (result,) = run_of(build.report(*results))["results"]
    assert all(word in result["message"]["text"] for word in ("2 ops", "vmap", "fake"))


def test_no_more_results_than_github_shows(build):
    findings = [build.finding(line=line + 1) for line in range(5003)]
    run = run_of(build.report(build.result("failed", *findings)))
    assert len(run["results"]) == 5000
    assert "3 " in run["invocations"][0]["toolExecutionNotifications"][-1]["message"]["text"]
