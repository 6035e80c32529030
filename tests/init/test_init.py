import runpy
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import compliance
from compliance.cli.init import init
from compliance.project.config import find_config

OPS = """
from typing import Literal, Optional
import torch
import torch.nn.functional as F
from torch import Tensor, nn

def bare(x, y, dim): return (x * y).sum(dim)
def annotated(x: Tensor, k: int, p: float, how: Literal["up", "down"]): return x.topk(k)[0] * p
def optional(x, /, scale=2.0, weight: Optional[Tensor] = None, *, flip=False):
    x = -x if flip else x
    return x * scale if weight is None else (x + 1).mul_(weight)
def keyword(x, *, other, eps): return x / (other.abs() + eps)
def product(a, b): return a @ b
def loss(logits, target): return F.nll_loss(logits, target)
def entropy(x, target): return F.binary_cross_entropy(x, target)
def joined(parts: list[Tensor]): return torch.cat(parts)
def summed(*xs): return sum(xs)
def masked(x, mask): return x.masked_fill(mask, 0)
def add_(x, y): x.add_(y)
def samples(x): return x.log()
def picky(x): raise ValueError("never")

class Old(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, k=2, flag=False): return x * k
    @staticmethod
    def backward(ctx, grad): return grad, None, None

class New(torch.autograd.Function):
    @staticmethod
    def forward(x, y): return x + y
    @staticmethod
    def setup_context(ctx, inputs, output): pass
    @staticmethod
    def backward(ctx, grad): return grad, grad

class Block(nn.Module):
    def __init__(self, channels, dropout=0.1):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3)
    def forward(self, x, bias=None): return self.conv(x) + (0 if bias is None else bias.sum())

layer = nn.Linear(7, 2)
table = {}
"""
CUSTOM = """
from typing import Sequence
import torch

@torch.library.custom_op("starter::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float, at: Sequence[int], *, up: bool = False) -> torch.Tensor:
    return x * factor
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as `compliance check` would
    Path("myops.py").write_text(OPS)
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


def run_init(*arguments):
    return CliRunner().invoke(init, arguments, catch_exceptions=False, standalone_mode=False).output


def check_starter():
    (target,) = find_config().targets
    return compliance.run(runpy.run_path(target)["op"], checks=["forward", "backward"])


@pytest.mark.parametrize(
    "name",
    [
        *("bare", "annotated", "keyword", "product", "loss", "entropy", "joined", "summed"),
        *("masked", "add_", "samples", "Old", "New.apply", "Block", "layer"),
    ],
)
def test_what_it_writes_passes(name):
    assert "warning" not in run_init(f"myops.py:{name}")
    report = check_starter()
    assert [result.status for result in report.results] == ["passed", "passed"], report


def test_optional_tensors_and_flags_get_samples():
    run_init("myops:optional")
    forward = check_starter().results[0]
    assert (forward.samples, forward.findings[0].wrapped) == (3, ("weight",))


@pytest.mark.parametrize("file", ["src/deep/custom.py", "my-custom.v2.py"])
def test_the_only_op_of_a_file_anywhere(file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(CUSTOM)
    before = list(sys.path)
    run_init(file)
    sys.path[:] = before
    sys.modules.pop("custom", None)
    forward = check_starter().results[0]
    assert (forward.op, forward.status, forward.samples) == ("scaled", "passed", 2)


def test_a_worker_that_starts_afresh_also_says_where_the_file_is(monkeypatch):
    monkeypatch.setattr("compliance.running.forking.can_fork", lambda: False)
    Path("src/deep").mkdir(parents=True)
    Path("src/deep/custom.py").write_text(CUSTOM)
    run_init("src/deep/custom.py")
    assert "sys.path.insert" in Path("scaled_opinfo.py").read_text()


def test_it_says_when_no_guess_works():
    assert "no guessed call works: ValueError: never" in run_init("myops.py:picky")
    assert check_starter().results[0].status == "error"


@pytest.mark.parametrize(
    ("before", "targets"),
    [
        (b'\xef\xbb\xbf# mine\r\n[project]\r\nname = "x"  # why', ()),
        (b"[tool.ruff]\nfix = true\n\n[other]\n# last\n", ()),
        (b"[tool.compliance]\n# mine\nchecks = ['forward']\n\n[other]\n", ()),
        (b"[tool.compliance]\nTargets = [\n  'a.py',  # first\n]\n", ("a.py",)),
    ],
)
def test_pyproject_keeps_what_it_held(before, targets):
    Path("pyproject.toml").write_bytes(before)
    run_init("myops.py:bare")
    after = iter(Path("pyproject.toml").read_bytes().splitlines(keepends=True))
    for line in before.splitlines(keepends=True):
        assert any(kept.startswith(line) for kept in after)
    assert find_config().targets == (*targets, "bare_opinfo.py")


def test_a_covered_file_is_not_listed_again():
    text = "[tool.compliance]\ntargets = ['ops']\n"
    Path("pyproject.toml").write_text(text)
    run_init("myops.py:bare", "-o", "ops/bare.py")
    assert Path("pyproject.toml").read_text() == text


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("myops.py:bare", "exists already"),
        ("myops.py:bares", "did you mean 'bare'"),
        ("myops.py:table", "is a dict"),
        ("myops.py", "name the op, as in myops.py:bare"),
        ("absent.py:f", "no such file"),
        ("absent:f", "no file, folder or module"),
    ],
)
def test_a_refusal_changes_nothing(target, message):
    Path("bare_opinfo.py").write_text("mine")
    with pytest.raises(compliance.UsageError, match=message):
        run_init(target)
    assert Path("bare_opinfo.py").read_text() == "mine"
    assert not Path("pyproject.toml").exists()
