"""A pytest plugin for watch.py: it runs each test when told to, and reports CPU times."""

from __future__ import annotations

import os
import time
from collections.abc import Generator

import pytest

TURNS, REPLIES = (int(number) for number in os.environ["LOCKSTEP_PIPES"].split())


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol() -> Generator[None, object, object]:
    os.write(REPLIES, b"ready\n")
    os.read(TURNS, 1)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, None]:
    start = time.process_time()
    yield
    end = time.process_time()
    os.write(REPLIES, f"{session.testsfailed} {end - start} {end}\n".encode())
    os._exit(0)  # the checks would come next
