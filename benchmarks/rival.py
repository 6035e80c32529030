"""Drives torch's own checker as torch's test suite does, and the floor under any checker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.testing._internal import composite_compliance as theirs
from torch.testing._internal.common_utils import TestCase
from torch.utils._pytree import tree_leaves, tree_map_only

from compliance.engine.isolation import reseed
from compliance.engine.subject import Subject
from compliance.options import Options
from opinfo.adapter import TorchOpInfo
from opinfo.private import samples_of

CHECKS = ("forward", "backward", "forward_ad")
assert_equal = TestCase().assertEqual


def torch_checker(op: Any, check: str) -> None:
    """Raises at the first fault."""
    for sample in _samples(op, check):
        args, kwargs = [sample.input, *sample.args], sample.kwargs
        if check == "forward":
            theirs.check_with_mode(op, args, kwargs, assert_equal)
            theirs.check_all_permutations(op, args, kwargs, assert_equal)
        elif check == "backward":
            process = sample.output_process_fn_grad
            theirs.check_backward_formula(
                op.get_op(), args, kwargs, process, op.gradcheck_wrapper, assert_equal
            )
        else:
            theirs.check_forward_ad_formula(
                op.get_op(), args, kwargs, op.gradcheck_wrapper, assert_equal
            )


def floor(op: Any, check: str) -> None:
    """Runs each sample once, unwrapped."""
    run: Callable[[Any, Any], None] = {
        "forward": lambda op, sample: op(sample.input, *sample.args, **sample.kwargs),
        "backward": _backward_once,
        "forward_ad": _forward_ad_once,
    }[check]
    for sample in _samples(op, check):
        run(op, sample)


def _samples(op: Any, check: str) -> Any:
    """The samples that this checker gets: the same generator, from the same seed."""
    reseed(Subject(TorchOpInfo(op), Options()).seed)
    return samples_of(op, "cpu", torch.float32, requires_grad=check != "forward")


def _backward_once(op: Any, sample: Any) -> None:
    result = op.gradcheck_wrapper(op.get_op(), sample.input, *sample.args, **sample.kwargs)
    outputs = _requiring_grad(sample.output_process_fn_grad(result))
    inputs = _requiring_grad((sample.input, sample.args, sample.kwargs))
    if outputs and inputs:
        torch.autograd.grad(outputs, inputs, list(map(torch.ones_like, outputs)), allow_unused=True)


def _forward_ad_once(op: Any, sample: Any) -> None:
    def dual(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.requires_grad:
            return tensor
        return forward_ad.make_dual(tensor.detach(), torch.randn_like(tensor))

    with forward_ad.dual_level():
        call = ((sample.input, *sample.args), sample.kwargs)
        args, kwargs = tree_map_only(torch.Tensor, dual, call)
        op.gradcheck_wrapper(op.get_op(), *args, **kwargs)


def _requiring_grad(value: Any) -> list[torch.Tensor]:
    return [t for t in tree_leaves(value) if isinstance(t, torch.Tensor) and t.requires_grad]
