"""A system is one module and one row."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import compliance
from compliance.systems.converted import Converter, ConvertingSystem

ROW = '    SystemInfo("narrow", "forward and backward in bfloat16", "slow"),\n'
MODULE = """
from dataclasses import replace

from compliance.explaining.traits import Advice, Traits
from compliance.numerics.agreement import SAME_FUNCTION
from compliance.systems.converted import Converter, ConvertingSystem


class ToNarrow(Converter):
    def through(self, op):
        return lambda *args: op(*(it.bfloat16() for it in args))


class Narrow(ConvertingSystem):
    when = "every tensor is bfloat16"
    agreement = replace(SAME_FUNCTION, dtypes=False, tolerance=0.05)
    traits = Traits(
        kind="a bfloat16 tensor",
        is_compiled=False,
        needs=(),
        wrapper_runs=lambda call: (),
        breaks=lambda event: False,
        advice=Advice(validation="no advice", raw_access="widen it first"),
    )

    def converter(self):
        return ToNarrow()


CHECK = Narrow
"""
OPS = """
import torch
from opinfo import OpInfo, SampleInput

def absorbs(x):
    return (x + 4096) - 4096

def reads(x):
    return x * (x.detach().tolist()[0] if x.dtype == torch.float32 else x.to("meta").tolist())

OPS = [OpInfo(op.__name__, op, lambda make: [SampleInput(make(8))]) for op in (absorbs, reads, torch.tanh)]
"""


def test_a_module_and_a_row_add_a_system(tmp_path):
    package = Path(compliance.__file__).parent
    copy = shutil.copytree(package, tmp_path / "copy" / "compliance")
    for sibling in ("opinfo", "subclasses"):
        shutil.copytree(package.parent / sibling, copy.parent / sibling)
    (copy / "systems" / "narrow.py").write_text(MODULE)
    table = copy / "checklist.py"
    table.write_text(table.read_text().replace("_SYSTEMS = (\n", "_SYSTEMS = (\n" + ROW))
    (tmp_path / "ops.py").write_text(OPS)

    def results(*flags):
        words = [
            "-m",
            "compliance",
            "check",
            "ops.py",
            "--checks",
            "none",
            "-j",
            "1",
            "--json",
            "report.json",
        ]
        environment = os.environ | {"PYTHONPATH": str(copy.parent)}
        subprocess.run([sys.executable, *words, *flags], cwd=tmp_path, env=environment)
        return json.loads((tmp_path / "report.json").read_text())["results"]

    absorbs, reads, tanh = results("--under", "slow")
    assert (tanh["check"], tanh["status"]) == ("narrow", "passed")
    assert absorbs["findings"][0]["message"].startswith("under narrow, the output is")
    assert [it["help"] for it in reads["findings"]] == ["widen it first"]
    assert "narrow" not in {it["check"] for it in results("--under", "all", "-k", "tanh")}


def test_a_system_must_declare_its_traits_and_its_agreement():
    class Undeclared(ConvertingSystem):
        def converter(self):
            return Converter()

    with pytest.raises(TypeError, match=r"agreement.*traits"):
        Undeclared(None, None)
