"""What an op or its variant gives on plain tensors, with a name for each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from compliance.calls.structure import leaves
from compliance.checks import plain
from compliance.checks.backward import differentiable_outputs, random_cotangents
from compliance.checks.forward_ad import Duals
from compliance.engine.isolation import reseed
from compliance.engine.sample import Sample, bits
from compliance.numerics.maps import scattered

# What one way of running a sample gives, by the name to call each value in a message.
Values = dict[str, Any]


def _named(values: Sequence[Any], prefix: str = "") -> Values:
    if len(values) == 1:
        return {f"{prefix}the output": values[0]}
    return {f"{prefix}output {index}": value for index, value in enumerate(values)}


def _finished(sample: Sample, mask: int | None) -> tuple[list[torch.Tensor], list[Any]]:
    made = plain.plain_pass(sample, mask)
    if made.log.error is not None:
        raise made.log.error
    return made.leaves, plain.outputs_in(sample, made.log.value)


def outputs_of(sample: Sample, mask: int | None) -> Values:
    return _named(_finished(sample, mask)[1])


def gradients_of(sample: Sample, mask: int) -> Values:
    inputs, outputs = _finished(sample, mask)
    cotangents = random_cotangents(sample, outputs, differentiable_outputs(outputs))
    gradients = plain.pull_back(outputs, plain.picked(inputs, mask), cotangents)
    names = [f"the gradient of `{sample.names[index]}`" for index in bits(mask)]
    return dict(zip(names, gradients, strict=True))


def tangents_of(sample: Sample, mask: int) -> Values:
    log = plain.push_forward(Duals(sample), mask)
    if log.error is not None:
        raise log.error
    if all(tangent is None for tangent in log.value):
        raise NotImplementedError("no output has a tangent")
    return _named(log.value, "the tangent of ")


def draws_random_numbers(sample: Sample) -> bool:
    def next_draw() -> torch.Tensor:
        return torch.rand(4, device=sample.subject.make.device)

    plain.plain_pass(sample, None)
    after_the_op = next_draw()
    reseed(sample.subject.seed)
    return not torch.equal(after_the_op, next_draw())


def written_through_out(form: Sample, outputs: list[torch.Tensor], contiguous: bool) -> Values:
    """What the out= variant leaves in tensors that held something else."""
    outs = [torch.full_like(output.detach(), 77).contiguous() for output in outputs]
    outs = outs if contiguous else [scattered(out) for out in outs]
    function, args, kwargs = form.bind(form.fresh(0))
    reseed(form.subject.seed)
    returned = function(*args, **{**kwargs, "out": outs[0] if len(outs) == 1 else tuple(outs)})
    if returned is not None and list(map(id, leaves(returned))) != list(map(id, outs)):
        raise ValueError("it returns another tensor than `out`")
    return _named(outs)
