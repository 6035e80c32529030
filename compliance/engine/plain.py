"""Runs on plain tensors, for the checks that judge values rather than subclasses."""

from collections.abc import Mapping, Sequence

import torch

from compliance.calls import layouts
from compliance.calls.results import Leaves, tensors_in
from compliance.calls.snapshot import Copies
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.phases import NO_GRAD, Forward, ForwardAD, Pass, Seeds
from compliance.engine.sample import Sample
from compliance.numerics import gradients
from subclasses.private import storage_id


def require_grad(sample: Sample) -> None:
    if not sample.requires_grad:
        raise Skip("nothing to differentiate: no input requires grad")


def finished_pass(sample: Sample, requires_grad: TensorSet | None) -> Pass:
    """It raises what the op raises."""
    if error := (made := Forward(sample, requires_grad).run()).log.error:
        raise error
    return made


def usable_grad(sample: Sample) -> TensorSet | None:
    """The tensors that require grad as given, or NO_GRAD if the op works only without."""
    error = Forward(sample, sample.requires_grad).run().log.error
    if error is not None and Forward(sample, NO_GRAD).run().log.error is not None:
        raise PlainFailure("the op", error)
    return sample.requires_grad if error is None else NO_GRAD


def outputs_in(sample: Sample, values: Leaves) -> Leaves:
    """A pass's values, less the written arguments that follow the outputs."""
    return values.with_values(values[: len(values) - len(sample.mutated)])


def pull_back(made: Pass, inputs: TensorSet, cotangents: Seeds) -> list[torch.Tensor]:
    """The gradients of these inputs. One that is not reached gets zeros."""
    leaves, outputs = picked(made.leaves, inputs), [made.log.value[i] for i in cotangents]
    found: Sequence[torch.Tensor | None] = [None] * len(leaves)
    if outputs and leaves:
        found = gradients.pull_back(outputs, leaves, list(cotangents.values()))
    return gradients.zero_filled(found, leaves)


def push_forward(sample: Sample, tangents: Mapping[int, Copies]) -> Leaves:
    """The tangent of each output, or None where it has none. It raises what the op raises."""
    if error := (log := ForwardAD(sample, tangents).run()).error:
        raise error
    return outputs_in(sample, log.value.with_values(log.value[1::2]))


def as_variant(sample: Sample, variant: str) -> Sample:
    """The same call, made to the "inplace", "out" or "method" form."""
    function = getattr(sample.subject.op, f"{variant}_variant")
    return sample.redirected(function, [0] if variant == "inplace" else [])


def unfit_for_inplace(sample: Sample, outputs: Sequence[object]) -> str | None:
    """Why no in-place form could give these outputs."""
    given = sample.arguments()
    if not (targets := tensors_in(given.args[:1])):
        return "the first argument is not a tensor"
    if [(t.shape, t.dtype) for t in targets] != [(t.shape, t.dtype) for t in tensors_in(outputs)]:
        return "the output has another shape or dtype than the first argument"
    others = {storage_id(t) for t in tensors_in([given.args[1:], given.kwargs])}
    if any(layouts.overlaps_itself(t) or (t.numel() and storage_id(t) in others) for t in targets):
        return "the first argument overlaps itself or another"
    return None
