"""Whatever an op can reach is afterwards as it was, and so are torch's settings."""

import functools
import os
import subprocess
import sys
import textwrap
import types

import pytest
import torch
from torch import nn

import compliance
from compliance.engine.isolation import _SETTINGS, _put_back, _read
from opinfo import OpInfo, SampleInput

WAYS = {
    "helper": "def helper(x): return norm(x)\ndef op(x): return helper(x)",
    "comprehension": "def op(x): return [norm(y) for y in [x]]",
    "inner function": "def op(x): return (lambda: norm(x))()",
    "default": "def op(x, n=norm): return n(x)",
    "helper's default": "def helper(x, n=norm): return n(x)\ndef op(x): return helper(x)",
    "partial": "helper = functools.partial(lambda n, x: n(x), norm)\ndef op(x): return helper(x)",
    "table": "table = {'a': [norm]}\ndef op(x): return table['a'][0](x)",
    "class": "class K:\n  n = norm\n  @staticmethod\n  def f(x): return K.n(x)\ndef op(x): return K.f(x)",
    "method": "class M(nn.Module):\n  def forward(self, x): return norm(x)\nop = M()",
    "Function": "class F(torch.autograd.Function):\n  @staticmethod\n  def forward(ctx, x): return norm(x)\nop = F.apply",
    "other module": "lib = types.ModuleType('lib'); lib.n = norm\ndef op(x): return lib.n(x)",
    "getattr": "lib = types.ModuleType('lib'); lib.n = norm\ndef op(x): return getattr(lib, 'n')(x)",
    "cache": "get = functools.cache([norm].pop); get()\ndef op(x): return get()(x)",
    "decorator": "@torch.no_grad()\ndef op(x): return norm(x)",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_module_is_restored_however_it_is_reached(way):
    norm = nn.BatchNorm1d(3)
    before = {name: value.clone() for name, value in norm.state_dict().items()}
    names = {"norm": norm, "torch": torch, "nn": nn, "functools": functools, "types": types}
    exec(WAYS[way], names := {"__name__": "ops", **names})
    assert compliance.check(names["op"], (torch.rand(4, 3),), checks=["forward"]).results[0].runs
    torch.testing.assert_close(dict(norm.state_dict()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "statement",
    [
        "total.add_(x)",
        "total.data = x.detach() * 2",
        "total.unsqueeze_(0)",
        "total.requires_grad_()",
        "total.grad = x.detach()",
        "total.tag = 1",
        "global total; total = total + x",
        "state['total'] = state['total'] + x",
        "holder.total = holder.total + x; holder.count += 1",
    ],
)
def test_a_captured_tensor_is_restored(statement):
    total = torch.zeros(3)
    state, holder = {"total": total}, types.SimpleNamespace(total=total, count=0)
    names = {"__name__": "ops", "total": total, "state": state, "holder": holder}
    exec(f"def op(x):\n  {statement}\n  return x * 2", names)
    compliance.check(names["op"], (torch.ones(3, requires_grad=True),))
    assert names["total"] is state["total"] is holder.total is total
    assert (total.tolist(), total.requires_grad, total.grad) == ([0, 0, 0], False, None)
    assert (vars(total), holder.count) == ({}, 0)


def test_a_probe_still_collects():
    seen = [torch.ones(1)]
    report = compliance.check(
        lambda x: seen.append(x) or x * 2, (torch.ones(3),), checks=["forward"]
    )
    assert len(seen) > report.results[0].runs // 2


def test_a_captured_lazy_module_keeps_its_shape():
    lazy = nn.LazyLinear(2)
    assert compliance.check(lambda x: lazy(x), (torch.ones(3, requires_grad=True),)).ok
    assert lazy(torch.ones(3)).shape == (2,)


def _validates():
    return torch.distributions.Distribution._validate_args


CHANGES = {
    "device": (lambda: torch.set_default_device("meta"), lambda: torch.ones(1).device),
    "precision": (
        lambda: torch.set_float32_matmul_precision("medium"),
        torch.get_float32_matmul_precision,
    ),
    "tf32": (
        lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
        lambda: torch.backends.cudnn.allow_tf32,
    ),
    "mkldnn": (
        lambda: setattr(torch.backends.mkldnn, "enabled", False),
        lambda: torch.backends.mkldnn.enabled,
    ),
    "attention": (
        lambda: torch.backends.cuda.enable_math_sdp(False),
        torch.backends.cuda.math_sdp_enabled,
    ),
    "autocast": (
        lambda: torch.set_autocast_enabled("cpu", True),
        lambda: torch.is_autocast_enabled("cpu"),
    ),
    "environment": (lambda: os.environ.update(LEAKED="1"), lambda: os.getenv("LEAKED")),
    "removal": (lambda: os.environ.pop("PATH", "") and None, lambda: os.getenv("PATH")),
    "folder": (lambda: os.chdir(os.sep), os.getcwd),
    "validation": (
        lambda: torch.distributions.Distribution.set_default_validate_args(not _validates()),
        lambda: _validates(),
    ),
    "threads": (lambda: torch.set_num_threads(2), torch.get_num_threads),
}


@pytest.mark.parametrize(("change", "read"), CHANGES.values(), ids=CHANGES)
def test_a_setting_reaches_neither_the_next_op_nor_the_caller(change, read, monkeypatch):
    # Other tests import torch's test utilities, which freeze these flags.
    monkeypatch.setitem(torch.backends.ContextProp.__set__.__globals__, "flags_frozen", bool)
    before, seen = read(), set()
    ops = {"leaky": lambda x: change() or x * 2, "next": lambda x: seen.add(read()) or x * 2}
    report = compliance.run(
        [OpInfo(*op, lambda make: [SampleInput(make(3))]) for op in ops.items()]
    )
    assert report.ok, str(report)
    assert seen == {before} == {read()}


def test_the_callers_own_settings_come_back_and_tf32_is_off_meanwhile():
    before, seen = [_read(setting) for setting in _SETTINGS], set()

    def op(x):
        seen.add(torch.get_float32_matmul_precision())
        torch.set_default_device("meta")
        return x * 2

    try:
        torch.set_float32_matmul_precision("high")
        torch.set_default_device("cpu")
        assert compliance.check(op, (torch.ones(3),)).ok
        assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "high")
        assert torch.ones(1).is_cpu
        torch.set_default_device(None)
    finally:
        _put_back(before)


def test_compile_leaves_validation_on_and_gives_one_verdict_whenever_it_runs():
    program = """
    import compliance, torch
    from torch.distributions import Distribution, Normal

    def density(x):
        return Normal(x, 1.0).log_prob(x + 1)

    def status(under):
        return compliance.check(density, (torch.ones(3),), checks="none", under=under).results[0].status

    verdicts = [status(under) for under in ("meta", "compile", "meta", "compile")]
    assert verdicts == ["failed", "passed"] * 2, verdicts
    assert Distribution._validate_args

    torch.compile(density, fullgraph=True, backend="eager")(torch.ones(3))  # the caller's first
    assert status("compile") == "passed" and not Distribution._validate_args
    Distribution.set_default_validate_args(True)
    assert status("compile") == "passed"
    torch.compile(torch.sin, backend="eager")
    assert Distribution._validate_args
    if hasattr(torch.jit, "trace"):
        assert not hasattr(torch.jit.trace._torchdynamo_orig_callable, "_torchdynamo_orig_callable")
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)


def test_importing_the_database_freezes_no_flag():
    program = """
    import opinfo.torch_db, torch
    torch.backends.cudnn.benchmark = True
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)
