"""A Function with `setup_context`. The fault: its jvp writes the tangent into a plain tensor."""

import torch

from opinfo import OpInfo, SampleInput


class Cube(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, grad_output):
        return 3 * ctx.saved_tensors[0] ** 2 * grad_output

    @staticmethod
    def jvp(ctx, tangent):
        slope = 3 * ctx.saved_tensors[0] ** 2
        slope *= tangent
        return slope


class RepairedCube(Cube):
    @staticmethod
    def jvp(ctx, tangent):
        return 3 * ctx.saved_tensors[0] ** 2 * tangent


def samples(make):
    yield SampleInput(make(2, 3))


faulty = OpInfo("cube", Cube.apply, sample_inputs=samples)
repaired = OpInfo("repaired_cube", RepairedCube.apply, sample_inputs=samples)
