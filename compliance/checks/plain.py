"""Runs on plain tensors, for the checks that judge values rather than subclasses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from compliance import private
from compliance.calls.structure import leaves
from compliance.checks.base import PlainFailure, Skip
from compliance.checks.forward import ForwardScenario, Pass
from compliance.checks.forward_ad import Duals, DualScenario
from compliance.engine.isolation import reseed
from compliance.engine.sample import Sample, bits
from compliance.engine.subject import Subject
from subclasses.private import storage_id
from subclasses.recorder import Log

Declared = TypeVar("Declared")


def plain_pass(sample: Sample, requires_grad: int | None, function: Any = None) -> Pass:
    """A forward pass of its own. None for `requires_grad` turns grad mode off."""
    return ForwardScenario(sample, requires_grad, function).shared_pass(0)


def working_mask(sample: Sample) -> int | None:
    """The tensors that require grad as given, or None if the op works only without grad."""
    error = plain_pass(sample, sample.requires_grad).log.error
    if error is not None and plain_pass(sample, None).log.error is not None:
        raise PlainFailure("the op", error)
    return sample.requires_grad if error is None else None


def outputs_in(sample: Sample, values: Sequence[Any]) -> list[Any]:
    """A pass's values, less the written arguments that follow the outputs."""
    return list(values[: len(values) - sample.mutated.bit_count()])


def pull_back(
    outputs: Sequence[Any], inputs: Sequence[torch.Tensor], cotangents: dict[int, torch.Tensor]
) -> list[torch.Tensor]:
    """The gradients for cotangents by output index. An input that is not reached gets zeros."""
    used = [index for index in cotangents if outputs[index].requires_grad]
    found: Sequence[torch.Tensor | None] = [None] * len(inputs)
    if used:
        seeds = [cotangents[index] for index in used]
        found = private.gradients([outputs[i] for i in used], inputs, seeds, retain_graph=False)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


def push_forward(duals: Duals, with_tangent: int) -> Log:
    """The log's value is the tangent of each output, or None where it has none."""
    log = DualScenario(duals, with_tangent).run(0)
    if log.error is None:
        log.value = outputs_in(duals.sample, log.value[1::2])
    return log


def declared(subject: Subject, field: str, kind: type[Declared]) -> list[Declared]:
    """What one of the descriptor's optional generators yields."""
    if getattr(subject.op, field) is None:
        raise Skip(f"the op declares no `{field}`")
    reseed(subject.seed)
    return list(subject.op.generate(field, subject.make, kind))


def as_variant(sample: Sample, variant: str) -> Sample:
    """The same call, made to the "inplace", "out" or "method" form."""
    function: Callable[..., Any] = getattr(sample.subject.op, f"{variant}_variant")
    mutates = [0] if variant == "inplace" else []
    return sample.redirected(function, mutates)


def unfit_for_inplace(sample: Sample, outputs: Sequence[Any]) -> str | None:
    """Why no in-place form could give these outputs."""
    given = sample.arguments()
    args = given.args
    targets = list(tensors_in(args[:1]))
    results = list(tensors_in(outputs))
    if not targets:
        return "the first argument is not a tensor"
    if [(t.shape, t.dtype) for t in targets] != [(t.shape, t.dtype) for t in results]:
        return "the output has another shape or dtype than the first argument"
    others = {storage_id(t) for t in tensors_in([args[1:], given.kwargs])}
    if any(overlaps_itself(t) or (t.numel() and storage_id(t) in others) for t in targets):
        return "the first argument overlaps itself or another"
    return None


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two elements may share memory, as after `expand`."""
    if not is_dense(tensor) or not tensor.numel():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor))


def picked(tensors: Sequence[torch.Tensor], mask: int) -> list[torch.Tensor]:
    return [tensors[index] for index in bits(mask)]


def is_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Equality with no tolerance, in which NaN equals NaN and 0.0 differs from -0.0."""
    if first.is_nested or second.is_nested:
        parts = first.unbind(), second.unbind()
        return len(parts[0]) == len(parts[1]) and all(map(is_identical, *parts))
    if (first.dtype, first.shape, first.layout) != (second.dtype, second.shape, second.layout):
        return False
    return first.is_meta or torch.equal(_as_bytes(first), _as_bytes(second))


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    dense = tensor.int_repr() if tensor.is_quantized else tensor.to_dense()
    return dense.new_empty(dense.numel()).copy_(dense.reshape(-1)).view(torch.uint8)
