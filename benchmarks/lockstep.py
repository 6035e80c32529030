"""A pytest plugin for watch.py: it runs each test when told to, and reports CPU times."""

from __future__ import annotations

import gc
import os
import random
import time
from collections.abc import Generator

import numpy
import pytest
import torch

TURNS, REPLIES = (int(number) for number in os.environ["LOCKSTEP_PIPES"].split())
PHASE = float(os.environ["LOCKSTEP_PHASE"])

_tests: list[float] = []

for _ in range(int(PHASE * gc.get_threshold()[2])):  # shifts the full collections of the start-up
    gc.collect(1)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol() -> Generator[None, object, object]:
    os.write(REPLIES, b"ready\n")
    os.read(TURNS, 1)
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):  # for the same work in both
        seed(0)
    start = time.process_time()
    outcome = yield
    _tests.append(time.process_time() - start)
    return outcome


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, None]:
    start = time.process_time()
    _set_phase()
    not_pytests = time.process_time() - start
    yield
    whole = time.process_time() - not_pytests
    os.write(REPLIES, f"{session.testsfailed} {sum(_tests)} {whole}\n".encode())
    os._exit(0)  # the checks would come next


def _set_phase() -> None:
    """CPython collects in full once the newly old objects number a quarter of the rest."""
    gc.collect()
    ageing: list[list[None]] = [[] for _ in range(int(PHASE * len(gc.get_objects()) / 4))]
    gc.collect(1)
    ageing.clear()
