"""`--compliance-watch`: ties watch mode to a session's tests, and gathers it from xdist workers."""

from __future__ import annotations

import fnmatch
import math
import os
import pickle
import shlex
import sys
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from compliance.diagnostics.wording import plural
from compliance.errors import UsageError
from compliance.model import Result
from compliance.plugin import flags
from compliance.plugin.ledger import case_of
from compliance.plugin.settings import Settings
from compliance.project.devices import require_supported_torch
from compliance.project.importing import python_files
from compliance.watch.journal import Journal, Test
from compliance.watch.packing import Parcel, pack
from compliance.watch.patches import Patches
from compliance.watch.recorder import MIB, Limits, Recorder
from compliance.watch.scope import Scope, split_specs
from compliance.watch.snapshot import FrozenCall

if TYPE_CHECKING:
    from compliance.gate.verdicts import Gate

_OUTPUT = "compliance_watch"
_FILTERS = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise")
_REPEATED_FLAGS = {
    "seed": 0,
    "mixing": "guided",
    "watch-calls": 8,
    "watch-size": 4,
    "watch-tensors": 256,
}


@dataclass(frozen=True)
class Watched:
    results: Sequence[Result]  # the engine's
    complete: bool
    gate: Gate
    remarks: list[str]
    problems: list[str]


class Watching:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        given = config.option
        for name, lowest in (("calls", 1), ("size", 0), ("tensors", 1), ("timeout", 0)):
            if not lowest <= (value := getattr(given, f"compliance_watch_{name}")) < math.inf:
                raise UsageError(f"--compliance-watch-{name} must be {lowest} or more, not {value}")
        require_supported_torch()
        if settings.expected_failures.exists():
            settings.gate([])  # a mistake in it is better refused before the tests than after
        self._config = config
        self._settings = settings
        self._specs = split_specs(given.compliance_watch)
        self._limits = Limits(
            given.compliance_watch_calls,
            given.compliance_watch_size * MIB,
            given.compliance_watch_tensors,
        )
        self._recorder: Recorder | None = None
        self._positions: dict[str, int] = {}
        self._test_modules: list[ModuleType] = []
        self._journal: Journal[Parcel] = Journal()
        self._idle_specs = set(self._specs)
        self._workers_lost = 0

    # Not sooner: a conftest.py may have to run before the package can be imported.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not session.items:  # as in an xdist controller
            return (yield)
        self._positions = {item.nodeid: index for index, item in enumerate(session.items)}
        self._test_modules = self._find_test_modules(session)
        with flags.as_pytest_error():
            scope = self._scope(self._specs)
        recorder = self._recorder = Recorder(self._limits, scope)
        try:
            with Patches(scope, recorder):
                return (yield)
        finally:
            self._close_journal(recorder.journal, scope)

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

    def pytest_sessionfinish(self) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_OUTPUT] = pickle.dumps((self._journal, self._idle_specs))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if data := getattr(node, "workeroutput", {}).get(_OUTPUT):
            journal, idle_specs = pickle.loads(data)
            self._journal.merge(journal)
            self._idle_specs &= idle_specs
        else:
            self._workers_lost += 1

    def check(self, session: pytest.Session) -> Watched:
        from compliance.watch.checking import check_journal, replays  # the tests need not wait

        settings, remarks = self._settings, []
        timeout = self._config.option.compliance_watch_timeout
        options = replace(settings.options, sample=None)
        results, complete = check_journal(
            self._journal, settings.checks, options, timeout, self._rerun
        )
        partial = bool(session.testsfailed) or not self._runs_every_test()
        gate = settings.gate(replays(self._journal).values(), partial=partial)
        if partial and any(gate.entries_of(result.op) for result in results):
            remarks.append("Not every test ran and passed, so no expected failure counts as stale.")
        if self._workers_lost:
            remarks.append(f"The calls of {plural(self._workers_lost, 'dead worker')} are lost.")
        idle = [spec for spec in self._specs if spec in self._idle_specs]
        problems = [_nothing_watched(spec, any_seen=bool(results)) for spec in idle]
        if complete and not problems and all(result.status == "skipped" for result in results):
            problems.append("none of the watched calls could be checked")
        return Watched(results, complete, gate, remarks, problems)

    def _scope(self, specs: Sequence[str]) -> Scope:
        names = (module.__name__ for module in self._test_modules)
        return Scope(specs, self._config.option.compliance_watch_ignore, names)

    def _find_test_modules(self, session: pytest.Session) -> list[ModuleType]:
        modules: set[Any] = {getattr(item, "module", None) for item in session.items}
        for plugin in self._config.pluginmanager.get_plugins():
            if isinstance(plugin, ModuleType) and plugin.__name__.endswith("conftest"):
                modules.add(plugin)
        return [module for module in modules - {None} if module.__name__ in sys.modules]

    def _close_journal(self, journal: Journal[FrozenCall], scope: Scope) -> None:
        called = [call.definition for p in journal.pages.values() for _, call in p.kept.values()]
        for spec in self._specs:
            if any(map(self._scope([spec]).name_of, called)):
                self._idle_specs.discard(spec)
        self._journal = pack(journal, self._test_modules, scope.holds_module)
        journal.pages.clear()

    def _runs_every_test(self) -> bool:
        """If not, a call that shows a known fault may just not have been made."""
        config = self._config
        if any(config.getoption(name, None) for name in _FILTERS):
            return False
        if config.args_source is not pytest.Config.ArgsSource.ARGS:
            return config.invocation_params.dir == config.rootpath
        chosen = [(config.invocation_params.dir / arg).resolve() for arg in config.args]
        folders = [p for glob in config.getini("testpaths") for p in config.rootpath.glob(glob)]
        return all(
            any(file.resolve().is_relative_to(path) for path in chosen)
            for folder in folders or [config.rootpath]
            for file in (python_files(folder) if folder.is_dir() else [folder])
            if any(fnmatch.fnmatch(file.name, glob) for glob in config.getini("python_files"))
        )

    def _rerun(self, nodeids: Sequence[str], check: str) -> str:
        words = ["pytest"]
        for path, separator, name in (nodeid.partition("::") for nodeid in nodeids):
            relative = os.path.relpath(self._config.rootpath / path)
            words.append(Path(relative).as_posix() + separator + name)
        words += ["--compliance-watch", ",".join(self._specs), "--compliance-checks", check]
        for name, default in _REPEATED_FLAGS.items():
            if (value := self._config.getoption(f"--compliance-{name}")) != default:
                words += [f"--compliance-{name}", str(value)]
        return shlex.join(words)


def _nothing_watched(spec: str, *, any_seen: bool) -> str:
    problem = f"--compliance-watch {spec} watched nothing: "
    if ":" in spec:
        return problem + "the tests made no call to it that can be checked"
    return problem + (
        f"the tests made no call{' that can be checked' * any_seen} to a Function, operator or "
        f"module that it defines. Name a plain function as {spec}.module:function"
    )
