"""`grad`: `torch.func.vjp`, its pullback under vmap as in `jacrev`, and per-sample gradients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from compliance.checks.forward import ForwardScenario
from compliance.engine.call import Call
from compliance.engine.failures import Skip, derivative_failure
from compliance.engine.outcomes import Values
from compliance.engine.tally import Tally
from compliance.explaining.advice import (
    FOR_TRANSFORMS,
)
from compliance.explaining.traits import (
    Traits,
    WrapperRun,
    backward_of,
    breaks_a_transform,
)
from compliance.systems import rows, vmap
from compliance.systems.base import System
from compliance.systems.derivatives import OfInputs, named_outputs, require_derivative, reverse
from compliance.systems.trials import SystemRun

_JACREV = "the cotangent is batched, as in jacrev"


def _wrapper_runs(call: Call) -> Iterator[WrapperRun]:
    if backward := backward_of(ForwardScenario(call.sample, call.inputs, call.function), call):
        yield WrapperRun(backward, backward.sources - call.sample.everything, _JACREV)


class Grad(System):
    traits = Traits(
        kind="a tensor of the transform",
        is_compiled=False,
        needs=("setup_context",),
        wrapper_runs=_wrapper_runs,
        breaks=breaks_a_transform,
        advice=FOR_TRANSFORMS,
    )
    takes_any_tensor = True

    def runs(self, call: Call) -> Iterator[SystemRun]:
        require_derivative(call)
        both = call.cotangents(2)

        def plain(number: int = 0) -> Values:
            return reverse(call, call.leaves(), both[number])

        def vjp(tensors: list[Any]) -> Values:
            function = OfInputs(call, tensors)
            outputs, pullback, *_ = torch.func.vjp(function, *function.primals)
            values = named_outputs(call, outputs)
            if [it.shape for it in outputs] != [it.shape for it in both[0]]:
                return values
            found = pullback(tuple(cotangent.clone() for cotangent in both[0]))
            return values | call.named_gradients(found, function.primals)

        def jacrev() -> Values:
            function = OfInputs(call, call.copies())
            outputs, pullback, *_ = torch.func.vjp(function, *function.primals)
            found = torch.func.vmap(pullback, randomness="same")(
                tuple(map(torch.stack, zip(*both, strict=True)))
            )
            values = named_outputs(call, [torch.stack([output] * 2) for output in outputs])
            return values | call.named_gradients(found, function.primals)

        first = self.record(plain)
        if first.error is not None:
            raise derivative_failure("backward", first.error)
        yield SystemRun(
            "it runs under vjp", lambda: vjp(call.copies()), plain, call.inputs, first.value
        )

        def loop() -> Values:
            one = plain(0)
            self.empty_caches()
            return rows.stacked([one, plain(1)])

        known = rows.stacked([first.value, self.record(lambda: plain(1)).value])
        yield SystemRun(_JACREV, jacrev, loop, known=known)
        when = "every tensor is batched, as for per-sample gradients"
        try:
            if call.unconvertible:
                raise Skip("only ordinary dense tensors can be batched")
            run = vmap.batched(
                self, call, call.given, when, vjp, lambda t: reverse(call, t, both[0])
            )
        except Skip as skip:
            self.tally.note(f"per-sample gradients were not tried: {skip}")
        else:
            yield replace(run, applies=lambda: self._passes_vmap(call))

    def _passes_vmap(self, call: Call) -> bool:
        other = vmap.Vmap(self.sample_set, Tally(self.subject, "vmap"))
        return other.passes(other.call_of(call.sample))


CHECK = Grad
