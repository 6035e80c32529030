"""The globals and class attributes that an op sets are put back."""

import sys
import types

import pytest
import torch

import compliance
from compliance.calls.variables import variables_put_back

LIBRARY = """
import types

DEBUG, OPTIONS, HOOKS = False, {"log": {"debug": False}}, []
settings = types.SimpleNamespace(debug=False)

class Config:
    debug = False

def enable():
    global DEBUG
    DEBUG = True

def state():
    names = sorted(name for name in (*globals(), *vars(Config)) if "__" not in name)
    return repr((DEBUG, OPTIONS, HOOKS, settings, Config.debug, names))
"""


def module(name, source, **names):
    made = types.ModuleType(name)
    vars(made).update(names)
    exec(source, vars(made))
    return made


@pytest.mark.parametrize(
    "statement",
    [
        "lib.enable()",
        "lib.DEBUG = True",
        "lib.NEW = True",
        "lib.Config.debug = True",
        "lib.Config.new = True",
        "setattr(lib.Config, 'de' + str('bug'), True)",
        "lib.OPTIONS['log']['debug'] = True",
        "lib.HOOKS.append(print)",
        "lib.settings.debug = True",
    ],
)
def test_a_variable_is_put_back(statement):
    lib = module("lib", LIBRARY)
    op, before = module("ops", f"def op(): {statement}", lib=lib).op, lib.state()
    with variables_put_back([op]):
        op()
        assert lib.state() != before
    assert lib.state() == before


@pytest.mark.parametrize("as_argument", [False, True])
def test_one_op_does_not_change_anothers_verdict(as_argument):
    source = """
class Loud(torch.nn.Module):
    def forward(self, x):
        lib.enable()
        return x + 1

def scale(x):
    return x * (x.max().item() if lib.DEBUG else 2)
"""
    ops, x = module("ops", source, lib=module("lib", LIBRARY), torch=torch), torch.ones(3)
    call = (lambda layer, x: layer(x), (ops.Loud(), x)) if as_argument else (ops.Loud(), (x,))
    assert compliance.check(*call).ok
    assert compliance.check(ops.scale, (x,)).ok
    assert not ops.lib.DEBUG


def test_a_probe_in_a_closure_is_left():
    seen = []

    class Op:
        def __call__(self):
            seen.append(1)

    with variables_put_back([op := Op()]):
        op()
    assert seen == [1]


def test_the_flag_of_what_can_be_done_only_once_stays_set():
    source = """
def op():
    global IS_DEFINED
    if not IS_DEFINED:
        torch.library.define("once::op", "(Tensor x) -> Tensor")
    IS_DEFINED = True
"""
    ops = module("ops", source, IS_DEFINED=False, torch=torch)
    with variables_put_back([ops.op]):
        ops.op()
    assert ops.IS_DEFINED


def test_what_an_import_registers_stays(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text("import registry\nregistry.KNOWN['plugin'] = 1")
    source = "KNOWN = {}\ndef op():\n  import registry.plugin\n  return KNOWN['plugin']"
    registry = module("registry", source, __path__=[str(tmp_path)])
    monkeypatch.setitem(sys.modules, "registry", registry)
    with variables_put_back([registry.op]):
        registry.op()
    assert registry.op() == 1
    del sys.modules["registry.plugin"]
