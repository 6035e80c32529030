"""Runs the scripts in action.yml as a runner would."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step for step in ACTION["runs"]["steps"]}


def run_step(name, **given):
    inputs = {key: spec["default"] for key, spec in ACTION["inputs"].items()} | given
    values = {f"${{{{ inputs.{key} }}}}": str(value) for key, value in inputs.items()}
    env = {key: values[expression] for key, expression in STEPS[name]["env"].items()}
    env |= {"RUNNER_TEMP": os.getcwd(), "GITHUB_OUTPUT": "output", "GITHUB_ACTION_PATH": str(ROOT)}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.fixture
def echoing_python():
    """A Python that prints the arguments of `-m`, one a line, instead of running the module."""
    path = Path("my python").absolute()
    path.write_text(
        f'#!/bin/sh\n[ "$1" = -m ] || exec "{sys.executable}" "$@"\nprintf "%s\\n" "$@"\n'
    )
    path.chmod(0o755)
    return path


def test_no_input_is_pasted_into_a_script():
    assert not any("${{" in step.get("run", "") for step in STEPS.values())


def test_it_installs_from_its_own_folder_with_torch_pinned(echoing_python):
    words = run_step("install", python=echoing_python).stdout.splitlines()
    assert words[:3] == ["-m", "pip", "install"]
    assert words[-1] == str(ROOT)
    constraints = Path(words[words.index("--constraint") + 1])
    assert constraints.read_text() == f"torch=={metadata.version('torch')}\n"


def test_it_refuses_to_choose_a_torch():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    done = run_step("install", python="bare/bin/python")
    assert done.returncode == 2
    assert "Install torch before this step" in done.stdout


@pytest.mark.parametrize(
    ("targets", "args", "words"),
    [
        ("", " \n", []),
        ("a.py\n'my ops.py'\n", '-k "a and b"', ["a.py", "my ops.py", "-k", "a and b"]),
        ("*", "$(pwd) `pwd` ; $HOME", ["*", "$(pwd)", "`pwd`", ";", "$HOME"]),
    ],
)
def test_inputs_are_split_but_not_expanded(echoing_python, targets, args, words):
    done = run_step("check", python=echoing_python, targets=targets, args=args)
    passed = done.stdout.splitlines()
    assert passed[passed.index("--html") + 2 :] == words


def test_an_unclosed_quote_is_refused(echoing_python):
    done = run_step("check", python=echoing_python, args="-k 'a")
    assert done.returncode == 2
    assert "unclosed quote" in done.stdout


def test_a_fault_fails_the_step_and_leaves_the_reports(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    Path("my_ops.py").write_text(
        "from opinfo import OpInfo, SampleInput\n"
        "def scale(x, y):\n"
        "    return (x + 1).mul_(y)\n"
        "op = OpInfo('scale', scale, sample_inputs=lambda make: [SampleInput(make(2), make(2))])\n"
    )
    done = run_step("check", python=sys.executable, targets="my_ops.py", args="--checks forward")
    assert done.returncode == 1, done.stderr
    assert "\n::error file=my_ops.py,line=3," in done.stdout
    folder = Path(Path("output").read_text().strip().removeprefix("report-directory="))
    suffixes = {path.suffix for path in folder.iterdir()}
    assert suffixes == {".json", ".xml", ".sarif", ".md", ".html"}


@pytest.mark.parametrize(
    ("settings", "inputs", "commands"),
    [
        ("scan = ['lib']", {}, ["scan"]),
        ("scan = ['lib']\ntargets = ['ops.py']", {}, ["check", "scan"]),
        ("scan = ['lib']", {"targets": "ops.py"}, ["check"]),
        ("targets = ['ops.py']", {"scan": "lib"}, ["scan"]),
    ],
)
def test_the_inputs_or_else_the_settings_choose_the_commands(
    echoing_python, settings, inputs, commands
):
    Path("pyproject.toml").write_text(f"[tool.compliance]\n{settings}")
    words = run_step("check", python=echoing_python, **inputs).stdout.splitlines()
    assert [words[at + 1] for at, word in enumerate(words) if word == "compliance"] == commands


def test_each_shard_saves_the_projects_cache_under_a_key_of_its_own():
    Path("pyproject.toml").touch()
    for shard in ("1/2", "2/2"):
        assert run_step("settings", python=sys.executable, args=f"--shard {shard}").returncode == 0
    folder, first, _, second = Path("output").read_text().splitlines()
    assert folder == f"cache={Path.cwd() / '.compliance_cache'}"
    assert first.startswith("key=compliance-") and first != second
