"""What a scan finds, names and writes."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

QUICK = ("--checks", "forward", "--under", "vmap")


@pytest.fixture
def mylib(project):
    project.write(
        "mylib/__init__.py",
        """
        from mylib._impl import hidden
        from mylib.layers import Norm
        from mylib.losses import loss, loss as criterion
        from os.path import join
        """,
    )
    project.write("mylib/_impl.py", "def hidden(x): return x.sin()\ndef unused(x): return x")
    project.write(
        "mylib/losses.py",
        """
        import torch
        from torch.nn.functional import softmax

        def loss(x, weight=None):
            return x * 2 if weight is None else (x + 1).mul_(weight)

        def picky(x):
            raise ValueError("never")

        def window(size: int) -> torch.Tensor:
            return torch.ones(size)

        def _private(x): return x
        """,
    )
    project.write(
        "mylib/layers.py",
        """
        import torch

        class Norm(torch.nn.Module):
            def __init__(self, features: int):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(features))
            def forward(self, x): return x * self.weight

        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x): return x * 2
            @staticmethod
            def backward(ctx, grad): return grad * 2

        twice = Twice.apply

        class Options: pass
        """,
    )
    project.write(
        "mylib/extra/more.py",
        "__all__ = ['kept']\ndef kept(x): return x.cos()\ndef other(x): return x",
    )
    project.write("mylib/broken.py", "import not_installed")
    project.write("mylib/tests/test_it.py", "raise SystemError")
    return project


def verdicts(results):
    return {case: result["status"] for case, result in results.items()}


def test_each_public_callable_has_a_result_under_one_name(mylib):
    outcome = mylib.scan("mylib", *QUICK)
    results = mylib.results()
    assert {op: result["status"] for (op, check), result in results.items() if check == "vmap"} == {
        "mylib.hidden": "passed",
        "mylib.extra.more.kept": "passed",
        "mylib.layers.Norm": "passed",
        "mylib.layers.Twice": "failed",
        "mylib.losses.loss": "failed",
        "mylib.losses.picky": "skipped",
        "mylib.losses.window": "skipped",
        "mylib.broken": "skipped",
    }
    assert outcome.exit_code == 1
    assert "\ncalled 5 of 7 public callables; 1 of the others takes no tensor\n" in outcome.stdout
    reasons = {op: result["reason"] for (op, _), result in results.items()}
    assert reasons["mylib.losses.picky"].startswith(
        "not called: ValueError: never\nhelp: give it an example"
    )
    kinds = {op.rpartition(".")[2]: it["skip_kind"] for (op, _), it in results.items()}
    assert [kinds[it] for it in ("picky", "window", "broken", "loss")] == [
        "not-called",
        "no-tensor",
        "not-imported",
        None,
    ]
    assert reasons["mylib.losses.window"] == "not called: it takes no tensor"
    assert reasons["mylib.broken"].startswith(
        "not called: it cannot be imported: ModuleNotFoundError"
    )


def test_a_decorated_function_of_a_private_module_has_a_result(project):
    registering = "def register(f):\n    TABLE[0] = f\n    return lambda x: TABLE[0](x)\n"
    project.write("registry.py", "TABLE = {}\n" + registering)
    project.write("lib/_impl.py", "import registry\n@registry.register\ndef f(x): return x * 2")
    project.write("lib/__init__.py", "from lib._impl import f as double\nnothing = None")
    project.scan("lib", *QUICK)
    assert verdicts(project.results()) == {("lib.double", it): "passed" for it in QUICK[1::2]}


def test_a_finding_has_the_users_line_and_a_rerun_that_works(mylib):
    mylib.scan("mylib", "-k", "losses.loss", *QUICK)
    (finding,) = mylib.results()["mylib.losses.loss", "vmap"]["findings"]
    assert (finding["file"], finding["line"], finding["sample"]) == ("mylib/losses.py", 6, 2)
    assert finding["rerun"].startswith("compliance scan mylib:loss ")
    assert mylib.scan(*shlex.split(finding["rerun"])[2:]).exit_code == 1
    assert mylib.results()["mylib.losses.loss", "vmap"]["findings"] == [finding]


def test_all_systems_run_unless_others_are_named(mylib):
    assert mylib.scan("mylib:hidden").exit_code == 0
    checks = [
        "forward",
        "backward",
        "forward_ad",
        "vmap",
        "grad",
        "jvp",
        "fake",
        "meta",
        "dtensor",
        "compile",
    ]
    assert verdicts(mylib.results()) == {("mylib.hidden", check): "passed" for check in checks}


@pytest.mark.parametrize("none", ['"none"', "[]"])
def test_the_settings_may_turn_all_systems_off(mylib, none):
    mylib.write("pyproject.toml", f"[tool.compliance]\nunder = {none}")
    mylib.scan("mylib:hidden", "--checks", "forward")
    assert [check for _, check in mylib.results()] == ["forward"]


def test_what_was_given_up_is_in_every_result_and_is_said_once(project):
    project.write("lib.py", "def f(x, scale=False): return x.abss() if scale else x")
    project.scan("lib", *QUICK)
    assert [(it["left_out"], it["notes"]) for it in project.results().values()] == [
        (["scale=True"], ["not called with scale=True"]),
        (["scale=True"], []),
    ]


def test_the_emitted_file_gives_the_same_results(mylib):
    mylib.scan("mylib", "--emit", "ops/found.py", *QUICK)
    scanned = {case: it for case, it in mylib.results().items() if it["status"] != "skipped"}
    _, checked = mylib.check("ops/found.py", *QUICK)
    for result in (*scanned.values(), *checked.values()):
        result["findings"] = [finding | {"rerun": None} for finding in result["findings"]]
        del result["aliases"]
        result["lines"] = [it for it in result["lines"] if it["file"] != "ops/found.py"]
        for finding in result["findings"]:
            finding["notes"] = [it for it in finding["notes"] if not it.startswith("only with")]
    assert checked == scanned
    text = Path("ops/found.py").read_text()
    assert (
        "def loss_samples(make):\n    yield SampleInput(make(3, 4))\n    yield SampleInput(make(3, 4), weight=make(3, 4))\n"
        in text
    )
    assert "# mylib.losses.picky: ValueError: never" in text


def test_emit_replaces_nothing(mylib):
    arguments = "mylib:hidden", "--emit", "found.py", *QUICK
    assert [mylib.scan(*arguments).exit_code for _ in range(2)] == [0, 0]
    edited = Path("found.py").read_text() + "# mine\n"
    Path("found.py").write_text(edited)
    assert "found.py holds other calls" in mylib.refusal("scan", *arguments)
    assert Path("found.py").read_text() == edited
    assert "exists already" in mylib.refusal("scan", "mylib", "--emit", "mylib/losses.py")


def test_the_report_is_the_same_however_the_work_is_split(mylib):
    mylib.scan("mylib", "-j", "1", "--no-cache", *QUICK)
    for part in (1, 2):
        mylib.run(
            "scan", "mylib", "-j", "2", "--shard", f"{part}/2", "--json", f"{part}.json", *QUICK
        )
    mylib.run("merge", "1.json", "2.json", "--json", "merged.json")
    merged = {case: it | {"cached": False} for case, it in mylib.results("merged.json").items()}
    assert merged == mylib.results()


def test_spawned_workers_give_the_same_results(mylib, monkeypatch):
    arguments = "mylib.losses", "-j", "1", "--no-cache", *QUICK
    mylib.scan(*arguments)
    forked = mylib.results()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    mylib.scan(*arguments)
    assert mylib.results() == forked


def test_accepted_faults_pass_and_do_not_trouble_check(mylib):
    mylib.ops("ops.py", "good = op('good')")
    mylib.write("pyproject.toml", "[tool.compliance]\ntargets = ['ops.py']")
    assert mylib.scan("mylib.losses", "--accept", "--reason", "old", *QUICK).exit_code == 0
    assert mylib.scan("mylib.losses", *QUICK).exit_code == 0
    assert mylib.check("--checks", "forward")[0] == 0
    mylib.write("mylib/losses.py", "def loss(x): return x * 2")
    mylib.scan("mylib.losses", *QUICK)
    assert mylib.results()["mylib.losses.loss", "vmap"]["status"] == "xpassed"


def test_a_scan_leaves_the_entries_of_watch_mode_alone(mylib):
    entry = "[[expected]]\nop = 'mylib.hidden'\ncheck = 'vmap'\nrule = 'item'\nreason = 'r'\nwatched = true\n"
    mylib.write("expected-failures.toml", f"format = 1\n\n{entry}")
    assert mylib.scan("mylib:hidden", "--accept", "--reason", "old", *QUICK).exit_code == 0
    assert Path("expected-failures.toml").read_text().endswith(entry)


def test_a_scan_that_calls_nothing_fails(mylib):
    outcome = mylib.scan("mylib", "-k", "picky", *QUICK)
    assert outcome.exit_code == 1
    assert "error: nothing was called" in outcome.stdout


def test_a_bare_assertion_is_quoted(project):
    project.write("strict.py", "def f(x):\n    assert x is None\n")
    assert "not called: AssertionError: assert x is None" in project.scan("strict", *QUICK).stdout


def test_selection_comes_before_any_call(project):
    project.write("lib.py", "import os\ndef good(x): return x\ndef bad(x): os.abort()")
    project.scan("lib", "-k", "good", *QUICK)
    assert {op for op, _ in project.results()} == {"lib.good"}


@pytest.mark.parametrize("target", ["mylib/losses.py", "mylib/", " mylib.losses "])
def test_a_target_as_people_type_it(mylib, target):
    mylib.scan(target, "-k", "losses.loss", *QUICK)
    assert verdicts(mylib.results()) == {
        ("mylib.losses.loss", check): "failed" for check in ("forward", "vmap")
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "no file, folder or module is named 'absent'"),
        (["mylib:los"], "did you mean 'loss'"),
        (["mylib.layers:Options"], "is a plain class"),
        (["mylib.broken"], "not_installed"),
        (["mylib", "-k", "nothing"], "nothing is selected"),
        (["nowhere::"], "no operator is in nowhere::"),
        (["aten::vandr"], "did you mean 'vander'"),
        (["my lib"], "is not PACKAGE, MODULE"),
        (["mylib", "--emit", "calls.txt"], "must name a .py file"),
    ],
)
def test_a_refusal_names_its_cause(mylib, arguments, message):
    assert message in mylib.refusal("scan", *arguments)


def test_operators_are_called_from_their_schemas(project):
    project.scan("aten::vander", "aten::trapz", "aten::conv2d.default", "aten::vstack.out", *QUICK)
    found = {
        op: it["status"] for (op, check), it in project.results().items() if check == "forward"
    }
    assert found.keys() == {
        "aten.vander",
        "aten.trapz.x",
        "aten.trapz.dx",
        "aten.conv2d",
        "aten.vstack.out",
    }
    assert "skipped" not in found.values()
    assert found["aten.vstack.out"] == "passed"  # an `out` that is resized would fail


def test_a_namespace_of_the_users(project):
    project.write(
        "kernels.py",
        """
        import torch
        library = torch.library.Library("mine", "DEF")
        library.define("shift(Tensor x, Tensor? weight=None) -> Tensor")
        library.impl("shift", lambda x, weight=None: x + 1 if weight is None else (x + 1).mul_(weight), "CompositeImplicitAutograd")
        """,
    )

    def run(*arguments):
        command = [sys.executable, "-m", "compliance", *arguments, "--json=report.json", *QUICK]
        assert subprocess.run(command, capture_output=True).returncode == 1
        return [
            (it["op"], it["status"])
            for it in json.loads(Path("report.json").read_text())["results"]
        ]

    scanned = run("scan", "kernels", "mine::", "--emit=found.py")
    assert scanned[0] == ("mine.shift", "failed")
    assert run("check", "found.py") == scanned
