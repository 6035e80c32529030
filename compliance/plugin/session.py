"""The plugin's part in one pytest session, from collecting cases to the report."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from compliance.diagnostics.escaping import visible_block
from compliance.errors import UsageError
from compliance.plugin.ledger import Ledger
from compliance.running.flags import FLAGS
from compliance.writers import outputs

if TYPE_CHECKING:
    from compliance.plugin.cases import Case
    from compliance.plugin.conclusion import Conclusion
    from compliance.plugin.watching import Watching
    from compliance.running.settings import Settings

_DRY_RUNS = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class Session:
    def __init__(self, config: pytest.Config, is_asked_for: bool) -> None:
        self._config, self._is_asked_for = config, is_asked_for
        self._is_worker = hasattr(config, "workerinput")
        self._ledger = Ledger()
        self._positions = itertools.count()
        self._target_cases: Sequence[Case] = ()
        self._remarks: list[str] = []
        self._watching: Watching | None = None
        self._conclusion: Conclusion | None = None
        config.pluginmanager.register(self._ledger, "compliance-ledger")
        # No property, as pytest before 8.1 reads every attribute of a plugin.
        self._settings = functools.cache(self._read_settings)

    def _read_settings(self) -> Settings:
        """Whatever imports the engine comes after this."""
        from compliance.project.config import find_config
        from compliance.project.devices import require_supported_torch
        from compliance.running.settings import Settings

        config, flags, here = self._config, self._config.option, self._config.invocation_params.dir
        require_supported_torch(*(["compliance.watch.private"] if flags.compliance_watch else []))
        # pytest may take a flag's value for a test path, and then picks a rootdir from it.
        start = config.rootpath if config.inipath and flags.file_or_dir else here
        given = {flag.key: config.getoption(f"compliance_{flag.key}") for flag in FLAGS}
        return Settings.read(given, find_config(start), "--compliance-", here)

    # First, so that a mistake is refused once, before xdist starts its workers.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            if self._is_asked_for:
                self._start(self._settings())
        except UsageError as error:
            raise pytest.UsageError(visible_block(f"compliance: {error}")) from None

    def _start(self, settings: Settings) -> None:
        from compliance.gate.accept import ensure_editable
        from compliance.plugin.cases import cases_of
        from compliance.project.targets import load_targets
        from compliance.running.runner import Runner

        given, gate = self._config.option, Runner(settings, []).gate
        if not self._is_worker:
            outputs.ensure_writable(settings.reports)
            if settings.accept_because:
                ensure_editable(gate)
        if given.compliance:
            targets = [target for target in given.compliance if target is not None]  # a bare flag
            loaded = load_targets(targets, settings.config)
            runner = Runner(settings, loaded.known)
            if loaded.all_targets and not (given.keyword or given.compliance_watch):
                runner.gate.require_known_ops()
            self._target_cases = cases_of(runner, loaded.ops, self._positions)
            self._remarks += filter(None, [loaded.notice])
        if given.compliance_watch:
            from compliance.plugin.watching import Watching

            self._watching = Watching(self._config, settings)
            self._config.pluginmanager.register(self._watching, "compliance-watching")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if self._target_cases and isinstance(collector, pytest.Session):
            from compliance.plugin.collection import Targets

            name, cases = "compliance", self._target_cases
            report.result += [Targets.from_parent(collector, name=name, nodeid=name, cases=cases)]
        return report

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("compliance")
        if marker is None or (ops := marker.kwargs.get("ops")) is None:
            return
        from compliance.plugin.cases import cases_of
        from compliance.project.named_subclasses import as_options
        from compliance.running.runner import Runner

        try:
            if "case" not in metafunc.fixturenames:
                raise UsageError(f"{metafunc.definition.name} must take an argument named `case`")
            chosen, settings = dict(marker.kwargs["chosen"]), self._settings()
            if "under" in chosen:
                under = as_options(chosen.pop("under"), settings.config.root, settings.config.root)
                chosen["options"] = replace(settings.options, **under)
            runner = Runner(replace(settings, **chosen), ops)
            cases = cases_of(runner, ops, self._positions)
        except UsageError as error:
            raise pytest.Collector.CollectError(visible_block(f"compliance: {error}")) from None
        metafunc.parametrize("case", cases, ids=[case.id for case in cases])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_dry = any(self._config.getoption(name, False) for name in _DRY_RUNS)
        if self._is_worker or is_dry or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        if self._ledger.records or self._is_asked_for:
            from compliance.plugin.conclusion import conclude

            self._conclusion = conclude(session, self._settings(), self._ledger, self._watching)
            self._conclusion.remarks += self._remarks

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._conclusion is not None:
            from compliance.plugin.summary import summarize

            summarize(self._conclusion, terminalreporter)

    def pytest_unconfigure(self) -> None:
        if self._conclusion is not None:
            outputs.publish_to_github(self._conclusion.report)
