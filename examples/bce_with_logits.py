"""Binary cross entropy with logits as a custom Function, with a fault and without.

compliance check examples/bce_with_logits.py:faulty
compliance check examples/bce_with_logits.py:repaired
"""

import torch
from torch.nn.functional import softplus

from opinfo import OpInfo, SampleInput


class Bce(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, target):
        ctx.save_for_backward(input, target)
        return target * softplus(-input) + (1 - target) * softplus(input)

    @staticmethod
    def backward(ctx, grad_output):
        input, target = ctx.saved_tensors
        positive = (input.sigmoid() - 1).mul_(target)
        negative = input.sigmoid() * (1 - target)
        return grad_output * (positive + negative), grad_output * -input


class RepairedBce(Bce):
    @staticmethod
    def backward(ctx, grad_output):
        input, target = ctx.saved_tensors
        positive = (input.sigmoid() - 1) * target
        negative = input.sigmoid() * (1 - target)
        return grad_output * (positive + negative), grad_output * -input


def samples(make):
    for shape in [(3,), (2, 3), ()]:
        yield SampleInput(make(shape), make(shape, low=0, high=1))


faulty = OpInfo("bce", Bce.apply, sample_inputs=samples)
repaired = OpInfo("repaired_bce", RepairedBce.apply, sample_inputs=samples)
