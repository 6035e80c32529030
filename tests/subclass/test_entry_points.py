"""A subclass in the API, the command, the plugin, the settings and the gate."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from styles import Corrected, described

import compliance
from compliance.project.config import Config
from compliance.running.settings import Settings
from compliance.writers import html, markdown
from opinfo import protocol

EXAMPLE = Path(__file__).parents[2] / "examples" / "boxed.py"
PROJECT = """
import torch
from boxed import Boxed
from opinfo import OpInfo, SampleInput
import compliance

class Few(Boxed):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in open("lacks").read().split():
            raise NotImplementedError(func)
        return super().__torch_dispatch__(func, types, args, kwargs)

FEW = compliance.Subclass("Few Ops", wrap=Few, unwrap=lambda t: t.inner)
functions = {"sin": torch.sin, "neg": torch.neg, "raw": lambda x: x * x.tolist()[0]}
OPS = [OpInfo(name, it, lambda make: [SampleInput(make(2))]) for name, it in functions.items()]
"""


@pytest.fixture
def project(pytester):
    pytester.makepyfile(few=PROJECT, boxed=EXAMPLE.read_text())
    (pytester.path / "lacks").write_text("sin")
    return pytester


def statuses(report):
    return {result.op: result.status for result in report.results}


def inner(tensor):
    return tensor.inner


def boom(tensor):
    raise ValueError("boom")


@pytest.mark.parametrize(
    ("wrap", "unwrap", "message"),
    [
        (
            boom,
            inner,
            r"for f32\[16, 128\], `wrap` raises ValueError: boom\nat .*test_entry_points.py",
        ),
        (Corrected, boom, "`unwrap` raises ValueError: boom"),
        (torch.clone, inner, "`wrap` must give a subclass of Tensor, not a plain tensor"),
        (Corrected, lambda t: t, "`unwrap` must give a plain tensor, not Corrected"),
        (Corrected, lambda t: None, "`unwrap` must give a plain tensor, not NoneType"),
        (
            Corrected,
            lambda t: t.inner[..., :1],
            r"does not round-trip: unwrap\(wrap\(t\)\) has shape",
        ),
        (Corrected, lambda t: t.inner.double(), "does not round-trip: .* has dtype"),
        (Corrected, lambda t: t.inner + 1, "does not round-trip"),
        (Corrected, lambda t: t.inner * 1.01, "does not round-trip"),
        (Corrected, lambda t: t.inner * 0, "does not round-trip"),
        (Corrected, lambda t: t.inner.abs(), "does not round-trip"),
        (Corrected, lambda t: t.inner * torch.nan, "does not round-trip"),
        (Corrected, lambda t: t.inner.as_strided([t.numel()], [1]).view(t.shape), "round-trip"),
    ],
)
def test_a_bad_round_trip_is_one_error(wrap, unwrap, message):
    with pytest.raises(compliance.UsageError, match=rf"(?s)^Subclass\('mine'\): .*{message}"):
        compliance.run(protocol.OPS, under=[compliance.Subclass("mine", wrap, unwrap)])


def test_a_coarse_rounding_is_a_round_trip():
    coarse = compliance.Subclass("mine", lambda t: Corrected((t / 3).round() * 3), inner)
    assert compliance.check(torch.sin, [torch.ones(2)], under=coarse).ok


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"name": " "}, "`name` must be text"),
        ({"name": "VMap"}, "already use that name"),
        ({"unwrap": None}, "`unwrap` must be a function of a tensor, not None"),
        ({"takes": "2-d"}, "`takes` must be a function of a tensor"),
        ({"takes": boom}, "`takes` raises for f32"),
        ({"tolerance": -1}, "`tolerance` must be a number from 0 up"),
    ],
)
def test_a_wrong_argument_is_named(given, message):
    with pytest.raises(compliance.UsageError, match=message):
        subclass = compliance.Subclass(**{"name": "x", "wrap": Corrected, "unwrap": inner} | given)
        compliance.run(protocol.OPS, under=subclass)


@pytest.mark.parametrize(
    ("under", "message"),
    [
        ([Corrected], "describe it with compliance.Subclass"),
        ([described(Corrected), described(Corrected)], "two subclasses are named 'mine'"),
        (["none", described(Corrected)], "'none' cannot be given together"),
        ("few.FEW", "or name a Subclass as MODULE:NAME"),
        ("few:FEWW", "few: unknown Subclass 'FEWW'; did you mean 'FEW'"),
        ("few:Few", r"`Few` must be a compliance.Subclass\("),
        ("few:", "is not MODULE:NAME or FILE.py:NAME"),
        ("gone.py:FEW", "gone.py: no such file"),
        ("gone:FEW", "no file, folder or module is named 'gone'"),
    ],
)
def test_a_wrong_under_is_named(under, message, project):
    with pytest.raises(compliance.UsageError, match=message):
        compliance.run(protocol.OPS, under=under)


def test_results_follow_the_systems_and_names_stay_text():
    odd = compliance.Subclass("<b>|*\x1b", Corrected, inner)
    report = compliance.check(torch.sin, [torch.ones(2)], checks="forward", under=[odd, "meta"])
    assert [result.check for result in report.results] == ["forward", "meta", odd.name]
    for text in (markdown.render(report), html.render(report)):
        assert "<b>" not in text
    assert "\x1b" not in str(report)


def test_it_reaches_a_new_process_by_its_address(project):
    options = Settings.read({"under": "few.py:FEW"}, Config(project.path), "", project.path).options
    assert "0x" not in repr(options) and str(project.path) not in repr(options)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).subclasses['Few Ops'].wrap)"
    shown = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps(options), cwd="/"
    )
    assert shown.strip() == b"<class 'few.Few'>"


def test_accepted_coverage_is_a_gate(project):
    project.makepyprojecttoml('[tool.compliance]\nunder = ["few:FEW"]\nchecks = "none"')
    command = [sys.executable, "-m", "compliance", "check", "few.py", "-j1", "--json", "out.json"]
    accepted = project.run(*command, "--accept", "--reason", "not yet")
    assert accepted.ret == 0
    accepted.stdout.fnmatch_lines(["Few Ops: what to write next", "aten.sin.default * 1  no * sin"])
    first = json.loads((project.path / "out.json").read_text())["results"][0]["findings"][0]
    assert first["rerun"] == "compliance check few.py:sin --checks none --under few:FEW --sample 1"

    project.syspathinsert()
    ops = __import__("few").OPS
    assert statuses(compliance.run(ops)) == {"sin": "xfailed", "neg": "passed", "raw": "xfailed"}
    (project.path / "lacks").write_text("neg")
    assert statuses(compliance.run(ops)) == {"sin": "xpassed", "neg": "failed", "raw": "xfailed"}
    assert compliance.run(ops[:2], checks="forward", under="none").ok  # the file still opens


def test_the_plugin_takes_it_as_a_flag_and_as_an_object(project):
    project.makepyfile(
        test_it="""
        import boxed, compliance, few

        @compliance.parametrize(few.OPS[:2], under=[boxed.BOXED])
        def test_object(case):
            assert case.run().check == "boxed"
        """
    )
    flags = [
        "--compliance",
        "few.py",
        "--compliance-under",
        "few:FEW",
        "--compliance-checks",
        "none",
    ]
    result = project.runpytest(*flags)
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(["Few Ops: what to write next"])


def test_watch_mode_takes_it(project):
    project.makepyfile(
        lib="def wave(x):\n    return x.sin()",
        test_it="import lib, torch\ndef test_wave():\n    lib.wave(torch.ones(2))",
    )
    result = project.runpytest_subprocess(
        "--compliance-watch", "lib:wave", "--compliance-under", "few:FEW"
    )
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["*does not implement aten.sin.default", "*rerun*--compliance-under few:FEW"]
    )


def test_the_example_gets_no_finding():
    report = compliance.run(protocol.OPS, checks="none", under=f"{EXAMPLE}:BOXED")
    assert (set(statuses(report).values()), report.findings) == ({"passed"}, ())
