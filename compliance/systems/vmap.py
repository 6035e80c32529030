"""`vmap`: forward and backward, with every tensor batched and then each alone, against a loop."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked, those
from compliance.checks.forward import ForwardScenario
from compliance.engine import batching, wording
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.phases import Seeds
from compliance.engine.sample import Op
from compliance.explaining.advice import (
    FOR_TRANSFORMS,
)
from compliance.explaining.traits import (
    Traits,
    WrapperRun,
    breaks_a_transform,
)
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems import rows
from compliance.systems.base import System
from compliance.systems.converted import forward_and_backward, gradients
from compliance.systems.harness import SystemRun
from compliance.systems.loops import Loop
from subclasses.private import tree_leaves


def _wrapper_runs(call: Call) -> Iterator[WrapperRun]:
    forward = ForwardScenario(call.sample, call.inputs, call.function)
    for mix in batching.mixes(call):
        yield WrapperRun(forward, mix, batching.condition(call, mix))


class Vmap(System):
    agreement = SAME_FUNCTION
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
        shapes = rows.ShapesFromValues()

        def surveyed(seeds: Seeds) -> Values:
            shapes.calls.clear()
            with shapes:
                call(call.leaves(), self._noting_other_results)
            return forward_and_backward(call, seeds)

        has_backward = bool(self.usable_seeds(call, surveyed)[0])
        seeds = call.seeds if has_backward else ({}, {})

        def on_row(tensors: list[Tensor], number: int) -> Values:
            return forward_and_backward(call, seeds[number], leaves=tensors)

        def run(loop: Loop, when: str, last: TensorSet = NO_TENSORS) -> SystemRun:
            return loop.against(lambda: _vmapped(loop.batch, seeds, last), when)

        every = Loop.over(self, call, call.given, on_row)
        for mix in batching.mixes(call):
            loop = every if mix == call.given else Loop.over(self, call, mix, on_row)
            yield run(loop, batching.condition(call, mix))
        # Each tensor gets its batch dimension last once, while its neighbours' is first.
        movable = sorted(call.given & those(call.sample.copies(), lambda tensor: tensor.dim() > 0))
        for last in filter(None, (frozenset(movable[::2]), frozenset(movable[1::2]))):
            names = wording.listed(picked(call.sample.names, last))
            yield run(every, f"the batch dimension comes last in {names}", last)
        if shapes.calls and (batch := self._with_other_shapes(call, shapes)):
            yield run(Loop(self, batch, on_row), "the rows of a batch have unlike values")

    def _noting_other_results(self, op: Op) -> Op:
        def noting(*args: object, **kwargs: object) -> object:
            result = op(*args, **kwargs)
            if others := [it for it in tree_leaves(result) if not isinstance(it, Tensor)]:
                self.tally.note(
                    f"vmap refuses the {type(others[0]).__name__} in the result, "
                    "so this holds only for a caller that returns just the tensors"
                )
            return result

        return noting

    def _with_other_shapes(self, call: Call, first: rows.ShapesFromValues) -> rows.Batch | None:
        """A batch in whose second row an operator gives another shape than in the `first`."""
        for change in rows.UNLIKE_ROWS:
            batch = rows.Batch(call, call.given, change)
            tensors = batch.row(1)
            with rows.ShapesFromValues() as second:
                log = self.record(functools.partial(call, tensors))
            if log.error is None and second.calls != first.calls:
                return batch
        names = wording.listed(list(dict.fromkeys(name for name, _ in first.calls)))
        self.tally.note(f"shapes from {names} may depend on values, but did not for the rows tried")
        return None


def _vmapped(batch: rows.Batch, seeds: tuple[Seeds, Seeds], last: TensorSet) -> Values:
    call, leaves = batch.call, batch.stacked()
    values = mapped(lambda tensors: call.named(call(tensors)), leaves, batch.mix, last)
    both = {index: torch.stack([seed, seeds[1][index]]) for index, seed in seeds[0].items()}
    return values | gradients(call, leaves, list(values.values()), both)


def mapped(
    function: Callable[[list[Tensor]], Values],
    tensors: list[Tensor],
    mix: TensorSet,
    last: TensorSet = NO_TENSORS,
) -> Values:
    """Over the first dimension of the tensors in `mix`, which those in `last` then have last."""
    values: Values = {}

    def tensors_of(*each: Tensor) -> dict[str, Tensor]:
        values.update(function(list(each)))  # vmap returns only tensors, so the rest go round it
        return {name: it for name, it in values.items() if isinstance(it, Tensor)}

    # A moved view keeps each row contiguous, as it is in the loop.
    moved = [it.movedim(0, -1) if i in last else it for i, it in enumerate(tensors)]
    dims = tuple(-1 if i in last else 0 if i in mix else None for i in range(len(tensors)))
    found = torch.func.vmap(tensors_of, dims, randomness="different")(*moved)
    return values | found


CHECK = Vmap
