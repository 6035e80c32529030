"""The entry point. It loads in every project, so it needs nothing that an old pytest lacks."""

from __future__ import annotations

from typing import Any

import pluggy
import pytest

from compliance.running.flags import FLAGS, REPORT_FLAGS, WATCH_FLAGS


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("compliance", "composite compliance")
    summary = (
        "Add a test for each op and check of a file, folder or module of OpInfos. "
        "With no TARGET: `targets` in [tool.compliance]. May be repeated."
    )
    group.addoption("--compliance", metavar="TARGET", help=summary, action="append", nargs="?")
    for flag in (*FLAGS, *WATCH_FLAGS):
        settings: Any = {"metavar": flag.metavar, "type": flag.type, "default": flag.default}
        if flag.type is list:
            settings = {"metavar": flag.metavar, "action": "append"}
        elif flag.type is bool:
            settings = {"action": "store_true"}
        group.addoption(f"--compliance-{flag.name}", help=flag.help, **settings)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "compliance: one check of one op, device and dtype")
    # What a run without a single check must still answer.
    keys = ("watch", "accept", "reason", *(flag.key for flag in REPORT_FLAGS))
    values = [config.option.compliance, *(config.getoption(f"compliance_{key}") for key in keys)]
    is_asked_for = any(value not in (None, False) for value in values)
    if problem := unsupported_pytest():
        if is_asked_for:
            raise pytest.UsageError(f"compliance: {problem}")
        return
    from compliance.plugin.session import Session

    # Always, as an xdist controller collects nothing, and so cannot know that no test needs it.
    config.pluginmanager.register(Session(config, is_asked_for), "compliance-session")


def unsupported_pytest() -> str | None:
    has_wrappers = "wrapper" in pluggy.HookimplMarker.__call__.__code__.co_varnames
    if hasattr(pytest, "StashKey") and has_wrappers:
        return None
    found = f"pytest {pytest.__version__} and pluggy {pluggy.__version__}"
    return f"the plugin needs pytest 7 and pluggy 1.2, or newer, and this is {found}"
