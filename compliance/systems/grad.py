"""`grad`: `torch.func.vjp`, its pullback under vmap as in `jacrev`, and per-sample gradients."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from compliance.checks.forward import ForwardScenario
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.tally import Tally
from compliance.explaining.traits import (
    WrapperRun,
    backward_of,
)
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems import rows, vmap
from compliance.systems.base import System
from compliance.systems.derivatives import OfInputs, named_outputs, require_derivative, reverse
from compliance.systems.harness import SystemRun
from compliance.systems.loops import Loop
from compliance.systems.vmap import Vmap

_JACREV = "the cotangent is batched, as in jacrev"


def _wrapper_runs(call: Call) -> Iterator[WrapperRun]:
    if backward := backward_of(ForwardScenario(call.sample, call.inputs, call.function), call):
        yield WrapperRun(backward, backward.sources - call.sample.everything, _JACREV)


class Grad(System):
    agreement = SAME_FUNCTION
    traits = replace(
        Vmap.traits,
        kind="a tensor of the transform",
        needs=("setup_context",),
        wrapper_runs=_wrapper_runs,
    )
    takes_any_tensor = True
    _per_sample: SystemRun | None = None

    def runs(self, call: Call) -> Iterator[SystemRun]:
        require_derivative(call)
        seeds = call.seeds
        cotangents = list(seeds[0].values())

        def vjp(tensors: list[Tensor]) -> Values:
            function = OfInputs(call, tensors)
            outputs, pullback, *_ = torch.func.vjp(function, *function.primals)
            values = named_outputs(call, outputs)
            if [it.shape for it in outputs] != [it.shape for it in cotangents]:
                return values
            found = pullback(tuple(cotangent.clone() for cotangent in cotangents))
            return values | call.named_gradients(found, function.primals)

        def jacrev() -> Values:
            function = OfInputs(call, call.copies())
            outputs, pullback, *_ = torch.func.vjp(function, *function.primals)
            both = tuple(torch.stack([seeds[0][index], seeds[1][index]]) for index in seeds[0])
            found = torch.func.vmap(pullback, randomness="same")(both)
            values = named_outputs(call, [torch.stack([output] * 2) for output in outputs])
            return values | call.named_gradients(found, function.primals)

        def plain() -> Values:
            return reverse(call, seeds[0])

        if error := (first := self.record(plain)).error:
            self.report_broken_backward(call.sample, error, lambda: self.record(plain))
            return
        yield SystemRun(
            "it runs under vjp", lambda: vjp(call.copies()), plain, call.inputs, first.value
        )

        def in_turn() -> Values:
            one = plain()
            self.empty_caches()
            return rows.looped(one, reverse(call, seeds[1]))

        yield SystemRun(_JACREV, jacrev, in_turn)
        try:
            if call.unconvertible:
                raise Skip("only ordinary dense tensors can be batched")
            loop = Loop.over(self, call, call.given, lambda row, _: reverse(call, seeds[0], row))
        except Skip as skip:
            self.tally.note(f"per-sample gradients were not tried: {skip}")
            return
        when = "every tensor is batched, as for per-sample gradients"
        self._per_sample = loop.against(
            lambda: vmap.mapped(vjp, loop.batch.stacked(), call.given), when
        )
        yield self._per_sample

    def counts(self, call: Call, run: SystemRun) -> bool:
        """What stops the op under vmap alone is a finding of `vmap`'s."""
        if run is not self._per_sample:
            return True
        other = Vmap(self.sample_set, Tally(self.subject, "vmap"))
        if other.passes(other.call_of(call.sample)):
            return True
        self.tally.note("per-sample gradients were not compared, as the op fails under vmap")
        return False


CHECK = Grad
