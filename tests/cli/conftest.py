import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from compliance.cli import main

PRELUDE = """\
import ctypes, os, sys, time
import torch
from opinfo import OpInfo, SampleInput

def pair(make):
    yield SampleInput(make(3), make(3))

def op(name, fn=lambda x, y: x * y, **fields):
    return OpInfo(name, fn, sample_inputs=pair, **fields)

"""


class Project:
    """A user's folder, and the command run in this process as if from there."""

    def __init__(self, root):
        self.root = root
        self._path = list(sys.path)

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")

    def ops(self, name, text):
        self.write(name, PRELUDE + dedent(text))

    def run(self, *arguments):
        try:
            return CliRunner().invoke(main, arguments, catch_exceptions=False)
        finally:
            for name in [name for name in sys.modules if self._holds(sys.modules[name])]:
                del sys.modules[name]
            sys.path[:] = self._path

    def _holds(self, module):
        names = getattr(module, "__dict__", {})
        return str(self.root) in f"{names.get('__file__')} {names.get('__path__')}"

    def check(self, *arguments):
        """The exit status, and each result by op and check."""
        outcome = self.run("check", *arguments, "--json", "report.json")
        assert outcome.exit_code in (0, 1), outcome.output
        return outcome.exit_code, self.results()

    def scan(self, *arguments):
        outcome = self.run("scan", *arguments, "--json", "report.json")
        assert outcome.exit_code in (0, 1), outcome.output
        return outcome

    def results(self, name="report.json"):
        return {(r["op"], r["check"]): r for r in json.loads(Path(name).read_text())["results"]}

    def refusal(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.exit_code == 2, outcome.output
        return outcome.output

    def listed(self, *arguments):
        outcome = self.run("list", *arguments)
        assert outcome.exit_code == 0, outcome.output
        return {line.split()[0]: line.split()[1] for line in outcome.stdout.splitlines()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # tests edit files within one second
    for name in ("GITHUB_ACTIONS", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return Project(tmp_path.resolve())
