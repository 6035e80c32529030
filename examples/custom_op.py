"""A `torch.library` operator. Its kernel may use NumPy; its backward formula may not."""

import numpy as np
import torch

from opinfo import OpInfo, SampleInput


def define_sine(name, backward):
    @torch.library.custom_op(f"examples::{name}", mutates_args=())
    def sine(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.sin(x.numpy(force=True))).to(x.device)

    def save_input(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    sine.register_autograd(backward, setup_context=save_input)
    return sine


def backward(ctx, grad_output):
    x = ctx.saved_tensors[0].numpy(force=True)
    return grad_output * torch.from_numpy(np.cos(x)).to(grad_output.device)


def repaired_backward(ctx, grad_output):
    return grad_output * ctx.saved_tensors[0].cos()


def samples(make):
    yield SampleInput(make(2, 3))


faulty = OpInfo("sine", define_sine("sine", backward), sample_inputs=samples)
repaired = OpInfo(
    "repaired_sine", define_sine("repaired_sine", repaired_backward), sample_inputs=samples
)
