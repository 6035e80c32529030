"""The checks of values must not pass by not looking."""

import numpy as np
import pytest
import torch

import compliance
from opinfo import OpInfo, SampleInput


def result_of(check, op, **fields):
    info = OpInfo("op", op, lambda make: [SampleInput(make(6))], **fields)
    (result,) = compliance.run(info, checks=check).results
    return result


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.1, "failed"), (0, "failed")])
def test_gradcheck_judges_a_tiny_derivative(factor, status):
    def op(x):
        y = x.sin() * 1e-9
        return y.detach() + factor * (y - y.detach())

    result = result_of("gradcheck", op)
    assert result.status == status
    assert all("e-" in finding.message for finding in result.findings)


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.1, "failed")])
@pytest.mark.parametrize("beside", [-1e9, 0.0])
@pytest.mark.parametrize("scale", [1.0, 1e-9])
def test_a_reference_is_compared_beside_a_huge_element(factor, status, beside, scale):
    def op(x):
        return torch.cat([x.sin() * factor * scale, x.new_full([1], beside * scale)])

    def ref(x):
        return np.append(np.sin(x) * scale, np.float32(beside * scale))

    assert result_of("reference", op, ref=ref).status == status


def test_a_reference_may_cancel_in_another_order():
    def op(x):
        terms = (x[:, None] * torch.arange(1.0, 2000)).sin() * 1e6
        return terms.cumsum(1)

    def ref(x):
        terms = (torch.from_numpy(x)[:, None] * torch.arange(1.0, 2000)).sin() * 1e6
        return np.cumsum(terms.numpy(), 1)

    assert result_of("reference", op, ref=ref).status == "passed"


def test_variants_says_that_the_ops_backward_raises():
    def method(x):
        return x.exp() + 1

    result = result_of("variants", lambda x: x.exp().add_(1), method_variant=method)
    assert "was not compared where the op's backward raises" in result.reason
    assert result_of("variants", method, method_variant=method).reason is None


def test_a_warning_does_not_make_a_pass_of_skipped_samples():
    from compliance.engine.failures import Skip
    from compliance.engine.subject import Subject
    from compliance.engine.tally import Tally
    from compliance.options import Options

    tally = Tally(Subject(OpInfo("op", torch.sin, lambda make: []), Options()), "forward")
    tally.samples, tally.skips = 1, [Skip("it does not apply")]
    tally.findings["out-call", None] = compliance.Finding(rule="out-call", message="")
    assert tally.result().status == "skipped"
