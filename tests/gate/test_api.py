import importlib
import subprocess
import sys
from unittest import mock

import pytest
import torch

import compliance
from compliance.project.targets import rerun_targets
from opinfo import OpInfo, SampleInput


def scale(x, y):
    return (x + 1).mul_(y)


def pair(make):
    yield SampleInput(make(3), make(3))


SCALE = OpInfo("scale", scale, sample_inputs=pair)
ARGS = (torch.ones(3), torch.ones(3))


def statuses(report):
    return [result.status for result in report.results]


def test_importing_the_package_is_light():
    code = (
        "import sys, compliance; compliance.Report; print({'torch', 'hypothesis'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_assert_compliant_raises_with_the_diagnostic(project):
    compliance.assert_compliant(torch.mul, ARGS)
    with pytest.raises(AssertionError, match=r"error\[mixed-inplace\]: scale, forward") as raised:
        compliance.assert_compliant(scale, ARGS)
    assert not raised.value.report.ok


def test_the_projects_settings_and_entries_apply(project):
    (project.root / "pyproject.toml").write_text('[tool.compliance]\nchecks = ["forward"]\n')
    assert statuses(compliance.run([SCALE])) == ["failed"]
    project.expect({"op": "scale", "check": "forward"})
    assert statuses(compliance.run(SCALE)) == statuses(compliance.check(scale, ARGS)) == ["xfailed"]


def test_a_module_level_descriptor_gets_a_rerun_command(project):
    (project.root / "ops.py").write_text(
        "from opinfo import OpInfo, SampleInput\n"
        "ops = [OpInfo('a', lambda x, y: (x + 1).mul_(y), lambda m: [SampleInput(m(1), m(1))])]\n"
        "def local():\n"
        "    return OpInfo('b', ops[0].op, ops[0].sample_inputs)\n"
    )
    with mock.patch.dict(sys.modules), mock.patch.object(sys, "path", [str(project.root)]):
        module = importlib.import_module("ops")
        targets = rerun_targets([*module.ops, module.local()])
    assert targets == {module.ops[0]: "ops.py:a", **dict.fromkeys(targets.keys() - {module.ops[0]})}


def test_severity_can_be_lowered(project):
    text = '[tool.compliance.severity]\nmixed-inplace = "warning"\n'
    (project.root / "pyproject.toml").write_text(text)
    report = compliance.check(scale, ARGS, checks=["forward"])
    assert report.ok
    assert [finding.severity for finding in report.findings] == ["warning"]


def test_only_all_samples_make_an_entry_stale(project):
    project.expect({"op": "scale", "check": "forward"})
    repaired = OpInfo("scale", torch.mul, sample_inputs=pair)
    assert statuses(compliance.run([repaired], checks=["forward"])) == ["xpassed"]
    assert compliance.run([repaired], checks=["forward"], sample=1).ok
    assert compliance.check(torch.mul, ARGS, name="scale").ok


class Function(torch.autograd.Function):
    pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compliance.check(torch.sin, ARGS[0]), r"write `\(x,\)`"),
        (lambda: compliance.check(Function, ARGS), "Function.apply"),
        (lambda: compliance.check(torch.nn.ReLU, ARGS), "pass an instance"),
        (lambda: compliance.check(SCALE, ARGS), "use compliance.run"),
        (lambda: compliance.check(3, ARGS), "must be callable"),
        (lambda: compliance.check(scale, ARGS, ["forward"]), "kwargs must be a dict"),
        (lambda: compliance.check(scale, ARGS, checks=[]), "no check"),
        (lambda: compliance.check(scale, ARGS, checks=["bakward"]), "did you mean 'backward'"),
        (lambda: compliance.check(scale, ARGS, mixing="all"), "unknown mixing"),
        (lambda: compliance.check(scale, ARGS, seed="1"), "seed must be"),
        (lambda: compliance.run([]), "nothing to check"),
        (lambda: compliance.run([scale]), "use compliance.check"),
        (lambda: compliance.run([SCALE, OpInfo("scale", abs, pair)]), "two ops are named"),
        (lambda: compliance.run([SCALE], device="cuda:99"), "'cuda:99' is not available"),
        (lambda: compliance.run([SCALE], expected_failures="none.toml"), "no such file"),
    ],
)
def test_bad_arguments(project, call, message):
    with pytest.raises(compliance.UsageError, match=message):
        call()


def test_a_listed_op_whose_samples_are_now_skipped_is_an_error(project):
    project.expect({"op": "scale", "check": "backward"})
    detached = OpInfo("scale", lambda x, y: (x * y).detach(), sample_inputs=pair)
    assert statuses(compliance.run(detached, checks=["backward"])) == ["error"]
    assert compliance.check(detached.op, ARGS, name="scale", checks=["backward"]).ok
