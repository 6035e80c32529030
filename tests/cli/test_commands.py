import json
import shlex
import subprocess
import sys

import pytest
import torch

import subclasses

OPS = """
ops = [op("good"), op("bad", lambda x, y: (x + 1).mul_(y)), op("[red]third")]
"""
LOSS = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        for_x = y.clone().mul_(grad)
        for_y = x * grad
        return for_x, for_y

scale = op("scale", Scale.apply)
"""


def test_the_life_cycle_of_a_fault(project):
    def verdict(source, *flags):
        project.ops("loss.py", source)
        code, results = project.check(*flags)
        return code, results["scale", "backward"]["status"]

    project.write("pyproject.toml", '[tool.compliance]\ntargets = ["loss.py"]')
    file = project.root / "expected-failures.toml"
    assert verdict(LOSS) == (1, "failed")
    assert not file.exists()
    assert verdict(LOSS, "--accept", "--reason", "old fault") == (0, "xfailed")
    accepted = file.read_text()
    assert verdict(LOSS) == (0, "xfailed")
    assert verdict("\n\n# moved\n" + LOSS) == (0, "xfailed")
    assert verdict(LOSS.replace("x * grad", "x.clone().mul_(grad)")) == (1, "failed")
    repaired = LOSS.replace("y.clone().mul_(grad)", "y * grad")
    assert verdict(repaired) == (1, "xpassed")
    assert "delete entry 1 of expected-failures.toml" in project.run("check").output
    assert file.read_text() == accepted
    assert verdict(repaired, "--accept", "--reason", "repaired") == (0, "passed")
    assert file.read_text() == "format = 1\n"


def test_the_rerun_command_finds_the_same_fault(project):
    project.ops("my ops/ops.py", OPS.replace('"bad"', '"bad op"'))
    _, results = project.check("my ops", "--seed", "3", "--dtype", "double")
    (finding,) = results["bad op", "forward"]["findings"]
    code, again = project.check(*shlex.split(finding["rerun"])[2:])
    assert code == 1
    assert [result["findings"] for result in again.values()] == [[finding]]


def test_unknown_ops_are_refused_only_in_a_run_of_all_targets(project):
    project.ops("ops.py", OPS)
    project.write("pyproject.toml", '[tool.compliance]\ntargets = ["ops.py"]')
    entry = '[[expected]]\nop = "god"\ncheck = "forward"\nrule = "item"\nreason = "why"'
    project.write("expected-failures.toml", entry)
    for targets in ([], ["ops.py"], ["."]):
        assert "unknown op 'god'; did you mean 'good'" in project.refusal("check", *targets)
    assert project.check("ops.py:good")[0] == project.check("-k", "good")[0] == 0


def test_several_dtypes(project):
    project.ops("ops.py", OPS)
    project.check("ops.py:good", "--checks", "forward", "--dtype", "float64, half,double")
    results = json.loads((project.root / "report.json").read_text())["results"]
    assert [result["dtype"] for result in results] == ["float64", "float16"]


def test_shards_merge_into_the_whole_run(project):
    project.ops("ops.py", OPS)
    project.run("check", "ops.py", "-j1", "--json", "whole.json", "--no-cache")
    codes = [
        project.run("check", "ops.py", "--shard", f"{i}/2", "--json", f"{i}.json").exit_code
        for i in (1, 2)
    ]
    assert codes == [0, 1]
    assert project.run("merge", "2.json", "1.json", "--json", "merged.json").exit_code == 1
    assert (project.root / "merged.json").read_text() == (project.root / "whole.json").read_text()

    assert "missing shard 2/2" in project.refusal("merge", "1.json")
    assert "given twice" in project.refusal("merge", "1.json", "1.json", "2.json")
    assert "not a shard" in project.refusal("merge", "1.json", "whole.json")
    assert "both hold" in project.refusal("merge", "whole.json", "merged.json")
    for flags, message in [
        (["--shard", "2/3"], "is shard 2/3"),
        (["--shard", "2/2", "--seed", "1"], "has seed 0"),
        (["--shard", "2/2", "--checks", "forward"], "different runs"),
    ]:
        project.run("check", "ops.py", *flags, "--json", "other.json")
        assert message in project.refusal("merge", "1.json", "other.json")


def test_merging_an_interrupted_report_fails_the_gate(project):
    project.ops("ops.py", OPS)
    project.check("ops.py:good")
    assert project.run("merge", "report.json", "--html", "page.html").exit_code == 0
    assert "good" in (project.root / "page.html").read_text()
    data = json.loads((project.root / "report.json").read_text())
    project.write("report.json", json.dumps({**data, "complete": False}))
    assert project.run("merge", "report.json").exit_code == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--accept", "needs --reason"),
        ("--reason why", "only with --accept"),
        ("-j 0", "-j must be"),
        ("--timeout nan", "--timeout must be"),
        ("--shard 3/2", "a shard is I/N"),
        ("--shard 4/4", "shard 4/4 is empty"),
        ("-k absent", "nothing is selected"),
        ("--checks forwrad", "did you mean 'forward'"),
        ("--dtype ,", "--dtype: nothing is named"),
        ("--device gpu", "unknown device"),
        ("--device meta", "holds no values"),
        ("--device cpu,cuda:99", "not available"),
        ("--sample 0", "sample must be"),
        ("--expected-failures none.toml", "no such file"),
        ("--json ops.py/report.json", "cannot write the json report"),
        ("--accept --reason r --expected-failures ops.py/x.toml", "cannot be written"),
    ],
)
def test_bad_flags_get_one_line(project, flags, message):
    project.ops("ops.py", OPS)
    (line,) = project.refusal("check", "ops.py", *flags.split()).splitlines()
    assert message in line


def test_an_unsupported_torch_gets_one_line(project, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.0")
    assert project.refusal("check") == f"error: {subclasses.unsupported_torch()}\n"


def test_a_terminal_gets_colour_and_a_table_unless_no_color(project, monkeypatch):
    project.ops("ops.py", OPS)
    arguments = "check", "ops.py", "-v", "--no-cache"
    piped = project.run(*arguments).stdout
    assert "\x1b" not in piped
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = project.run(*arguments).stdout
    assert "\x1b[" in shown
    assert any(line.startswith("[red]third") and "passed" in line for line in shown.splitlines())
    monkeypatch.setenv("NO_COLOR", "1")
    assert project.run(*arguments).stdout == piped


def test_explain(project):
    assert "help: use the out-of-place" in project.run("explain", "Mixed_Inplace").output
    assert "data-access" in project.run("explain").output
    assert "did you mean 'item'" in project.refusal("explain", "itme")


@pytest.mark.parametrize("arguments", ["--help", "check --help", "--version", "explain item"])
def test_quick_commands_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "compliance", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "click" in imported
    assert "torch" not in imported


@pytest.mark.parametrize("path", ["ops.py", "new.py", "pyproject.toml", "link.json", "known.txt"])
def test_a_report_never_replaces_a_source_or_settings_file(project, path):
    project.ops("ops.py", OPS)
    project.write("known.txt", "format = 1")
    (project.root / "link.json").symlink_to("ops.py")
    before = {file: file.read_bytes() for file in project.root.iterdir()}
    flags = ["--json", path, "--expected-failures", "known.txt"]
    assert "is a source or settings file" in project.refusal("check", "ops.py", *flags)
    assert {file: file.read_bytes() for file in project.root.iterdir()} == before


@pytest.mark.parametrize(
    "table",
    [
        "tool.composite-compliance",
        "tool.composite_compliance",
        "tool.complaince",
        "compliance",
        "tools.compliance",
    ],
)
def test_a_misnamed_table_is_refused(project, table):
    project.write("pyproject.toml", f"[{table}]\ntargets = ['ops.py']")
    assert f"[{table}] is not read" in project.refusal("check")


def test_without_a_target_it_says_what_it_checks(project):
    project.write(
        "pyproject.toml",
        "[tool.license-compliance]\nchecks = 1\n[project.scripts]\ncompliance = 'a:b'",
    )
    outcome = project.run("check", "-k", "relu6", "--checks", "forward")
    assert outcome.exit_code == 0 and "so opinfo.catalog is checked" in outcome.output


@pytest.mark.parametrize(
    "statement", ["os._exit(0)", "from os import _exit; _exit(0)", "sys.exit(0)"]
)
def test_a_target_that_exits_on_import_is_refused(project, statement):
    project.ops("ops.py", OPS + statement)
    done = subprocess.run(
        [sys.executable, "-m", "compliance", "check", "ops.py"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "cannot import ops.py" in done.stderr


def test_an_op_that_exits_in_the_callers_process_never_gives_status_0():
    program = (
        "import compliance, os, torch; compliance.check(lambda x: os._exit(0), (torch.ones(1),))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 1


def test_a_reason_that_is_not_utf8_is_refused_at_once(project):
    assert "--reason is not UTF-8" in project.refusal("check", "--accept", "--reason", "caf\udce9")


def test_many_entries_for_unknown_ops_get_a_short_refusal(project):
    project.ops("ops.py", "ops = [op(f'layer{i}') for i in range(40)]")
    project.write("pyproject.toml", "[tool.compliance]\ntargets = ['ops.py']")
    entry = "[[expected]]\nop = 'old.layer{}'\ncheck = 'forward'\nrule = 'item'\nreason = 'old'\n"
    project.write("expected-failures.toml", "".join(map(entry.format, range(40))))
    lines = project.refusal("check").splitlines()
    assert "did you mean 'layer0'" in lines[0] and lines[5:6] == ["and 35 more entries"]


@pytest.mark.parametrize("entry", ["compliance.check", "compliance.parametrize", "main(['check'])"])
def test_a_private_name_that_torch_has_dropped_gets_one_line(entry):
    program = f"""
import compliance, sys, torch
from compliance.cli import main
del torch._C._storage_id
try: {entry}
except compliance.UsageError as error: sys.exit(error)
"""
    (line,) = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    ).stderr.splitlines()
    assert "is not supported" in line and "_storage_id" in line


@pytest.mark.parametrize(
    ("edit", "file"), [("", "src/mylib/ops.py"), ("#", ".venv/site-packages/mylib/ops.py")]
)
def test_a_finding_in_an_installed_copy_points_into_the_repository(
    project, monkeypatch, edit, file
):
    source = "def scale(x, y):\n    return (x + 1).mul_(y)\n"
    for folder in ("src", "build/lib", ".venv/site-packages"):
        project.write(f"{folder}/mylib/__init__.py")
        project.write(f"{folder}/mylib/ops.py", source + edit * (folder == "src"))
    monkeypatch.syspath_prepend(project.root / ".venv/site-packages")
    project.ops("ops.py", "from mylib.ops import scale\nops = [op('scale', scale)]")
    _, results = project.check("ops.py", "--checks", "forward")
    assert results["scale", "forward"]["findings"][0]["file"] == file
