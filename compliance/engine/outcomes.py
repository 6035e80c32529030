"""What an op or its variant gives on plain tensors, with a name for each value."""

import torch

from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.engine import plain, wording
from compliance.engine.phases import NO_GRAD, Forward, random_cotangents, random_tangents
from compliance.engine.sample import Sample
from compliance.numerics.agreement import Values
from compliance.numerics.maps import scattered


def _named(values: Leaves, prefix: str = "") -> Values:
    return {prefix + values.name(index): value for index, value in enumerate(values)}


def outputs_of(sample: Sample, inputs: TensorSet | None) -> Values:
    return _named(plain.outputs_in(sample, plain.finished_pass(sample, inputs).log.value))


def gradients_of(sample: Sample, inputs: TensorSet) -> Values:
    made = plain.finished_pass(sample, inputs)
    cotangents = random_cotangents(sample, plain.outputs_in(sample, made.log.value))
    names = map(wording.gradient_of, picked(sample.names, inputs))
    return dict(zip(names, plain.pull_back(made, inputs, cotangents), strict=True))


def tangents_of(sample: Sample, inputs: TensorSet) -> Values:
    tangents = {i: tangent for i, tangent in random_tangents(sample).items() if i in inputs}
    found = plain.push_forward(sample, tangents)
    if all(tangent is None for tangent in found):
        raise NotImplementedError("no output has a tangent")
    return _named(found, "the tangent of ")


def draws_random_numbers(sample: Sample) -> bool:
    def next_draw() -> torch.Tensor:
        return torch.rand(4, device=sample.subject.make.device)

    Forward(sample, NO_GRAD).run()
    after_the_op = next_draw()
    sample.subject.reseed()
    return not torch.equal(after_the_op, next_draw())


def written_through_out(outputs: list[torch.Tensor], contiguous: bool, form: Sample) -> Values:
    """What the out= variant leaves in tensors that held something else."""
    outs = [torch.full_like(output.detach(), 77).contiguous() for output in outputs]
    outs = outs if contiguous else [scattered(out) for out in outs]
    function, args, kwargs = form.snapshot.bind(form.fresh(NO_TENSORS))
    kwargs["out"] = outs[0] if len(outs) == 1 else tuple(outs)
    if list(map(id, form.invoke(function, args, kwargs))) not in ([id(None)], list(map(id, outs))):
        raise ValueError("it returns another tensor than `out`")
    return _named(Leaves(outs))
