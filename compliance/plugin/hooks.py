"""The entry point: pytest's hooks, which load the rest only once a project uses it."""

from __future__ import annotations

import pytest

from compliance.plugin import flags
from compliance.plugin.session import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add_to(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "compliance: one composite-compliance check of one op, device and dtype"
    )
    # Always, as an xdist controller collects nothing, and so cannot know that no test needs it.
    config.pluginmanager.register(Session(config), "compliance-session")
