"""`jvp`: `torch.func.jvp`, then under vmap over tangents as in `jacfwd`, against reverse mode."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.results import tensors_in
from compliance.calls.tensor_sets import picked, shifted
from compliance.checks.forward import ForwardScenario
from compliance.checks.forward_ad import TangentScenario
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.phases import random_tangents
from compliance.engine.rounding import in_double
from compliance.explaining.traits import (
    WrapperRun,
)
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.numerics.comparison import largest
from compliance.systems import rows
from compliance.systems.base import System
from compliance.systems.derivatives import OfInputs, named_outputs, require_derivative, reverse
from compliance.systems.harness import SystemRun
from compliance.systems.vmap import Vmap

_SLOPES = (
    "in forward mode, the derivative along a random tangent",
    "in forward mode, the derivative along a second tangent",
)
_JACFWD = "the tangents are batched, as in jacfwd"


def _wrapper_runs(call: Call) -> Iterator[WrapperRun]:
    tangents = {i: it for i, it in random_tangents(call.sample).items() if i in call.inputs}
    dual = TangentScenario(ForwardScenario(call.sample, call.inputs, call.function), tangents)
    yield WrapperRun(dual, shifted(tangents, dual.phase.first_tangent), _JACFWD)


class Jvp(System):
    """Both modes give cotangent · Jacobian · tangent, so one backward judges every tangent."""

    agreement = SAME_FUNCTION
    traits = replace(
        Vmap.traits,
        kind="a tensor of the transform",
        needs=("setup_context", "jvp"),
        wrapper_runs=_wrapper_runs,
    )
    takes_any_tensor = True

    def runs(self, call: Call) -> Iterator[SystemRun]:
        require_derivative(call)
        generator = self.subject.fresh_generator()
        generator.manual_seed(generator.initial_seed() + 1)
        primals = picked(call.copies(), call.inputs)
        # The second follows each input's size, so that an input of tiny values has its say too.
        both = [
            [_tangent(primal, generator) for primal in primals],
            [_tangent(primal, generator) * (largest(primal) or 1) for primal in primals],
        ]
        seeds, names = call.seeds[0], named_outputs(call, list(call.seeds[0]))
        if error := (first := self.record(lambda: reverse(call, seeds))).error:
            problem = wording.first_line(error)
            self.tally.note(f"tangents were not compared: backward raises {problem}")

        def in_reverse(values: Values | None = None) -> Values:
            if error:
                return reverse(call, {})
            values = values or reverse(call, seeds)
            found = tensors_in([value for name, value in values.items() if name not in names])
            slopes = (_dot(found, tangents) for tangents in both)
            return {name: values[name] for name in names} | dict(zip(_SLOPES, slopes, strict=True))

        known = in_reverse(first.value)
        unknown = {name for name in _SLOPES if error or not rows.is_finite(known[name])}
        if unknown and not error:
            self.tally.note("tangents were not compared where a gradient is not finite")

        def push(tangents: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
            function = OfInputs(call, call.copies())
            copies = tuple(tangent.clone() for tangent in tangents)
            return torch.func.jvp(function, function.primals, copies)[:2]

        def in_forward(outputs: Sequence[Tensor], *pushed: Sequence[Tensor]) -> Values:
            cotangents = list(seeds.values())
            fits = [it.shape for it in outputs] == [it.shape for it in cotangents]
            slopes = [_dot(tangents, cotangents) for tangents in pushed if fits]
            return named_outputs(call, outputs) | dict(zip(_SLOPES, slopes, strict=False))

        def jacfwd() -> Values:
            stacked = list(map(torch.stack, zip(*both, strict=True)))
            outputs, found = torch.func.vmap(push, randomness="same")(stacked)
            return in_forward([it[0] for it in outputs], *zip(*found, strict=True))

        def run(when: str, actual: Callable[[], Values], left_out: set[str]) -> SystemRun:
            def kept(values: Values) -> Values:
                return {name: it for name, it in values.items() if name not in left_out}

            return SystemRun(
                when, lambda: kept(actual()), lambda: kept(in_reverse()), call.inputs, kept(known)
            )

        yield run("it runs under jvp", lambda: in_forward(*push(both[0])), unknown | {_SLOPES[1]})
        yield run(_JACFWD, jacfwd, unknown)


def _dot(firsts: Sequence[Tensor], seconds: Sequence[Tensor]) -> Tensor:
    """In single precision, whose tolerance suits a sum of many terms."""
    wide = [[in_double(it.detach().to_dense().cpu()) for it in side] for side in (firsts, seconds)]
    terms = [(first.conj() * second).real.sum() for first, second in zip(*wide, strict=True)]
    return torch.stack(terms).sum().float()


def _tangent(primal: Tensor, generator: torch.Generator) -> Tensor:
    """Symmetric if the primal is: reverse mode of cholesky and its like assumes that."""
    tangent = layouts.random_like(primal, generator)
    is_square = layouts.is_dense(primal) and primal.dim() > 1 and primal.size(-1) == primal.size(-2)
    if is_square and torch.allclose(primal, primal.mH):
        return (tangent + tangent.mH) / 2
    return tangent


CHECK = Jvp
