"""`compliance check examples/luma.py --under all`"""

import torch

from opinfo import OpInfo, SampleInput


def luma(rgb):
    weights = torch.tensor([0.299, 0.587, 0.114], device=rgb.device)
    return (rgb * weights).sum(-1)


def samples(make):
    yield SampleInput(make(2, 3))


op = OpInfo("luma", luma, sample_inputs=samples)
