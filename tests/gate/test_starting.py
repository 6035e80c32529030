"""From nothing to a green gate on a scan, which new code then has to pass."""

import subprocess
import sys
from pathlib import Path

import torch
import yaml

SETTINGS = "# ours\n[tool.compliance]\nchecks = ['forward']\nunder = ['vmap', 'dtensor']\n"
LIB = """
import torch
def old(x, y): return (x + 1).mul_(y)
def gap(x): return torch.renorm(x, 2, 0, 1.0)
"""


def run(folder, *arguments):
    command = [sys.executable, "-m", "compliance", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_one_command_starts_a_gate_that_only_a_new_fault_fails(tmp_path):
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    (tmp_path / "lib.py").write_text(LIB)
    started = run(tmp_path, "init", "--scan", "lib")
    assert started.returncode == 0, started.stderr
    assert "have CI run:\n\n    compliance scan\n" in started.stdout
    assert (tmp_path / "pyproject.toml").read_text() == SETTINGS + 'scan = ["lib"]\n'
    entries = (tmp_path / "expected-failures.toml").read_text().split("[[expected]]")[1:]
    torch_range = f'torch = "=={".".join(torch.__version__.split(".")[:2])}.*"'
    assert {("lib.gap" in it, torch_range in it) for it in entries} == {(True,) * 2, (False,) * 2}

    green = run(tmp_path, "scan")
    assert green.returncode == 0
    assert "known faults in 2 ops, as expected" in green.stdout
    assert "mul_" not in green.stdout and len(green.stdout.splitlines()) <= 8

    (tmp_path / "lib.py").write_text(LIB + "def new(x): return x * x.sum().item()")
    red = run(tmp_path, "scan")
    assert red.returncode == 1
    assert red.stdout.startswith("error[item]: new,") and "mul_" not in red.stdout


def test_a_target_that_cannot_be_scanned_leaves_no_settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    assert run(tmp_path, "init", "--scan", "absent").returncode == 2
    assert (tmp_path / "pyproject.toml").read_text() == SETTINGS
    assert "or set `scan` in [tool.compliance]" in run(tmp_path, "scan").stderr


def test_the_hook_scans_what_the_settings_name():
    hooks = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    (hook,) = hooks
    assert (hook["entry"], hook["pass_filenames"]) == ("compliance scan", False)
