"""A module. The fault shows only when its bias alone is a subclass."""

import torch

from opinfo import OpInfo, SampleInput


class Affine(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(features))
        self.bias = torch.nn.Parameter(torch.zeros(features))

    def forward(self, x):
        return (x * self.weight).add_(self.bias)


class RepairedAffine(Affine):
    def forward(self, x):
        return torch.addcmul(self.bias, x, self.weight)


def samples(make):
    yield SampleInput(make(2, 3))


faulty = OpInfo("affine", Affine(3), sample_inputs=samples)
repaired = OpInfo("repaired_affine", RepairedAffine(3), sample_inputs=samples)
