import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest


class Project:
    """A user's folder, and pytest run there."""

    def __init__(self, pytester, libraries):
        self.pytester = pytester
        self.root = pytester.path
        self._libraries = libraries

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")

    def run(self, *arguments):
        """In this process, unless workers are asked for."""
        arguments = ("-p", "no:cacheprovider", *arguments)
        if "-n" in arguments:
            return self.pytester.runpytest_subprocess(*arguments)
        outcome = self.pytester.runpytest_inprocess(*arguments, plugins=[self])
        sys.modules.update(self._libraries)
        return outcome

    def check(self, *arguments):
        """pytest's outcome, and the report's results by op and check."""
        outcome = self.run(*arguments, "--compliance-json=report.json")
        return outcome, {(r["op"], r["check"]): r for r in self.report()["results"]}

    def report(self, name="report.json"):
        return json.loads((self.root / name).read_text())

    def refusal(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.ret == pytest.ExitCode.USAGE_ERROR
        text = outcome.stderr.str() + outcome.stdout.str()
        assert "Traceback" not in text
        return text

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self):
        """pytester forgets what a run imported, but torch cannot be imported twice."""
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if str(self.root) not in f"{names.get('__file__')} {names.get('__path__')}":
                self._libraries[name] = module


@pytest.fixture
def libraries():
    kept = {}
    yield kept
    sys.modules.update(kept)


@pytest.fixture
def project(libraries, pytester, monkeypatch):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\npythonpath = ['.']")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # tests edit files within one second
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    # Only the plugins under test, whatever else is installed.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "compliance.plugin.hooks,xdist.plugin")
    for name in ("GITHUB_ACTIONS", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)
    return Project(pytester, libraries)
