"""torch-style descriptors, as users wrote them and as torch's database has them."""

import unittest

import pytest
import torch
from torch.testing._internal.common_device_type import onlyCUDA, tol, toleranceOverride
from torch.testing._internal.common_dtype import floating_types
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo, SampleInput

import compliance
from opinfo.torch_db import OPS


def vectors(op, device, dtype, requires_grad, **_):
    x, y = (torch.rand(3, device=device, dtype=dtype, requires_grad=requires_grad) for _ in "xy")
    yield SampleInput(x, args=(y,))


def results(op, samples=vectors, options=None, **fields):
    theirs = OpInfo("mine", op=op, dtypes=floating_types(), sample_inputs_func=samples, **fields)
    return {result.check: result for result in compliance.run([theirs], **options or {}).results}


def slightly_off(x, y):
    return x * y + (0 if type(x) is torch.Tensor else 1e-3)


def test_their_compliance_skips_are_not_inherited():
    skip = DecorateInfo(unittest.skip("known"), "TestCompositeCompliance", "test_operator")
    assert results(lambda x, y: x.clone().mul_(y), skips=(skip,))["forward"].status == "failed"


def test_flags_dtypes_and_devices_are_skips_with_reasons():
    assert "supports_forward_ad=False" in results(torch.mul)["forward_ad"].reason
    assert results(torch.mul, supports_forward_ad=True)["forward_ad"].status == "passed"
    assert "supports_autograd" in results(torch.mul, supports_autograd=False)["backward"].reason
    assert "float16" in results(torch.mul, options={"dtype": "float16"})["forward"].reason
    assert results(torch.mul, decorators=[onlyCUDA])["forward"].reason == "it runs only on cuda"


def test_tolerances_are_honoured():
    loose = DecorateInfo(toleranceOverride({torch.float32: tol(atol=1e-2, rtol=0)}))
    assert results(slightly_off)["forward"].status == "failed"
    assert results(slightly_off, decorators=[loose])["forward"].status == "passed"


def test_the_wrapper_and_output_processing_apply_to_derivatives():
    def samples(*args, **kwargs):
        (sample,) = vectors(*args, **kwargs)
        yield SampleInput(sample.input, args=sample.args, output_process_fn_grad=torch.argmax)

    assert "no output requires grad" in results(torch.mul, samples)["backward"].reason
    detached = results(torch.mul, gradcheck_wrapper=lambda op, x, y: op(x, y).detach())
    assert (detached["forward"].status, detached["backward"].status) == ("passed", "skipped")


def test_samples_held_back_from_gradient_tests_are_checked_too():
    def samples(op, device, dtype, requires_grad, **_):
        yield from vectors(op, device, dtype, requires_grad)
        if not requires_grad:
            yield SampleInput(torch.ones(3), args=(torch.ones(3),), kwargs={"fast": True})

    forward = results(lambda x, y, fast=False: x.clone().mul_(y) if fast else x * y, samples)
    assert (forward["forward"].status, forward["forward"].samples) == ("failed", 2)


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("empty_like", "passed"),
        ("new_empty_strided", "passed"),
        ("nn.functional.dropout", "passed"),
        ("to_sparse", "passed"),
        ("sparse.mm.reduce", "passed"),
        ("narrow", "xfailed"),
        ("nn.functional.embedding", "xfailed"),
    ],
)
def test_ops_from_the_database(name, status):
    report = compliance.run([op for op in OPS if op.name == name])
    assert report.ok, str(report)
    assert report.results[0].status == status
