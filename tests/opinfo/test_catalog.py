import subprocess
import sys

import pytest
import torch

import compliance
from opinfo.catalog import OPS
from opinfo.samples import Make

KNOWN_FAULTS = {
    ("aten.infinitely_differentiable_gelu_backward", "forward"),
    ("binary_cross_entropy", "double_backward"),
}


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_check_passes(op):
    report = compliance.run([op], checks=["all"])
    assert report.ok, str(report)
    assert all(finding.expected for finding in report.findings), str(report)
    statuses = {result.check: result.status for result in report.results}
    assert statuses["reference"] == statuses["gradcheck"] == statuses["samples"] == "passed"
    faults = {(op.name, check) for check, status in statuses.items() if status == "xfailed"}
    assert faults == {fault for fault in KNOWN_FAULTS if fault[0] == op.name}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_default_checks_pass_in_half_precision(dtype):
    report = compliance.run(OPS, dtype=dtype)
    assert report.ok, str(report)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_samples_include_the_awkward_tensors(op):
    firsts = [sample.args[0] for sample in op.samples(Make(torch.device("cpu"), torch.float32))]
    assert any(tensor.ndim == 0 for tensor in firsts)
    assert any(tensor.numel() == 0 for tensor in firsts)
    assert any(not tensor.is_contiguous() for tensor in firsts)


def test_the_strategies_draw_samples_that_pass():
    searchable = [op for op in OPS if op.strategy is not None]
    report = compliance.run(searchable, checks=["reference"], search=8)
    assert report.ok and "refused" not in str(report), str(report)


def test_the_default_checks_do_not_import_hypothesis():
    code = (
        "import sys, compliance, opinfo.catalog as c\n"
        "assert compliance.run([op for op in c.OPS if op.name in ('elu', 'copysign')]).ok\n"
        "print('hypothesis' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
