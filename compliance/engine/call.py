"""A sample as a function of the tensors that a user would batch, move or distribute."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.kinds import FUNCTION, MODULE, TENSOR
from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked, those
from compliance.calls.torch_errors import says_leaf_was_written
from compliance.calls.walk import Node, Walk
from compliance.engine import phases, wording
from compliance.engine.conversions import Conversion
from compliance.engine.failures import PlainFailure
from compliance.engine.outcomes import Values
from compliance.engine.sample import Sample


class Call:
    """`function` stands in for the op. With `double`, its tensors are in double precision.

    Its `given` tensors are the arguments' and a module's parameters and buffers. A module's other
    attributes and a default argument stay as they are, as they do under `Module.to`.
    """

    def __init__(
        self, sample: Sample, function: Any = None, *, double: bool = False, with_grad: bool = True
    ) -> None:
        self.sample, self.function, self._double = sample, function, double
        self.latest: tuple[list[Any], Sequence[Any]] = [], []  # the call's values and tensors
        originals = sample.copies()
        callee, args, kwargs = sample.snapshot.bind(originals)
        walk = Walk([*args, *kwargs.values(), callee])
        given = {id(node.value) for node in walk.tensor_nodes if _is_given(walk, node)}
        given |= registered_in(walk)
        self.given = those(originals, lambda tensor: id(tensor) in given)
        self.unconvertible = self.given & those(
            originals, lambda tensor: not layouts.is_ordinary(tensor)
        )
        self._grads = {i for i in sample.snapshot.followers if sample.names[i].endswith(".grad")}
        # What is differentiated.
        self.inputs = sample.requires_grad & self.given if with_grad else NO_TENSORS
        self.why_no_grad: str | None = None
        self._writable = sample.mutated | (sample.computed & self.inputs)
        self.outputs = self._first_outputs()

    def copies(self) -> list[Any]:
        """For a transform, whose tensors have no `.grad`."""
        return [None if i in self._grads else it for i, it in enumerate(self._copies())]

    def leaves(
        self,
        convert: Callable[[Tensor], Tensor] = lambda tensor: tensor,
        only: TensorSet | None = None,
    ) -> list[Any]:
        """Fresh copies, which are parameters and require grad where the sample's do."""
        copies, snapshot = self._copies(), self.sample.snapshot
        mix = self.given if only is None else only
        for index in sorted(mix | {i for i in self._grads if snapshot.leaders[i] in mix}):
            copies[index] = convert(copies[index])
        return snapshot.as_leaves(copies, self.inputs)

    def _copies(self) -> list[Tensor]:
        copies = self.sample.copies()
        return list(map(_in_double, copies)) if self._double else copies

    def __call__(self, tensors: Sequence[Any], through: Any = None) -> Leaves:
        """The outputs, then the arguments that it is meant to write. `through` wraps the op."""
        tensors = [t.clone() if i in self._writable else t for i, t in enumerate(tensors)]
        callee, args, kwargs = self.sample.snapshot.bind(tensors)
        self.latest = [*args, *kwargs.values(), callee], tensors
        function = callee if self.function is None else self.function
        values = self.sample.invoke(through(function) if through else function, args, kwargs)
        values += picked(tensors, self.sample.mutated)
        return values

    def named(self, values: Leaves) -> Values:
        return {phases.output_name(self.sample, i, values): it for i, it in enumerate(values)}

    def named_gradients(self, found: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> Values:
        names = (f"the gradient of `{name}`" for name in picked(self.sample.names, self.inputs))
        filled = (
            torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
        )
        return dict(zip(names, filled, strict=True))

    @functools.cached_property
    def differentiable(self) -> TensorSet:
        """Of the outputs."""
        return phases.differentiable(self.outputs) if self.inputs else NO_TENSORS

    def cotangents(self, count: int = 1) -> list[list[Tensor]]:
        """That many lists, each with one for every differentiable output."""
        generator, outputs = self.sample.subject.fresh_generator(), self.outputs
        like = picked(outputs, self.differentiable)
        return [[layouts.random_like(it, generator) for it in like] for _ in range(count)]

    def _first_outputs(self) -> Leaves:
        def attempt() -> Any:
            return Conversion().record(lambda: self(self.leaves()))

        log = first = attempt()
        if says_leaf_was_written(log.error):
            self._writable |= self.inputs
            log = attempt()
        if log.error is not None and self.inputs:
            self.inputs, self.why_no_grad = NO_TENSORS, wording.first_line(log.error)
            log = attempt()
        if log.error is not None:
            raise PlainFailure("the op", first.error)
        outputs: Leaves = log.value
        return outputs


def registered_in(walk: Walk) -> set[int]:
    """The ids of the parameters and buffers."""
    modules = (node.value for node in walk.nodes if node.kind is MODULE)
    return {id(t) for it in modules for t in (*it.parameters(False), *it.buffers(False))}


def _is_given(walk: Walk, node: Node) -> bool:
    is_the_ops_own = node.root == len(walk.nodes[0].parts) - 1 and node.owner is not None
    holders = (holder.kind for holder, _ in walk.way_to(node))
    return not is_the_ops_own and {MODULE, FUNCTION, TENSOR}.isdisjoint(holders)


def _in_double(tensor: Tensor) -> Tensor:
    if not layouts.is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
