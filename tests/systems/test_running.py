"""The ways to ask for a system, and what a run leaves behind."""

import json
import logging
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import compliance
from compliance.checklist import SYSTEMS
from opinfo import ExpectedFailure, OpInfo, SampleInput, strategies

OPS = """
import os, torch
from opinfo import OpInfo, SampleInput

def reads(x):
    return x * x.sum().item()

def fatal(x):
    return os.abort() if x.is_meta else x * 2

samples = lambda make: [SampleInput(make(3))]
OPS = [OpInfo(name, op, samples) for name, op in
       {"a": reads, "b": lambda x: reads(x + 1), "fatal": fatal, "sound": torch.sin}.items()]
"""


def x():
    return torch.rand(3, requires_grad=True)


def reads(x):
    return x * x.sum().item()


@pytest.fixture
def run(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)

    def run(*words):
        command = [sys.executable, "-m", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_systems_come_after_the_checks():
    report = compliance.check(torch.sin, [x()], under=[" Fake", "VMAP"])
    assert [r.check for r in report.results] == [
        "forward",
        "backward",
        "forward_ad",
        "vmap",
        "fake",
    ]
    with pytest.raises(compliance.ComplianceError, match="vmap"):
        compliance.assert_compliant(lambda x: x[x > 0], [x()], under="vmap")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"under": "vamp"}, "unknown system 'vamp'; did you mean 'vmap'"),
        ({"under": "backward"}, "is a check"),
        ({"checks": "vmap"}, "is a system"),
        ({"under": "none,vmap"}, "'none' cannot"),
        ({"under": 3}, "list of names"),
        ({"checks": "none"}, "no check is selected, and no system"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(compliance.UsageError, match=cause):
        compliance.check(torch.sin, [x()], **options)


def test_the_settings_name_systems_and_none_clears_them(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.compliance]\nunder = ["meta"]')
    monkeypatch.chdir(tmp_path)
    for under, last in ((None, "meta"), ("none", "forward_ad"), ([], "forward_ad"), ("jvp", "jvp")):
        assert compliance.check(torch.sin, [x()], under=under).results[-1].check == last


def test_a_failure_under_a_system_can_be_expected_and_go_stale():
    known = [ExpectedFailure("vmap", "item", "known")]
    for op, status in ((reads, "xfailed"), (torch.sin, "xpassed")):
        info = OpInfo("op", op, lambda make: [SampleInput(make(3))], expected_failures=known)
        assert compliance.run(info, checks="none", under="vmap").results[0].status == status


def test_the_command_shows_a_table_and_a_crash_costs_one_result(run, tmp_path):
    words = ["compliance", "check", "ops.py", "--checks=none", "--under=vmap,meta,dtensor"]
    done = run(*words, "-j1", "--json=1.json", "--markdown=report.md")
    assert done.returncode == 1
    table = ["op     vmap   meta   dtensor", "a +1   FAIL   FAIL   ok", "fatal  ok     CRASH  ok"]
    assert "\n".join(table) in done.stdout
    assert done.stdout.count("error[item]") == 1
    assert "it breaks 2 ops" in done.stdout
    assert "| a | **FAIL** | **FAIL** | ok |" in (tmp_path / "report.md").read_text()
    run(*words, "-j2", "--json=2.json", "--no-cache")
    first, second = (json.loads((tmp_path / f"{n}.json").read_text())["results"] for n in (1, 2))
    assert first == second
    rerun = first[0]["findings"][0]["rerun"]
    assert rerun == "compliance check ops.py:a --checks none --under vmap --sample 1"
    assert "1 failed (1 op" in run(*rerun.split()).stdout


def test_the_plugin_and_watch_mode_take_systems(run, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import compliance, ops, torch\n"
        "def test_call(): ops.reads(torch.ones(3)), ops.fatal(torch.ones(3))\n"
        "@compliance.parametrize(ops.OPS[3], checks='none', under='fake')\n"
        "def test_case(case): case.run()\n"
    )
    flags = ["--compliance-watch=ops:*", "--compliance-under=vmap", "--compliance-checks=none"]
    shown = run("pytest", "-v", *flags).stdout
    assert "test_case[sound-fake-cpu-float32] PASSED" in shown
    assert "ops.reads  FAIL" in shown
    own = "--compliance-watch ops:reads --compliance-checks none --compliance-under vmap"
    assert f"rerun: pytest test_it.py::test_call {own}" in shown


def test_nothing_more_is_imported_without_a_system(tmp_path):
    program = (
        "import sys, torch, compliance\n"
        "compliance.check(torch.sin, [torch.ones(2, requires_grad=True)], checks='forward,backward')\n"
        "heavy = ('compliance.systems', 'compliance.explaining')\n"
        "assert not [name for name in heavy if name in sys.modules]"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_process_is_left_as_it_was():
    def state():
        facts = sys.excepthook, sys.gettrace(), logging.root.manager.disable, dist.is_initialized()
        return *facts, torch.get_rng_state().tolist(), torch._C._len_torch_dispatch_stack()

    args, before = [x()], state()
    assert not compliance.check(lambda x: reads(x) * torch.rand(3), args, under="all").ok
    assert state() == before


def test_dynamos_caches_and_recompile_limit_are_untouched():
    graphs = []

    def op(x):
        return x * 2

    compiled = torch.compile(op, backend=lambda graph, _: graphs.append(graph) or graph)
    compiled(torch.ones(2))
    samples = [SampleInput(torch.ones([1] * rank)) for rank in range(10)]  # more than the limit
    report = compliance.run(OpInfo("op", op, lambda make: samples), checks="none", under="compile")
    assert (report.results[0].status, report.results[0].samples) == ("passed", 10)
    compiled(torch.ones(2))
    assert len(graphs) == 1
    compiled(torch.ones(2, dtype=torch.float64))
    assert len(graphs) == 2


def test_a_process_group_of_the_callers_stays(under):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=2, world_size=4, store=FakeStore())
    try:
        group = dist.group.WORLD
        assert under("dtensor", lambda x: x.sum() * x).status == "passed"
        assert under("dtensor", lambda x: x * torch.ones(3)).status == "failed"
        assert dist.group.WORLD is group and (dist.get_rank(), dist.get_world_size()) == (2, 4)
    finally:
        dist.destroy_process_group()


def test_a_system_that_is_missing_or_turned_off_is_skipped(under, monkeypatch):
    monkeypatch.setattr(dist, "is_available", lambda: False)
    result = under("dtensor", torch.sin)
    assert (result.status, result.reason) == (
        "skipped",
        "this build of torch has no torch.distributed",
    )
    monkeypatch.undo()
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    result = under("compile", reads)
    assert (result.status, result.reason) == (
        "skipped",
        "torch.compile is turned off in this process",
    )


def test_no_verdict_depends_on_the_order():
    def verdicts(order):
        return {it: compliance.check(reads, [x()], checks="none", under=it).ok for it in order}

    assert verdicts(SYSTEMS) == verdicts(reversed(SYSTEMS))


@pytest.mark.parametrize("system", ["vmap", "dtensor"])
def test_a_search_runs_under_a_system(system):
    def op(x):
        return reads(x) * torch.ones(2) if x.shape == (2,) else x * 2

    drawn = strategies.samples(
        strategies.tensors(strategies.shapes(min_dims=1, max_dims=1, min_side=1))
    )
    info = OpInfo("op", op, lambda make: [SampleInput(make(3))], strategy=drawn)
    (finding,) = compliance.run(info, checks="none", under=system, search=20).findings
    assert "found by search" in finding.notes[-1]
