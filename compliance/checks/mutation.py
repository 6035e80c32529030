"""The `mutation` check: forward and backward leave inputs and cotangents as they were."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from compliance.calls.structure import leaves
from compliance.checks import plain
from compliance.checks.backward import custom_formula, differentiable_outputs, random_cotangents
from compliance.checks.base import Check, Skip, derivative_failure
from compliance.engine.sample import Sample, bits, mask_of
from subclasses.location import Site
from subclasses.private import storage_id


class Mutation(Check):
    def examine(self, sample: Sample) -> None:
        if not sample.tensor_count:
            raise Skip("there is no tensor among the arguments")
        mask = plain.working_mask(sample)
        if plain.plain_pass(sample, None).log.error is None:
            with torch.no_grad():
                self._forward(sample, sample.fresh(0))
        if mask:
            inputs = sample.fresh()
            tensors = sample.writable(inputs)
            self._backward(sample, inputs, tensors, self._forward(sample, tensors))

    def _forward(self, sample: Sample, tensors: list[torch.Tensor]) -> list[Any]:
        snapshot = _Snapshot(_protected(sample, tensors))
        outputs = leaves(sample.call(tensors))
        self._report(sample, "the op", snapshot, None)
        return outputs

    def _backward(
        self,
        sample: Sample,
        inputs: Sequence[torch.Tensor],
        tensors: Sequence[torch.Tensor],
        outputs: list[Any],
    ) -> None:
        cotangents = random_cotangents(sample, outputs, differentiable_outputs(outputs))
        named = {
            "grad_output" if len(cotangents) == 1 else f"grad_output[{index}]": cotangent
            for index, cotangent in cotangents.items()
        }
        snapshot = _Snapshot(_protected(sample, tensors) | named)
        site = custom_formula(outputs, "backward")
        try:
            plain.pull_back(outputs, plain.picked(inputs, sample.requires_grad), cotangents)
        except Exception as error:
            failure = derivative_failure("backward", error)
            # A write to an input that autograd saved makes backward raise, and is the cause.
            if not isinstance(failure, Skip) and not self.tally.findings:
                raise failure from error
            self.tally.note(str(failure))
        self._report(sample, "backward", snapshot, site)

    def _report(self, sample: Sample, who: str, snapshot: _Snapshot, site: Site | None) -> None:
        self.tally.runs += 1
        for name in snapshot.changed():
            message = f"{who} changes `{name}`"
            self.report(sample, "undeclared-mutation", message, cause=(who, name), site=site)


class _Snapshot:
    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        self._tensors = tensors
        self._before = {name: tensor.detach().clone() for name, tensor in tensors.items()}

    def changed(self) -> list[str]:
        return [n for n, t in self._tensors.items() if not plain.is_identical(t, self._before[n])]


def _protected(sample: Sample, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    """All but the declared writes, what shares their memory, and a module's own buffers."""
    originals = sample.copies()
    written = {storage_id(tensor) for tensor in plain.picked(originals, sample.mutated)}
    aliases = mask_of(i for i, t in enumerate(originals) if storage_id(t) in written - {None})
    mask = (sample.in_arguments | sample.requires_grad) & ~sample.mutated & ~aliases
    return {sample.names[index]: tensors[index] for index in bits(mask)}


CHECK = Mutation
