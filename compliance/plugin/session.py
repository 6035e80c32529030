"""The plugin's part in one pytest session, from collecting cases to the report."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from compliance.diagnostics.escaping import visible_block
from compliance.errors import UsageError
from compliance.plugin import flags
from compliance.plugin.ledger import Ledger
from compliance.writers import outputs

if TYPE_CHECKING:
    from compliance.plugin.cases import Case
    from compliance.plugin.conclusion import Conclusion
    from compliance.plugin.settings import Settings
    from compliance.plugin.watching import Watching

_DRY_RUNS = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._ledger = Ledger()
        self._positions = itertools.count()
        self._target_cases: list[Case] = []
        self._watching: Watching | None = None
        self._conclusion: Conclusion | None = None
        config.pluginmanager.register(self._ledger, "compliance-ledger")

    @functools.cached_property
    def _settings(self) -> Settings:
        from compliance.plugin.settings import Settings

        return Settings(self._config)

    @property
    def _is_worker(self) -> bool:
        return hasattr(self._config, "workerinput")

    # First, so that a mistake is refused once, before xdist starts its workers.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if not flags.are_used(self._config):
            return
        with flags.as_pytest_error():
            settings = self._settings
            if not self._is_worker:
                outputs.ensure_writable(settings.reports)
            if settings.accept_because and not self._is_worker:
                from compliance.gate.accept import ensure_editable

                ensure_editable(settings.gate([]))
            if self._config.option.compliance:
                from compliance.plugin.collection import matrix_of_targets

                matrix = matrix_of_targets(self._config, settings)
                self._target_cases = list(matrix.cases(settings, self._positions))
            if self._config.option.compliance_watch:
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
            report.result.append(
                Targets.from_parent(collector, name=name, nodeid=name, cases=cases)
            )
        return report

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("compliance")
        if marker is None or "matrix" not in marker.kwargs:
            return
        try:
            if "case" not in metafunc.fixturenames:
                raise UsageError(f"{metafunc.definition.name} must take an argument named `case`")
            cases = list(marker.kwargs["matrix"].cases(self._settings, self._positions))
        except UsageError as error:
            problem = visible_block(f"compliance: {error}")
            raise pytest.Collector.CollectError(problem) from None
        metafunc.parametrize("case", cases, ids=[case.id for case in cases])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_dry = any(self._config.getoption(name, False) for name in _DRY_RUNS)
        if self._is_worker or is_dry or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        if self._ledger.records or flags.are_used(self._config):
            from compliance.plugin.conclusion import conclude

            self._conclusion = conclude(session, self._settings, self._ledger, self._watching)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._conclusion is not None:
            from compliance.plugin.summary import summarize

            summarize(self._conclusion, terminalreporter)

    def pytest_unconfigure(self) -> None:
        if self._conclusion is not None:
            outputs.publish_to_github(self._conclusion.report)
