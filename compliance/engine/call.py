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
from compliance.engine.phases import Seeds
from compliance.engine.sample import Op, Sample
from compliance.numerics.agreement import Values
from compliance.numerics.gradients import zero_filled
from subclasses.recorder import Log

Through = Callable[[Op], Op]


class Call:
    """`function` stands in for the op.

    Its `given` tensors are the arguments' and a module's parameters and buffers. A module's other
    attributes and a default argument stay as they are, as they do under `Module.to`.
    """

    def __init__(self, sample: Sample, function: Op | None = None, *, with_grad: bool = True):
        self.sample, self.function = sample, function
        # The latest call's arguments and then its callee, and the tensors in them.
        self.latest: tuple[list[object], Sequence[Tensor]] = [], []
        originals = sample.copies()
        callee, args, kwargs = sample.snapshot.bind(originals)
        walk = Walk([*args, *kwargs.values(), callee])
        given = {id(node.value) for node in walk.tensor_nodes if _is_given(walk, node)}
        given |= registered_in(walk)
        self.given = those(originals, lambda tensor: id(tensor) in given)
        # What `again` keeps, such as parameters. The other given tensors are its data.
        self.lasting = sample.snapshot.template.tensors_in(lasting_among(walk.nodes[0].parts))
        self.data = self.given - self.lasting
        self.unconvertible = self.given & those(
            originals, lambda tensor: not layouts.is_ordinary(tensor)
        )
        self._grads = {i for i in sample.snapshot.followers if sample.names[i].endswith(".grad")}
        # What is differentiated.
        self.inputs = sample.requires_grad & self.given if with_grad else NO_TENSORS
        self.focus = ""  # ends the `when` of a finding, if only some outputs get a cotangent
        self.why_no_grad: str | None = None
        self._writable = sample.mutated | (sample.computed & self.inputs)
        self.outputs = self._first_outputs()

    def copies(self) -> list[Any]:
        """For a transform, whose tensors have no `.grad`."""
        return [None if i in self._grads else it for i, it in enumerate(self.sample.copies())]

    def leaves(
        self,
        convert: Callable[[Tensor], Tensor] = lambda tensor: tensor,
        only: TensorSet | None = None,
    ) -> list[Tensor]:
        """Fresh copies, which are parameters and require grad where the sample's do."""
        copies, snapshot = self.sample.copies(), self.sample.snapshot
        mix = self.given if only is None else only
        for index in sorted(mix | {i for i in self._grads if snapshot.leaders[i] in mix}):
            copies[index] = convert(copies[index])
        return snapshot.as_leaves(copies, self.inputs)

    def __call__(self, tensors: Sequence[Tensor], through: Through | None = None) -> Leaves:
        """The outputs, then the arguments that it is meant to write. `through` wraps the op."""
        return self._invoke(tensors, through, {})

    def again(
        self, through: Through | None = None, tensors: Sequence[Tensor] | None = None
    ) -> Leaves:
        """On fresh arguments, but with the op and the modules as the latest call left them."""
        return self._invoke(tensors or self.leaves(), through, lasting_among(self.latest[0]))

    def _invoke(
        self, tensors: Sequence[Tensor], through: Through | None, kept: dict[int, object]
    ) -> Leaves:
        tensors = [t.clone() if i in self._writable else t for i, t in enumerate(tensors)]
        callee, args, kwargs = self.sample.snapshot.bind(tensors)
        given = [kept.get(i, it) for i, it in enumerate([*args, *kwargs.values(), callee])]
        self.latest = given, tensors
        values = self.with_values(given, through)
        values += picked(tensors, self.sample.mutated)
        return values

    def with_values(self, values: list[Any], through: Through | None = None) -> Leaves:
        """The outputs, for arguments and a callee as `latest` lists them."""
        named = list(zip(self.sample.snapshot.places, values, strict=False))
        args = [value for place, value in named if isinstance(place, int)]
        kwargs = {place: value for place, value in named if isinstance(place, str)}
        function = values[-1] if self.function is None else self.function
        return self.sample.invoke(through(function) if through else function, args, kwargs)

    def left_behind(self) -> dict[str, Tensor]:
        """The tensors that the latest call got, and any buffer that it rebound."""
        values, tensors = self.latest
        now = dict(zip(self.sample.names, tensors, strict=True))
        walk = Walk(values)
        registered = registered_in(walk) - set(map(id, tensors))
        for node in walk.tensor_nodes:
            if id(node.value) in registered:
                now[self.sample.name_at(node.root, walk.path(node))] = node.value
        return {f"`{name}`": tensor for name, tensor in now.items()}

    def named(self, values: Leaves) -> Values:
        return {phases.output_name(self.sample, i, values): it for i, it in enumerate(values)}

    def named_gradients(self, found: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> Values:
        names = map(wording.gradient_of, picked(self.sample.names, self.inputs))
        return dict(zip(names, zero_filled(found, inputs), strict=True))

    @functools.cached_property
    def differentiable(self) -> TensorSet:
        """Of the outputs."""
        return phases.differentiable(self.outputs) if self.inputs else NO_TENSORS

    @functools.cached_property
    def seeds(self) -> tuple[Seeds, Seeds]:
        """Two sets of cotangents for the differentiable outputs. A run must copy them."""
        generator, indices = self.sample.subject.fresh_generator(), sorted(self.differentiable)
        first, second = (
            {index: layouts.random_like(self.outputs[index], generator) for index in indices}
            for _ in range(2)
        )
        return first, second

    def _first_outputs(self) -> Leaves:
        def attempt() -> Log:
            self.first_leaves = self.leaves()  # those that `outputs` come from
            return Conversion().record(lambda: self(self.first_leaves))

        log = first = attempt()
        if says_leaf_was_written(log.error):
            self._writable |= self.inputs
            log = attempt()
        if log.error is not None and self.inputs:
            self.inputs, self.why_no_grad = NO_TENSORS, wording.first_line(log.error)
            log = attempt()
        if log.error is not None:
            raise PlainFailure("the op", first.error or log.error)
        outputs: Leaves = log.value
        return outputs


def lasting_among(values: Sequence[object]) -> dict[int, object]:
    """What the next call would use again: the op, and the modules among its arguments."""
    last = len(values) - 1
    return {i: it for i, it in enumerate(values) if i == last or isinstance(it, torch.nn.Module)}


def registered_in(walk: Walk) -> set[int]:
    """The ids of the parameters and buffers."""
    modules = (node.value for node in walk.nodes if node.kind is MODULE)
    return {id(t) for it in modules for t in (*it.parameters(False), *it.buffers(False))}


def _is_given(walk: Walk, node: Node) -> bool:
    is_the_ops_own = node.root == len(walk.nodes[0].parts) - 1 and node.owner is not None
    holders = (holder.kind for holder, _ in walk.way_to(node))
    return not is_the_ops_own and {MODULE, FUNCTION, TENSOR}.isdisjoint(holders)
