"""`jvp`: `torch.func.jvp`, then under vmap over tangents as in `jacfwd`, against reverse mode."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import picked, shifted
from compliance.checks.forward import ForwardScenario
from compliance.checks.forward_ad import TangentScenario
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.outcomes import Values
from compliance.engine.phases import random_tangents
from compliance.explaining.advice import (
    FOR_TRANSFORMS,
)
from compliance.explaining.traits import (
    Traits,
    WrapperRun,
    breaks_a_transform,
)
from compliance.systems.agreement import Slope
from compliance.systems.base import System
from compliance.systems.derivatives import OfInputs, named_outputs, require_derivative, reverse
from compliance.systems.trials import SystemRun

_SLOPES = ("the derivative along a random tangent", "the derivative along a second tangent")
_JACFWD = "the tangents are batched, as in jacfwd"


def _wrapper_runs(call: Call) -> Iterator[WrapperRun]:
    tangents = {i: it for i, it in random_tangents(call.sample).items() if i in call.inputs}
    dual = TangentScenario(ForwardScenario(call.sample, call.inputs, call.function), tangents)
    yield WrapperRun(dual, shifted(tangents, dual.phase.first_tangent), _JACFWD)


class Jvp(System):
    """Both modes give cotangent · Jacobian · tangent, so one backward judges every tangent."""

    traits = Traits(
        kind="a tensor of the transform",
        is_compiled=False,
        needs=("setup_context", "jvp"),
        wrapper_runs=_wrapper_runs,
        breaks=breaks_a_transform,
        advice=FOR_TRANSFORMS,
    )
    takes_any_tensor = True

    def runs(self, call: Call) -> Iterator[SystemRun]:
        require_derivative(call)
        (cotangents,), generator = call.cotangents(), self.subject.fresh_generator()
        generator.manual_seed(generator.initial_seed() + 1)
        primals = picked(call.copies(), call.inputs)
        both = [[_tangent(primal, generator) for primal in primals] for _ in _SLOPES]
        names = named_outputs(call, cotangents)
        if error := (first := self.record(lambda: reverse(call, call.leaves(), cotangents))).error:
            self.tally.note(
                f"tangents were not compared: backward raises {wording.first_line(error)}"
            )

        def in_reverse(count: int, values: Values | None = None) -> Values:
            if error:
                return named_outputs(call, picked(call(call.leaves()), call.differentiable))
            values = values or reverse(call, call.leaves(), cotangents)
            gradients = [value for name, value in values.items() if name not in names]
            slopes = [Slope.of(gradients, tangents) for tangents in both[:count]]
            if not all(math.isfinite(slope.value) for slope in slopes):
                self.tally.note("tangents were not compared where a gradient is not finite")
            return {name: values[name] for name in names} | dict(zip(_SLOPES, slopes, strict=False))

        def push(tangents: Sequence[Tensor]) -> Any:
            function = OfInputs(call, call.copies())
            return torch.func.jvp(function, function.primals, tuple(t.clone() for t in tangents))

        def in_forward(outputs: Sequence[Tensor], *found: Sequence[Tensor]) -> Values:
            fits = not error and [it.shape for it in outputs] == [it.shape for it in cotangents]
            slopes = [Slope.of(tangents, cotangents) for tangents in found if fits]
            return named_outputs(call, outputs) | dict(zip(_SLOPES, slopes, strict=False))

        def jacfwd() -> Values:
            stacked = list(map(torch.stack, zip(*both, strict=True)))
            outputs, found = torch.func.vmap(push, randomness="same")(stacked)
            return in_forward([it[0] for it in outputs], *zip(*found, strict=True))

        for count, when, run in (
            (1, "it runs under jvp", lambda: in_forward(*push(both[0]))),
            (2, _JACFWD, jacfwd),
        ):
            known = in_reverse(count, first.value)
            yield SystemRun(when, run, lambda n=count: in_reverse(n), call.inputs, known)  # type: ignore[misc]


def _tangent(primal: Tensor, generator: torch.Generator) -> Tensor:
    """Symmetric if the primal is: reverse mode of cholesky and its like assumes that."""
    tangent = layouts.random_like(primal, generator)
    is_square = layouts.is_dense(primal) and primal.dim() > 1 and primal.size(-1) == primal.size(-2)
    if is_square and torch.allclose(primal, primal.mH):
        return (tangent + tangent.mH) / 2
    return tangent


CHECK = Jvp
