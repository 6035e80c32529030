"""The `subgradients` check: derivatives that the descriptor pins, in both modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from compliance.calls import layouts
from compliance.checks import plain
from compliance.checks.backward import custom_formula, differentiable_outputs
from compliance.checks.base import Check, PlainFailure, Skip, derivative_failure
from compliance.checks.forward_ad import Duals
from compliance.engine import wording
from compliance.engine.sample import Sample, bits, mask_of
from compliance.numerics.maps import Space, axis
from opinfo import Subgradient
from subclasses import location

Pins = dict[int, torch.Tensor]  # by the index of the sample's tensor


class Subgradients(Check):
    searchable = False

    def samples(self) -> Sequence[Sample]:
        dtype = self.subject.make.dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            raise Skip(f"nothing to differentiate in {dtype}")
        samples = []
        for entry in plain.declared(self.subject, "subgradients", Subgradient):
            # The pins are of the op's own derivatives, not of a form adapted for gradcheck.
            samples.append(
                sample := Sample(self.subject, entry.sample, function=self.subject.op.op)
            )
            sample.shared[Subgradient] = self._pins(sample, entry.gradients)
        return samples

    def examine(self, sample: Sample) -> None:
        log = plain.plain_pass(sample, sample.requires_grad).log
        if log.error is not None:
            raise PlainFailure("the op", log.error)
        forms = {"": sample}
        if self.subject.op.inplace_variant is not None:
            if unfit := plain.unfit_for_inplace(sample, plain.outputs_in(sample, log.value)):
                self.tally.note(f"the in-place variant was not run where {unfit}")
            else:
                forms["in the in-place variant, "] = plain.as_variant(sample, "inplace")
        for where, form in forms.items():
            self._judge(form, sample.shared[Subgradient], where, "reverse", _reverse)
            self._judge(form, sample.shared[Subgradient], where, "forward", _forward)

    def _judge(
        self,
        form: Sample,
        pins: Pins,
        where: str,
        mode: str,
        derive: Callable[[Sample, int, Space], torch.Tensor],
    ) -> None:
        self.tally.runs += 1
        space = Space({form.names[index]: pin for index, pin in pins.items()})
        try:
            got = derive(form, mask_of(pins), space)
        except Exception as error:
            if mode == "forward" and isinstance(derivative_failure("jvp", error), Skip):
                self.tally.note(f"{where}forward mode was not checked: there is no jvp")
                return
            message = f"{where}{mode} mode raises {wording.first_line(error)}"
            rule = "variant-mismatch" if where else "wrong-gradient"
            self.report(form, rule, message, cause=mode, site=location.where_raised(error).site)
            return
        pinned = space.flatten(space.tensors)
        point = space.flatten(plain.picked(form.copies(), mask_of(pins)))
        for name, span, pin in zip(space.names, space.ranges, space.tensors, strict=True):
            limit = self.subject.comparer.tolerance(pin.dtype)
            wrong = ~torch.isclose(got, pinned, limit.rtol, limit.atol, equal_nan=True)
            gaps = (got - pinned).abs().nan_to_num(torch.inf).where(wrong, -1).tolist()
            worst = max(span, key=gaps.__getitem__, default=None)
            if worst is None or not wrong[worst]:
                continue
            message = (
                f"{where}{mode} mode gives {got[worst]:.6g} for {space.label(worst)} = "
                f"{point[worst]:.6g}, but {pinned[worst]:.6g} is pinned"
            )
            outputs = plain.plain_pass(form, form.requires_grad).log.value or ()
            site = custom_formula(outputs, "backward" if mode == "reverse" else "jvp")
            self.report(form, "wrong-gradient", message, cause=(where, mode, name), site=site)

    def _pins(self, sample: Sample, gradients: Sequence[Any]) -> Pins:
        inputs = list(bits(sample.requires_grad))
        if len(gradients) != len(inputs):
            counts = f"{len(gradients)} gradients for {len(inputs)} tensors that require grad"
            self._reject(sample, f"pins {counts}")
        pins, tensors = {}, sample.copies()
        for index, gradient in zip(inputs, gradients, strict=True):
            if gradient is None:
                continue
            like = tensors[index]
            try:
                pin = torch.as_tensor(gradient, dtype=like.dtype, device=like.device)
                pins[index] = pin.detach().expand(like.shape)
            except (TypeError, ValueError, RuntimeError):
                shape = f"`{sample.names[index]}`, of shape {list(like.shape)}"
                self._reject(sample, f"pins a gradient that does not fit {shape}")
        return pins

    def _reject(self, sample: Sample, problem: str) -> NoReturn:
        self.subject.op.reject("subgradients", f"{problem} ({sample.describe()})")


def _reverse(sample: Sample, mask: int, space: Space) -> torch.Tensor:
    made = plain.plain_pass(sample, sample.requires_grad)
    if made.log.error is not None:
        raise made.log.error
    outputs = plain.outputs_in(sample, made.log.value)
    ones = {i: torch.ones_like(outputs[i]) for i in bits(differentiable_outputs(outputs))}
    return space.flatten(plain.pull_back(outputs, plain.picked(made.leaves, mask), ones))


def _forward(sample: Sample, mask: int, space: Space) -> torch.Tensor:
    """The same gradient, from one jvp for each element."""
    duals = Duals(sample)
    gradient = torch.zeros(space.size, dtype=torch.float64, device="cpu")
    has_tangent = False
    for coordinate in range(space.size):
        seeds = space.unflatten(axis(coordinate, space.size))
        duals.tangents |= {i: layouts.copier([t]) for i, t in zip(bits(mask), seeds, strict=True)}
        log = plain.push_forward(duals, mask)
        if log.error is not None:
            raise log.error
        tangents = list(plain.tensors_in(log.value))
        has_tangent |= bool(tangents)
        gradient[coordinate] = sum(float(t.real.double().sum()) for t in tangents)
    if not has_tangent:
        raise NotImplementedError("no output has a tangent")
    return gradient


CHECK = Subgradients
