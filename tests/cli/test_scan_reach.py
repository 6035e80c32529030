"""A scan finds the faults behind options, sizes, modes and methods, and says what it missed."""

import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest

SOURCE = """
import dataclasses, typing
import torch
from torch import Tensor, nn

def _fault(x): return x * x.sum().item()

def threshold(x: Tensor, smoothing: float = 0.0):
    if smoothing > 0.5:
        return _fault(x)
    return x * 2

def parity(x: Tensor, kernel: int = 3):
    if kernel % 2 == 0:
        return _fault(x)
    return x * 2

def optional_number(x: Tensor, cap: typing.Optional[float] = None):
    if cap is not None:
        return _fault(x)
    return x * 2

def rank(x: Tensor):
    if x.dim() == 5:
        return _fault(x)
    return x * 2

def size(x: Tensor):
    if x.shape[-1] > 100:
        return _fault(x)
    return x * 2

def dtype(x: Tensor):
    if x.dtype == torch.float64:
        return _fault(x)
    return x * 2

def number(x: Tensor, scale: typing.Union[Tensor, float]):
    if isinstance(scale, Tensor):
        return x * scale
    return _fault(x)

def keyword(x: Tensor, **kwargs):
    if kwargs.get("legacy"):
        return _fault(x)
    return x * 2

def in_place(x: Tensor, inplace: bool = False):
    if inplace:
        return x.mul_(x.sum().item())
    return x * 2

def without_grad(x: Tensor):
    if not torch.is_grad_enabled():
        return _fault(x)
    return x * 2

@dataclasses.dataclass
class Config:
    hidden_size: int = 65536
    num_layers: int = 96
    gated: bool = False

class Configured(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(config.hidden_size, config.hidden_size) for _ in range(config.num_layers))
        self.gated = config.gated
    def forward(self, x):
        if self.gated:
            return _fault(x)
        return self.layers[0](x)

class Pair(typing.NamedTuple):
    first: Tensor
    second: Tensor

def paired(pair: Pair): return _fault(pair.first + pair.second)

class Stepper:
    def __init__(self): self.sigmas = None
    def set_timesteps(self, count: int): self.sigmas = torch.linspace(1, 0, count + 1)
    def step(self, x: Tensor):
        if self.sigmas is None:
            raise ValueError("call `set_timesteps` first")
        return _fault(x) * len(self.sigmas)
    @staticmethod
    def scaled(x: Tensor): return _fault(x)
    @classmethod
    def shifted(cls, x: Tensor): return x + 1

class Scheduled(nn.Module):
    def __init__(self, depth: int = 2):
        super().__init__()
        self.rates = [it.item() for it in torch.linspace(0, 0.1, depth)]
    def forward(self, x): return x * self.rates[-1]

def placed(x: Tensor, device: torch.device): return x + torch.ones((), device=device).expand_as(x)

def locked(x: Tensor, key: int = 0):
    if x.numel() == 0:
        raise ValueError("empty")
    if hash((key, 1)) == 12345:
        x = x + 1
        return _fault(x)
    return x * 2
"""
NEEDS = {
    "threshold": "smoothing=",
    "parity": "kernel=",
    "optional_number": "cap=",
    "rank": "rank 5",
    "size": "",
    "dtype": "float64",
    "number": "",
    "keyword": "legacy",
    "in_place": "inplace=True",
    "Configured": "gated=True",
}
OPTIONS = ("--checks", "none", "--under", "vmap,meta")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doors")
    (folder / "pyproject.toml").touch()
    (folder / "doors.py").write_text(dedent(SOURCE))
    return folder


