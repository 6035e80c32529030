"""An op that yields without end is stopped before it exhausts memory."""

import itertools

import numpy as np
import pytest
import torch

import compliance
from compliance.calls import results

KIB = 256  # float32 elements


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(results, "MOST_BYTES_YIELDED", 64 << 10)


def endless(make):
    return (make() for _ in itertools.count())


def chained():
    yield torch.ones(KIB)
    yield chained()


ENDLESS = {
    "tensors": lambda: endless(lambda: torch.ones(KIB)),
    "arrays": lambda: endless(lambda: np.ones(KIB)),
    "bytes": lambda: endless(lambda: bytes(KIB)),
    "slices": lambda: endless(lambda: torch.ones(KIB)[:1]),
    "dicts": lambda: endless(lambda: {"frames": [torch.ones(KIB)]}),
    "nested": lambda: ((torch.ones(KIB) for _ in range(10)) for _ in range(10)),
    "chained": chained,
}


@pytest.mark.parametrize("name", ENDLESS)
def test_too_many_bytes_are_refused(name):
    (result,) = compliance.check(
        lambda x: (x, ENDLESS[name]()), (torch.ones(3),), checks="forward"
    ).results
    assert result.status == "error"
    assert "it yields more than 1 GiB" in result.reason


def test_views_of_one_tensor_count_once():
    whole = torch.ones(32 * KIB)
    assert len(results.leaves(whole[start:] for start in range(100))) == 100


def test_a_few_large_items_are_taken():
    assert len(results.leaves(torch.ones(100 * KIB) for _ in range(3))) == 3
