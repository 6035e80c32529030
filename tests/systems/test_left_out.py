"""What a system could not look at is said, and what it must look at is not taken for torch's."""

import pytest
import torch

from compliance.private import custom_op_name


def test_jvp_says_when_reverse_mode_is_no_judge(under):
    at_zero = under("jvp", torch.sqrt, torch.zeros(2, requires_grad=True))
    assert at_zero.reason == "tangents were not compared where a gradient is not finite"
    assert under("jvp", torch.sqrt, torch.ones(2, requires_grad=True)).reason is None


def test_grad_says_when_it_leaves_out_per_sample_gradients(under):
    def op(x):
        if x.is_contiguous():
            raise ValueError("it must be transposed")
        return x * 2

    result = under("grad", op, torch.ones(2, 3).t().requires_grad_())
    assert (result.status, result.runs) == ("passed", 2)
    assert result.reason.startswith("per-sample gradients were not tried: the op refuses")


def test_a_namespace_that_starts_like_torchs_is_the_users(under):
    @torch.library.custom_op("primer::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(lambda x: x.new_empty(x.shape[::-1]).t())
    result = under("fake", twice, torch.ones(2, 3))
    assert [finding.rule for finding in result.findings] == ["wrong-fake-kernel"]


@pytest.mark.parametrize("operator", [torch.ops.prims.add, torch.ops.prim.device.default])
def test_torchs_own_namespaces_are_not_custom(operator):
    assert custom_op_name(operator) is None
