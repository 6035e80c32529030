"""`--compliance-watch`: ties watch mode to a session's tests, and gathers it from xdist workers."""

import fnmatch
import math
import os
import pickle
import shlex
import sys
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pytest

from compliance.diagnostics.escaping import visible_block
from compliance.diagnostics.wording import plural
from compliance.errors import UsageError
from compliance.gate.verdicts import Tests
from compliance.model import Result
from compliance.options import flags_selecting
from compliance.plugin.ledger import case_of
from compliance.project.importing import python_files
from compliance.project.named_subclasses import as_typed
from compliance.running.flags import FLAGS, WATCH_FLAGS
from compliance.running.runner import Outcome, Runner
from compliance.running.settings import Settings
from compliance.watch.checking import check_journal, replays
from compliance.watch.globs import what_was_missed
from compliance.watch.journal import Journal, Test
from compliance.watch.packing import Parcel
from compliance.watch.patches import Patches
from compliance.watch.recorder import MIB, Limits, Recorder
from compliance.watch.scope import Scope, split_specs

_OUTPUT = "compliance_watch"
_FILTERS = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise")
_REPEATED = ("seed", "mixing", "watch-calls", "watch-size", "watch-tensors")  # in a rerun line


class Watching:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        given = config.option
        for name, lowest in (("calls", 1), ("size", 0), ("tensors", 1), ("timeout", 0)):
            if not lowest <= (value := getattr(given, f"compliance_watch_{name}")) < math.inf:
                raise UsageError(f"--compliance-watch-{name} must be {lowest} or more, not {value}")
        self._config = config
        self._settings = replace(settings, options=replace(settings.options, sample=None))
        self._specs = split_specs(given.compliance_watch)
        self._recorder: Recorder | None = None
        self._positions: dict[str, int] = {}
        self._journal: Journal[Parcel] = Journal()
        self._tests = Tests()
        self._workers_lost = 0

    # Not sooner: a conftest.py may have to run before the package can be imported.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not session.items:  # as in an xdist controller
            return (yield)
        self._positions = {item.nodeid: index for index, item in enumerate(session.items)}
        given = self._config.option
        try:
            scope = Scope(self._specs, given.compliance_watch_ignore or (), self._modules(session))
        except UsageError as error:
            raise pytest.UsageError(visible_block(f"compliance: {error}")) from None
        size = given.compliance_watch_size * MIB
        limits = Limits(given.compliance_watch_calls, size, given.compliance_watch_tensors)
        recorder = self._recorder = Recorder(limits, scope)
        try:
            with Patches(scope, recorder):
                return (yield)
        finally:
            self._journal = recorder.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._recorder is None:
            return (yield)
        test = Test(self._positions.get(item.nodeid, 0), item.nodeid)
        self._recorder.attend(None if case_of(item) else test)
        try:
            return (yield)
        finally:
            self._recorder.attend(None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self._tests.not_passed.add(report.nodeid)
            self._tests.passed.discard(report.nodeid)
        elif report.when == "call":
            self._tests.passed.add(report.nodeid)

    def pytest_sessionfinish(self) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_OUTPUT] = pickle.dumps(self._journal)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        if data := getattr(node, "workeroutput", {}).get(_OUTPUT):
            self._journal.merge(pickle.loads(data))
        else:
            self._workers_lost += 1

    def check(self, session: pytest.Session) -> tuple[Outcome, Runner | None]:
        """What the checks find, and the runner to settle it."""
        tests, journal = self._tests, self._journal
        all_ran = len(tests.passed | tests.not_passed) >= session.testscollected
        tests.are_all = all_ran and not session.testsfailed and self._selects_every_test()
        if self._workers_lost:  # with the calls of the tests that had passed there
            tests.passed.clear()
        try:
            runner = Runner(self._settings, replays(journal).values(), tests=tests)
        except UsageError as error:
            return Outcome(problems=[str(error)]), None
        timeout = self._config.option.compliance_watch_timeout
        found = check_journal(journal, runner, timeout, self._rerun)
        if not found.complete:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        found.complete &= all_ran
        entries = (e for result in found.results for e in runner.gate.entries_of(result.op))
        if not all(map(runner.gate.can_expire, entries)):
            found.remarks.append(
                "Not every test ran and passed, so an expected failure counts as stale only if "
                "the `tests` that it names did."
            )
        if lost := self._workers_lost:
            found.remarks.append(f"The calls of {plural(lost, 'dead worker')} are lost.")
        remarks, found.problems = what_was_missed(self._specs, journal)
        found.remarks += remarks
        is_idle = all(result.status == "skipped" for result in found.results)
        if is_idle and found.complete and not found.problems:
            found.problems.append("none of the watched calls could be checked")
        return found, runner

    def _modules(self, session: pytest.Session) -> list[str]:
        """The names of the test files and conftests."""
        modules = {module for item in session.items if (module := getattr(item, "module", None))}
        for plugin in self._config.pluginmanager.get_plugins():
            if isinstance(plugin, ModuleType) and plugin.__name__.endswith("conftest"):
                modules.add(plugin)
        return [module.__name__ for module in modules if module.__name__ in sys.modules]

    def _selects_every_test(self) -> bool:
        config = self._config
        if any(config.getoption(name, None) for name in _FILTERS):
            return False
        if not config.option.file_or_dir:
            return config.invocation_params.dir == config.rootpath
        chosen = [(config.invocation_params.dir / arg).resolve() for arg in config.args]
        folders = [p for glob in config.getini("testpaths") for p in config.rootpath.glob(glob)]
        return all(
            any(file.resolve().is_relative_to(path) for path in chosen)
            for folder in folders or [config.rootpath]
            for file in (python_files(folder) if folder.is_dir() else [folder])
            if any(fnmatch.fnmatch(file.name, glob) for glob in config.getini("python_files"))
        )

    def _rerun(self, nodeids: Sequence[str], result: Result) -> str:
        words = ["pytest"]
        for path, separator, name in (nodeid.partition("::") for nodeid in nodeids):
            relative = os.path.relpath(self._config.rootpath / path)
            words.append(Path(relative).as_posix() + separator + name)
        words += ["--compliance-watch", self._journal.specs.get(result.op) or ",".join(self._specs)]
        typed = as_typed(result.check, self._settings.options)
        words += flags_selecting(typed or result.check, "--compliance-")
        for flag in (flag for flag in (*FLAGS, *WATCH_FLAGS) if flag.name in _REPEATED):
            if (value := self._config.getoption(f"compliance_{flag.key}")) != flag.default:
                words += [f"--compliance-{flag.name}", str(value)]
        self._tests.by_rerun[shlex.join(words)] = list(nodeids)
        return shlex.join(words)
