"""A sample as a function of the tensors that require grad, in double precision."""

from collections.abc import Mapping

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.copies import Copier
from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import NO_TENSORS, picked
from compliance.engine import plain
from compliance.engine.conversions import Conversion
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.phases import outputs_and_writes
from compliance.engine.rounding import in_double
from compliance.engine.sample import Sample
from compliance.numerics.comparison import as_dense
from compliance.private import changed

_PRECISE_ENOUGH = (torch.float32, torch.float64, torch.complex64, torch.complex128)


class Promoted:
    """Every call is on fresh copies, laid out as the sample's tensors are."""

    def __init__(self, sample: Sample, *, double: bool) -> None:
        self.sample = sample
        self.runs = 0
        self._double = double
        self._originals = sample.copies()
        tensors = [_in_double(t) for t in self._originals] if double else self._originals
        self._copies = Copier(tensors)
        self._indices = {
            sample.names[i]: i for i in sorted(sample.requires_grad) if layouts.is_dense(tensors[i])
        }
        if not self._indices:
            raise Skip("finite differences need a dense input that requires grad")
        self.inputs = {name: tensors[index] for name, index in self._indices.items()}
        try:
            values = self._values(self._laid_out(self.inputs))
        except Exception as error:
            raise PlainFailure("the op", error) from error
        self._outputs = self._choose_outputs(values)

    def __call__(self, varying: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The differentiable outputs, by name."""
        values = self._values(self._laid_out(varying))
        return {name: as_dense(values[index]) for name, index in self._outputs.items()}

    def _laid_out(self, varying: Mapping[str, Tensor]) -> dict[int, Tensor]:
        """Copies that the op may write, and through which derivatives flow."""
        tensors = {}
        for name, values in varying.items():
            index = self._indices[name]
            values = values if values.requires_grad else values.clone().requires_grad_()
            tensors[index] = _laid_out_as(self._originals[index], values)
        return tensors

    def _values(self, varying: dict[int, Tensor]) -> Leaves:
        self.runs += 1
        sample = self.sample
        constants = sample.snapshot.as_leaves(self._copies(), NO_TENSORS)
        tensors = [varying.get(index, constant) for index, constant in enumerate(constants)]
        dtype = torch.float64 if self._double else torch.get_default_dtype()
        with changed((torch.get_default_dtype, torch.set_default_dtype), dtype):
            return outputs_and_writes(sample, Conversion(), tensors, sample.differentiable_form)

    def _choose_outputs(self, values: Leaves) -> dict[str, int]:
        count = len(plain.outputs_in(self.sample, values))
        names = ["output" if count == 1 else f"output{index}" for index in range(count)]
        names += [f"{name}_afterwards" for name in picked(self.sample.names, self.sample.mutated)]
        inexact: dict[int, int] = {}  # an in-place op's result is also its written argument
        for index, value in enumerate(values):
            if isinstance(value, Tensor) and layouts.is_inexact(value):
                inexact.setdefault(id(value), index)
        # Beside a differentiable output, the others are taken to be constants on purpose. With
        # none, the op has cut its graph, which is wrong unless it is flat.
        chosen = [i for i in inexact.values() if values[i].requires_grad] or [*inexact.values()]
        if not chosen:
            raise Skip("nothing to differentiate: no output is a floating-point tensor")
        if any(values[index].is_nested for index in chosen):
            raise Skip("finite differences need outputs that are not nested")
        for tensor in [*self.inputs.values(), *(values[index] for index in chosen)]:
            if tensor.dtype not in _PRECISE_ENOUGH:
                raise Skip(f"the op stays in {tensor.dtype}, too coarse for finite differences")
        return {names[index]: index for index in chosen}


def _in_double(tensor: Tensor) -> Tensor:
    wide = in_double(tensor)
    return (
        _laid_out_as(tensor, wide) if layouts.is_inexact(wide) and layouts.is_dense(wide) else wide
    )


def _laid_out_as(model: Tensor, values: Tensor) -> Tensor:
    """A differentiable copy of `values` with the strides and the conjugate bit of `model`."""
    if model.is_conj():
        return _laid_out_as(model.conj(), values.conj().resolve_conj()).conj()
    if model.is_contiguous() or layouts.overlaps_itself(model):
        return values.clone(memory_format=torch.contiguous_format)
    memory = values.new_empty_strided(model.shape, model.stride())
    return memory.copy_(values)
