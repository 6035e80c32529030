"""`vmap`: forward with every tensor batched, then each alone, against a loop over the rows."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compliance.calls.tensor_sets import TensorSet
from compliance.checks.forward import ForwardScenario
from compliance.engine import batching, wording
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.outcomes import Values
from compliance.explaining.advice import (
    FOR_TRANSFORMS,
)
from compliance.explaining.traits import (
    Traits,
    WrapperRun,
    breaks_a_transform,
)
from compliance.systems import rows
from compliance.systems.base import System
from compliance.systems.trials import SystemRun

OfTensors = Callable[[list[Any]], Values]


def _wrapper_runs(call: Call) -> Iterator[WrapperRun]:
    forward = ForwardScenario(call.sample, call.inputs, call.function)
    for mix in batching.mixes(call):
        yield WrapperRun(forward, mix, batching.condition(call, mix))


class Vmap(System):
    traits = Traits(
        kind="a batched tensor",
        is_compiled=False,
        needs=("setup_context", "vmap"),
        wrapper_runs=_wrapper_runs,
        breaks=breaks_a_transform,
        advice=FOR_TRANSFORMS,
    )

    def runs(self, call: Call) -> Iterator[SystemRun]:
        if not call.given:
            raise Skip("there is no tensor to batch among the arguments")

        def forward(tensors: list[Any]) -> Values:
            return call.named(call(tensors))

        for mix in batching.mixes(call):
            yield batched(self, call, mix, batching.condition(call, mix), forward, forward)


def batched(
    system: System, call: Call, mix: TensorSet, when: str, under: OfTensors, plain: OfTensors
) -> SystemRun:
    """`under` with the mix batched, against `plain` on each row."""

    def with_grad(tensors: list[Any]) -> list[Any]:
        return [t.requires_grad_() if i in call.inputs else t for i, t in enumerate(tensors)]

    def on_row(batch: rows.Batch, number: int) -> Values:
        return plain(with_grad(batch.row(number)))

    for batch in rows.batches(call, mix):
        second = system.record(functools.partial(on_row, batch, 1))
        if rows.is_accepted(second, call.outputs):
            break
    first = system.record(functools.partial(on_row, batch, 0))
    if error := first.error or second.error:
        raise Skip(f"the op refuses a contiguous row of a batch: {wording.first_line(error)}")
    if not batch.rows_differ:
        system.tally.note("some batches had equal rows, as the op accepted no other values")

    def run() -> Values:
        tensors = with_grad(batch.stacked())
        dims = [0 if index in mix else None for index in range(len(tensors))]
        return mapped(lambda *each: under(list(each)), tensors, dims, "different")

    def loop() -> Values:
        first = on_row(batch, 0)
        system.empty_caches()
        return rows.stacked([first, on_row(batch, 1)])

    return SystemRun(when, run, loop, mix, rows.stacked([first.value, second.value]))


def mapped(function: Callable[..., Values], args: list[Any], dims: Any, randomness: str) -> Values:
    """vmap returns only tensors, so the other values go round it."""
    values: Values = {}

    def tensors_of(*each: Any) -> Values:
        values.update(function(*each))
        return {name: it for name, it in values.items() if isinstance(it, torch.Tensor)}

    dims = tuple(dims) if isinstance(dims, list) else dims
    found: Values = torch.func.vmap(tensors_of, dims, randomness=randomness)(*args)
    return values | found


CHECK = Vmap
