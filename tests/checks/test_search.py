import math
import shlex
import subprocess
import sys

import pytest
import torch
from hypothesis import strategies as st

from opinfo import SampleInput
from opinfo.samples import Make
from opinfo.source import as_source
from opinfo.strategies import samples, scalars, tensors

MAKE = Make(torch.device("cpu"), torch.float32)
ELU = torch.ops.aten.elu_.default
SCALARS = samples(tensors(), alpha=scalars(), scale=scalars(), input_scale=scalars())


def evaluate(source, make=MAKE):
    return eval(source, {"SampleInput": SampleInput, "make": make, "torch": torch})


def test_search_finds_the_wrong_gradient_of_elu_in_place(run, finding):
    assert run("gradcheck", ELU, strategy=SCALARS).status == "passed"
    result = run("gradcheck", ELU, options={"search": 50}, strategy=SCALARS)
    assert finding(result, "wrong-gradient")
    source = result.findings[0].notes[-1].partition("yield ")[2]
    shrunk = evaluate(source)
    assert shrunk.args[0].numel() == 1
    assert min(shrunk.kwargs["scale"], shrunk.kwargs["input_scale"]) < 0
    assert finding(run("gradcheck", ELU, lambda make: evaluate(source, make)), "wrong-gradient")
    assert run("gradcheck", ELU, options={"search": 50}, strategy=SCALARS) == result


def test_search_runs_the_mixing_checks_too(run, finding):
    def op(x, gain=1.0):
        return x * gain if gain >= 0 else torch.zeros(x.shape).add_(x)

    result = run("forward", op, options={"search": 30}, strategy=samples(tensors(), scalars()))
    assert finding(result, "mixed-inplace")
    assert result.findings[0].notes[-1].endswith("SampleInput(make.tensor(1.0), -1.0)")


def test_a_clean_search_counts_its_samples(run):
    result = run("forward", torch.sin, options={"search": 20}, strategy=samples(tensors()))
    assert (result.status, result.samples) == ("passed", 21)


@pytest.mark.parametrize(
    ("strategy", "reason"),
    [
        (st.integers(), "`strategy` must draw SampleInputs, not int"),
        (lambda make: None, "`strategy` must be a Hypothesis strategy"),
        (lambda make: 1 / 0, "the search failed: ZeroDivisionError"),
        (samples(tensors(), "extra"), "every drawn sample was refused"),
    ],
)
def test_a_search_that_looks_at_nothing_is_an_error(run, strategy, reason):
    result = run("forward", torch.sin, options={"search": 5}, strategy=strategy)
    assert result.status == "error" and reason in result.reason


def test_a_printed_sample_is_the_same_sample():
    given = [
        MAKE.tensor([[-0.0, math.nan], [0.1, -math.inf]], layout="transposed"),
        MAKE.tensor([1, 2], layout="strided", dtype=torch.int64),
        MAKE.tensor(complex(-0.0, 1), dtype=torch.complex64, requires_grad=False),
        MAKE(0, 3),
    ]
    again = evaluate(as_source(SampleInput(given, dims=(1,), mode={"a": None}), MAKE))
    assert again.kwargs == {"dims": (1,), "mode": {"a": None}}
    for copy, original in zip(again.args[0], given, strict=True):
        assert repr(copy) == repr(original) and copy.stride() == original.stride()


def test_the_rerun_command_finds_it_again(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import torch\n"
        "from opinfo import OpInfo, SampleInput, strategies as s\n"
        "op = OpInfo('op', lambda x: x.abs(), lambda make: [SampleInput(make(2, low=0))],\n"
        "            ref=lambda x: x, strategy=s.samples(s.tensors()))\n"
    )

    def command(words):
        words = [sys.executable, "-m", *words]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    first = command(["compliance", "check", "ops.py", "--search", "20", "--seed", "3"])
    rerun = first.stdout.partition("rerun: ")[2].splitlines()[0]
    second = command(shlex.split(rerun))
    assert (first.returncode, second.returncode) == (1, 1)
    assert "SampleInput(make.tensor(-1.0))" in second.stdout
    assert not (tmp_path / ".hypothesis" / "examples").exists()
