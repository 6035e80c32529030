"""A private copy of one call, from which each run gets its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compliance import private
from compliance.calls.copies import Copier
from compliance.calls.layouts import is_identical
from compliance.calls.template import Template
from compliance.calls.tensor_sets import TensorSet, those
from compliance.calls.walk import Walk

Copies = Callable[[], list[torch.Tensor]]  # gives fresh ones without grad


class Snapshot:
    """The walk is of the arguments, the values of the `keywords`, and last the callee."""

    def __init__(self, walk: Walk, keywords: Sequence[str], keep: Callable[..., Copies]) -> None:
        tensors = walk.tensors
        self.template = Template(walk)
        self.copies = keep(tensors)
        count = len(walk.nodes[0].parts) - len(keywords) - 1
        self.places: tuple[int | str, ...] = (*range(count), *keywords)  # of the arguments
        self.requires_grad = those(tensors, lambda tensor: tensor.requires_grad)
        self._parameters = those(tensors, lambda tensor: type(tensor) is torch.nn.Parameter)
        # For each tensor, the one that it is converted with.
        places = {node: index for index, node in enumerate(walk.tensor_nodes)}
        self.leaders = [places[walk.leader_of(node)] for node in walk.tensor_nodes]
        self.followers = frozenset([i for i, leader in enumerate(self.leaders) if leader != i])
        self._keywords = tuple(keywords)

    def as_leaves(self, copies: list[torch.Tensor], requires_grad: TensorSet) -> list[torch.Tensor]:
        """Makes copies, plain or converted, into parameters where the originals are."""
        for index in self._parameters:
            copies[index] = private.as_parameter(copies[index])
        for index in requires_grad:
            copies[index].requires_grad = True
        return copies

    def bind(self, tensors: Sequence[object]) -> tuple[Any, list[Any], dict[str, Any]]:
        """The callee, args and kwargs, built around `tensors`."""
        *values, callee = self.template.build(tensors)
        if not self._keywords:
            return callee, values, {}
        count = len(values) - len(self._keywords)
        return callee, values[:count], dict(zip(self._keywords, values[count:], strict=True))

    def restore(self) -> tuple[Any, list[Any], dict[str, Any]]:
        """A fresh copy of the call as it was."""
        return self.bind(self.as_leaves(self.copies(), self.requires_grad))


class Before:
    """A snapshot of a call that is about to run on the caller's own tensors."""

    def __init__(self, walk: Walk, keywords: Sequence[str]) -> None:
        self.snapshot = Snapshot(walk, keywords, functools.partial(Copier, on_host=True))
        self._nodes, self._versions = walk.tensor_nodes, [*map(private.version, walk.tensors)]

    def written(self, result: object, *, in_place: bool) -> tuple[int | str, ...]:
        """The arguments that the call has changed. Unless `in_place`, only those it returns."""
        returned, places = set(map(id, Walk([result]).tensors)), self.snapshot.places
        given = [(i, node) for i, node in enumerate(self._nodes) if node.root < len(places)]
        suspects = [(i, node) for i, node in given if in_place or id(node.value) in returned]
        copies = self.snapshot.copies() if suspects else []
        written = (
            places[node.root]
            for index, node in suspects
            # Writes through `.data`, and those to inference tensors, leave the version alone.
            if private.version(node.value) != self._versions[index]
            or not is_identical(node.value, copies[index])
        )
        return tuple(dict.fromkeys(written))
