"""An op's samples do not add up in memory."""

import gc
import tempfile
import weakref

import pytest
import torch

import compliance
from compliance.calls import spill
from opinfo import OpInfo, SampleInput


@pytest.fixture
def files(monkeypatch):
    """Spills every sample but the first, and gives the files that they went to."""
    opened, real = [], tempfile.TemporaryFile

    def temporary_file(**options):
        opened.append(real(**options))
        return opened[-1]

    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(spill, "FEWEST_BYTES_SPILLED", 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    return opened


def faulty_from_four(x, y):
    return (x + 1).mul_(y) if len(x) > 3 else x * y


def growing(make):
    for size in (2, 3, 4):
        yield SampleInput(make(size), make(size))


def test_spilled_samples_give_the_same_report(files, monkeypatch):
    op = OpInfo("op", faulty_from_four, growing)
    spilled = compliance.run([op], checks=["all"])
    (file,) = files
    gc.collect()
    assert file.closed
    monkeypatch.undo()
    assert spilled == compliance.run([op], checks=["all"])
    assert (spilled.findings[0].rule, spilled.findings[0].sample) == ("mixed-inplace", 3)


def test_small_samples_need_no_file(files, monkeypatch):
    monkeypatch.setattr(spill, "FEWEST_BYTES_SPILLED", 1024)
    assert compliance.run([OpInfo("op", torch.mul, growing)]).ok
    assert not files


def test_spilled_tensors_keep_their_layout_and_shared_memory(files):
    base = torch.randn(4, 5, dtype=torch.complex64)
    tensors = [base[1:, ::2].T, base.conj(), base.conj().imag, torch.arange(3).expand(2, 3)]
    kept = spill.SpillStore()
    kept.keep([base])
    for group in (tensors[:2], tensors[2:], tensors):  # the last has one storage under two dtypes
        copies = kept.keep(group)
        for copy, original in zip(copies(), group, strict=True):
            assert torch.equal(copy, original)
            for trait in ("stride", "storage_offset", "is_conj", "is_neg"):
                assert getattr(copy, trait)() == getattr(original, trait)()
    copies = kept.keep(tensors[:2])
    first, second = copies()
    first.zero_()
    assert second[1, 0] == 0
    assert copies()[1][1, 0] != 0


def test_samples_stay_in_memory_when_there_is_no_room_on_disk(files, monkeypatch):
    def full(**options):
        raise OSError("No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    (result,) = compliance.run(
        [OpInfo("op", faulty_from_four, growing)], checks=["forward"]
    ).results
    assert (result.status, result.samples) == ("failed", 3)


def test_the_generators_tensors_are_let_go_before_the_op_runs():
    made, alive = [], []

    def samples(make):
        for _ in range(3):
            made.append(weakref.ref(tensor := make(3)))
            yield SampleInput(tensor)

    def op(x):
        alive.extend(filter(lambda tensor: tensor() is not None, made))
        return x * 2

    assert compliance.run([OpInfo("op", op, samples)]).ok
    assert (len(made), alive) == (3, [])
