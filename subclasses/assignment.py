"""Sees `t.data = ...`, which calls no operator and no method of the assigned tensor."""

import contextlib
from collections.abc import Iterator

import torch

from subclasses import private
from subclasses.wrapper import Wrapper, catch_up, unwrap


def _assign(target: torch.Tensor, value: torch.Tensor) -> None:
    wrapper = target if type(target) is Wrapper else value
    if type(wrapper) is not Wrapper:
        private.data_attribute.__set__(target, value)
    elif value is not target:  # `module.to()` assigns each parameter to itself
        wrapper.recorder.note("metadata", "Tensor.data")
        if type(target) is Wrapper:
            target.plain = unwrap(value).detach()
            catch_up(target)
        else:
            private.data_attribute.__set__(target, wrapper.plain)


@contextlib.contextmanager
def watching_data_assignment() -> Iterator[None]:
    """Replaces `torch.Tensor.data` inside the block.

    Unobserved, `plain.data = wrapper` leaves a plain tensor with no memory, and its next use is a
    segfault. A `TorchFunctionMode` would see it too, but slows every call and changes
    `has_torch_function`, on which ops branch.
    """
    if "data" in vars(torch.Tensor):
        yield
        return
    watched = property(private.data_attribute.__get__, _assign)
    torch.Tensor.data = watched  # type: ignore[assignment]
    try:
        yield
    finally:
        del torch.Tensor.data
