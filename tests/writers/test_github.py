import contextlib
import io
import re
from pathlib import Path

import pytest
from expecttest import assert_expected_inline

from compliance.writers import markdown
from compliance.writers.outputs import publish_to_github

SUMMARY = Path("summary.md")


@pytest.fixture
def publish(monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(SUMMARY))

    def publish(report):
        publish_to_github(report)
        return capsys.readouterr()

    return publish


def test_nothing_happens_elsewhere(publish, every_status, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert publish(every_status).out == ""
    assert not SUMMARY.exists()


def test_annotations(publish, every_status):
    commands = [line.split("::")[1] for line in publish(every_status).out.splitlines()]
    assert_expected_inline(
        "\n".join(commands),
        """\
error file=losses.py,line=17,col=16,endColumn=49,title=mixed-inplace%3A bce%2C backward
error title=xpassed%3A elu%2C backward
error title=error%3A broken%2C backward
error title=crashed%3A segv%2C backward (cuda%2C float16)
warning title=data-dependent%3A select%2C backward""",
    )


def test_a_file_outside_the_repository_is_only_in_the_message(publish, build):
    _, properties, message = publish(build.failure(file="/lib/a.py")).out.split("::")
    assert "file=" not in properties
    assert "/lib/a.py:17" in message


def test_users_text_adds_no_command_or_property(publish, hostile):
    lines = publish(hostile).out.splitlines()
    assert len(lines) == 5
    place = r"(file=[^:,]+,line=17,col=16,endColumn=49,)?"
    assert all(re.match(f"::error {place}title=[^:,]+::", line) for line in lines)
    assert all(line.isprintable() and "100%250A" in line for line in lines)


@pytest.mark.parametrize(("count", "last"), [(10, "op9"), (25, "16 more errors")])
def test_annotations_past_the_limit_are_counted(publish, build, count, last):
    results = (build.result("failed", build.finding(line=i + 1), op=f"op{i}") for i in range(count))
    lines = publish(build.report(*results)).out.splitlines()
    assert len(lines) == 10
    assert last in lines[-1]


def test_a_line_that_breaks_many_ops_takes_one_annotation(publish, build):
    lines = [2] * 12 + [14]
    results = (
        build.result("failed", build.finding(line=n), op=f"op{i}") for i, n in enumerate(lines)
    )
    out = publish(build.report(*results)).out
    assert re.findall(r"(?m)^::error file=losses.py,line=(\d+)", out) == ["2", "14"]
    assert "it shows in 12 ops" in out


def test_annotations_survive_a_narrow_encoding(publish, build):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as stdout:
        publish(build.failure(message="损"))
    assert rb"backward: \u635f" in stdout.buffer.getvalue()


def test_the_summary_is_appended(publish, every_status):
    SUMMARY.write_text("before")
    publish(every_status)
    text = SUMMARY.read_text()
    assert text.startswith("before\n# New in this run\n\n- `mixed-inplace` at `losses.py:17")
    assert text.endswith(f"{markdown.render(every_status)}\n")


def test_a_long_summary_is_cut_between_findings(publish, build):
    SUMMARY.write_text("x" * 500_000)
    findings = [build.finding(message="é" * 5000)] * 100
    publish(build.report(build.result("failed", *findings)))
    assert 1_000_000 < SUMMARY.stat().st_size <= 1024 * 1024
    assert "```\n\n**The summary is cut short" in SUMMARY.read_text(encoding="utf-8")


def test_an_unwritable_summary_is_a_warning(publish, every_status):
    SUMMARY.mkdir()
    assert "cannot write the step summary" in publish(every_status).err
