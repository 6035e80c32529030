"""Four bugs that PyTorch once had, planted in the catalog's own descriptors."""

import copy

import pytest
import torch
import torch.nn.functional as F

import compliance
from opinfo.catalog import OPS


def failures(name, **fields):
    op = copy.copy(next(op for op in OPS if op.name == name))
    vars(op).update(fields)
    checks = ["gradcheck", "variants", "subgradients", "reference", "samples"]
    results = compliance.run([op], checks=checks).results
    assert {result.status for result in results} <= {"passed", "skipped", "failed"}
    return {(r.check, f.rule) for r in results for f in r.findings if f.severity == "error"}


def elu(faulty):
    class Elu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, alpha):
            y = F.elu(x, alpha)
            ctx.alpha = alpha
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, g):
            x, y = ctx.saved_tensors
            return torch.where((y if faulty else x) > 0, g, g * (y + ctx.alpha)), None

    return {"op": lambda x, alpha=1.0: Elu.apply(x, alpha)}


def leaky_relu(faulty):
    def refuse(gradient):
        raise RuntimeError("please call out-of-place version instead")

    def inplace(x, negative_slope=0.01):
        F.leaky_relu_(x, negative_slope)
        if faulty and negative_slope == 0 and x.requires_grad:
            x.register_hook(refuse)
        return x

    return {"inplace_variant": inplace}


def copysign(faulty):
    class CopySign(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            y = torch.copysign(a, b)
            ctx.save_for_backward(a, y)
            return y

        @staticmethod
        def backward(ctx, g):
            a, y = ctx.saved_tensors
            return g * (y / a if faulty else (y / a).masked_fill(a == 0, 0)), None

    return {"op": CopySign.apply}


def binary_cross_entropy_with_logits(faulty):
    def loss(input, target, weight=None, reduction="mean", pos_weight=None):
        return F.binary_cross_entropy_with_logits(
            input, target, None if faulty else weight, reduction=reduction, pos_weight=pos_weight
        )

    return {"op": loss}


@pytest.mark.parametrize(
    ("plant", "caught_by"),
    [
        (elu, {("gradcheck", "wrong-gradient")}),
        (leaky_relu, {("variants", "variant-mismatch"), ("subgradients", "variant-mismatch")}),
        (copysign, {("subgradients", "wrong-gradient")}),
        (
            binary_cross_entropy_with_logits,
            {("samples", "inert-argument"), ("reference", "reference-mismatch")},
        ),
    ],
)
def test_the_bug_is_caught_and_its_repair_passes(plant, caught_by):
    assert failures(plant.__name__, **plant(faulty=True)) == caught_by
    assert failures(plant.__name__, **plant(faulty=False)) == set()