def run(folder, *arguments):
    command = [sys.executable, "-m", "compliance", *arguments, "--json=report.json", *OPTIONS]
    environment = {name: it for name, it in os.environ.items() if name != "COLUMNS"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    results = json.loads((folder / "report.json").read_text())["results"]
    return done.stdout, {(it["op"].removeprefix("doors."), it["check"]): it for it in results}


@pytest.fixture(scope="module")
def results(folder):
    return run(folder, "scan", "doors", "--emit=found.py")[1]


def lines_of(spans):
    lines = dedent(SOURCE).splitlines()
    return [line.strip() for it in spans for line in lines[it["first"] - 1 : it["last"]]]


@pytest.mark.parametrize("op", NEEDS)
def test_a_fault_behind_a_branch_is_found_with_what_it_needs(results, op):
    (finding,) = results[op, "vmap"]["findings"]
    assert (finding["rule"], results[op, "vmap"]["not_reached"]) == ("item", [])
    assert not NEEDS[op] or finding["notes"][0].startswith("only with ")
    assert NEEDS[op] in " ".join(finding["notes"])


@pytest.mark.parametrize("op", ["without_grad", "paired", "Stepper.step", "Stepper.scaled"])
def test_a_fault_in_another_mode_or_kind_of_callable_is_found(results, op):
    assert [it["rule"] for it in results[op, "vmap"]["findings"]] == ["item"]


def test_sound_methods_and_a_device_argument_pass(results):
    ops = ("Stepper.shifted", "placed")
    assert {results[op, it]["status"] for op in ops for it in ("vmap", "meta")} == {"passed"}


def test_a_constructor_runs_on_the_meta_device(results):
    (finding,) = results["Scheduled", "meta"]["findings"]
    assert finding["rule"] == "item"
    assert "self.rates = " in finding["source"]
    assert results["Scheduled", "vmap"]["status"] == "passed"


def test_a_pass_says_which_lines_it_did_not_reach(results, folder):
    result = results["locked", "vmap"]
    assert result["status"] == "passed"
    missed = ["x = x + 1", "return _fault(x)"]
    assert lines_of(result["not_reached"]) == ['raise ValueError("empty")', *missed]
    assert lines_of(it for it in result["branches"] if not it["only_raises"]) == missed
    printed, _ = run(folder, "scan", "doors:locked", "-v")
    assert ": if hash((key, 1)) == 12345\n" in printed
    assert "reached 3 of 5 lines (60%), beside 1 that only raise" in printed


def test_the_emitted_descriptors_keep_every_call_and_pass_ruff(results, folder):
    def verdicts(found):
        checked = {case: it for case, it in found.items() if it["status"] != "skipped"}
        return {
            case: (it["status"], it["samples"], it["not_reached"]) for case, it in checked.items()
        }

    assert verdicts(run(folder, "check", "found.py")[1]) == verdicts(results)
    for words in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *words, "found.py"], cwd=folder, check=True)


def test_a_method_is_a_target(results, folder):
    rerun = results["Stepper.step", "vmap"]["findings"][0]["rerun"]
    assert rerun.startswith("compliance scan doors:Stepper.step ")
    assert {op for op, _ in run(folder, *rerun.split()[1:3])[1]} == {"Stepper.step"}


def test_a_helper_is_checked_through_its_caller_unless_it_is_named(project):
    project.write("lib/__init__.py", "from lib.ops import outer\n__all__ = ['outer']")
    source = "def inner(x): return x * x.sum().item()\ndef outer(x): return inner(x)\n"
    project.write("lib/ops.py", source + "def idle(x): return x * 2")

    def listed():
        project.scan("lib", "--checks", "forward", "--under", "none")
        return {op.rpartition(".")[2] for op, _ in project.results()}

    assert listed() == {"outer", "idle"}
    entry = "op = 'lib.ops.inner'\ncheck = 'forward'\nrule = 'item'\nreason = 'old'"
    project.write("expected-failures.toml", f"format = 1\n[[expected]]\n{entry}")
    assert listed() == {"outer", "inner", "idle"}


def test_a_class_that_all_hides_is_scanned_where_its_module_is_named(project):
    project.write("lib/__init__.py")
    project.write(
        "lib/model.py",
        """
        import torch
        __all__ = ["Model"]
        class Block(torch.nn.Module):
            def forward(self, x): return x * 2
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.block = Block()
            def forward(self, x): return self.block(x)
        """,
    )
    for target, names in ("lib", {"Model"}), ("lib.model", {"Model", "Block"}):
        project.scan(target, "--checks", "forward", "--under", "none")
        assert {op.rpartition(".")[2] for op, _ in project.results()} == names


def test_inductor_works_under_the_guard(project):
    project.write("lib.py", "def f(x): return x.sin() * 2")
    project.scan("lib", "--checks", "none", "--under", "inductor")
    assert [(it["status"], it["reason"]) for it in project.results().values()] == [("passed", None)]
