"""The `subgradients` check: derivatives that the descriptor pins, in both modes."""

from collections.abc import Sequence
from typing import NoReturn

import torch

from compliance.calls.copies import Copier
from compliance.calls.results import tensors_in
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.checks.base import Check
from compliance.engine import plain, wording
from compliance.engine.causes import Cause
from compliance.engine.diagnosis import custom_formula
from compliance.engine.failures import PlainFailure, Skip, derivative_failure
from compliance.engine.phases import Forward, differentiable
from compliance.engine.sample import Sample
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
        op = self.subject.op.op  # the pins are of its own derivatives, not of a form's
        entries = self.sample_set.declared(
            "subgradients",
            Subgradient,
            lambda entry: Sample(self.subject, entry.sample, function=op),
        )
        self._pinned = {sample: self._pins(sample, e.gradients) for sample, e in entries.items()}
        return list(entries)

    def examine(self, sample: Sample) -> None:
        log = Forward(sample, sample.requires_grad).run().log
        if log.error is not None:
            raise PlainFailure("the op", log.error)
        forms = {"": sample}
        if self.subject.op.inplace_variant is not None:
            if unfit := plain.unfit_for_inplace(sample, plain.outputs_in(sample, log.value)):
                self.tally.note(f"the in-place variant was not run where {unfit}")
            else:
                forms["in the in-place variant, "] = plain.as_variant(sample, "inplace")
        for where, form in forms.items():
            self._judge(form, self._pinned[sample], where, "reverse")
            self._judge(form, self._pinned[sample], where, "forward")

    def _judge(self, form: Sample, pins: Pins, where: str, mode: str) -> None:
        self.tally.runs += 1
        space = Space({form.names[index]: pin for index, pin in pins.items()})
        try:
            got = (_reverse if mode == "reverse" else _forward)(form, frozenset(pins), space)
        except Exception as error:
            if mode == "forward" and isinstance(derivative_failure("jvp", error), Skip):
                self.tally.note(f"{where}forward mode was not checked: there is no jvp")
                return
            message = f"{where}{mode} mode raises {wording.first_line(error)}"
            rule = "variant-mismatch" if where else "wrong-gradient"
            self.report(form, Cause(rule, message, location.where_raised(error).site), key=mode)
            return
        pinned = space.flatten(space.tensors)
        point = space.flatten(picked(form.copies(), frozenset(pins)))
        for name, span, pin in zip(space.names, space.ranges, space.tensors, strict=True):
            comparer = self.subject.comparer
            rtol, atol = comparer.tolerance(pin.dtype).rtol, float(comparer.small_slack(pin))
            wrong = ~torch.isclose(got, pinned, rtol, atol, equal_nan=True)
            gaps = (got - pinned).abs().nan_to_num(torch.inf).where(wrong, -1).tolist()
            worst = max(span, key=gaps.__getitem__, default=None)
            if worst is None or not wrong[worst]:
                continue
            message = (
                f"{where}{mode} mode gives {got[worst]:.6g} for {space.label(worst)} = "
                f"{point[worst]:.6g}, but {pinned[worst]:.6g} is pinned"
            )
            outputs = Forward(form, form.requires_grad).run().log.value
            site = custom_formula(outputs, "backward" if mode == "reverse" else "jvp")
            self.report(form, Cause("wrong-gradient", message, site), key=(where, mode, name))

    def _pins(self, sample: Sample, gradients: Sequence[object]) -> Pins:
        inputs = sorted(sample.requires_grad)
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


def _reverse(sample: Sample, inputs: TensorSet, space: Space) -> torch.Tensor:
    made = plain.finished_pass(sample, sample.requires_grad)
    outputs = plain.outputs_in(sample, made.log.value)
    ones = {index: torch.ones_like(outputs[index]) for index in sorted(differentiable(outputs))}
    return space.flatten(plain.pull_back(made, inputs, ones))


def _forward(sample: Sample, inputs: TensorSet, space: Space) -> torch.Tensor:
    """The same gradient, from one jvp for each element."""
    gradient = torch.zeros(space.size, dtype=torch.float64, device="cpu")
    has_tangent = False
    for coordinate in range(space.size):
        seeds = zip(sorted(inputs), space.unflatten(axis(coordinate, space.size)), strict=True)
        tangents = tensors_in(plain.push_forward(sample, {i: Copier([t]) for i, t in seeds}))
        has_tangent |= bool(tangents)
        gradient[coordinate] = sum(float(t.real.double().sum()) for t in tangents)
    if not has_tangent:
        raise NotImplementedError("no output has a tangent")
    return gradient


CHECK = Subgradients
