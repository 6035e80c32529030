"""Records all that a caller can tell of one call, on plain tensors."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from compliance import private
from compliance.calls import layouts
from compliance.calls.kinds import ATOMS, TENSOR
from compliance.calls.reach import Reach
from compliance.calls.results import leaves
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.calls.torch_errors import is_raised_by_user
from compliance.calls.walk import Walk
from compliance.engine import wording
from compliance.engine.sample import Sample
from compliance.fix.assumptions import Waiver
from compliance.fix.trial.variations import AS_GIVEN, OF_SHAPES, USUAL, Topic, Variation, is_plain
from compliance.numerics.agreement import Values
from compliance.numerics.gradients import pull_back, zero_filled
from subclasses.private import storage_id


@dataclass(frozen=True)
class Raised:
    kind: str  # the name of its class
    text: str
    is_meant: bool  # by the user's `raise` or `assert`, and not by an operator
    is_arithmetic: bool = False  # as Python's for a division by zero, or `int` of NaN
    is_resize: bool = False  # `out=` would take on another shape


@dataclass
class Record:
    """Of one call. `stages` has what forward gave, then backward, then the second backward."""

    topic: Topic | None
    waivers: set[Waiver]  # each of these rules the call out
    dtypes: set[torch.dtype]
    stages: list[Values | Raised] = field(default_factory=list)
    # By a tensor's name: the first one that it shares memory with.
    aliases: dict[str, str] = field(default_factory=dict)
    # By an output's name. A dimension of size 1 has None, as its stride means nothing.
    strides: dict[str, list[int | None]] = field(default_factory=dict)
    are_outputs_finite: bool = True


class Mode(NamedTuple):
    inputs: TensorSet  # what is differentiated
    is_forward: bool = False


class RecordedCall:
    def __init__(self, sample: Sample, tensors: list[Any], way: Variation, mode: Mode) -> None:
        self._sample, self._way, self._is_forward = sample, way, mode.is_forward
        dtypes = {it.dtype for it in tensors if isinstance(it, Tensor)}
        if way.topic is Topic.AUTOCAST:
            dtypes.add(torch.bfloat16)
        self.record = Record(way.topic, way.waivers, dtypes)
        self._inputs = mode.inputs
        self._leaves = sample.snapshot.as_leaves(tensors, self._inputs)
        # A leaf that requires grad cannot be written.
        self._given = [
            it.clone() if i in self._inputs and type(it) is Tensor else it
            for i, it in enumerate(self._leaves)
        ]
        self._outputs: list[object] = []

    def run(self) -> None:
        # That `out=` takes on another shape is no behaviour to keep, if we made that shape up.
        is_made_up = self._way.topic in OF_SHAPES
        warnings.filterwarnings("error" if is_made_up else "ignore", "An output with one or more")
        stages: list[Callable[[], Values]] = [self._tangents if self._is_forward else self._forward]
        if self._inputs and not self._is_forward:
            stages.append(self._backward)
            if self._way.topic in USUAL:
                stages.append(self._second_backward)
        for stage in stages:
            try:
                self.record.stages.append(stage())
            except Exception as error:
                self.record.stages.append(_raised(error))
                break

    def _forward(self) -> Values:
        sample, is_in_depth = self._sample, self._way is AS_GIVEN and not self._inputs
        callee, args, kwargs = sample.snapshot.bind(self._given)
        reached = Reach([callee] if is_in_depth else []).nodes
        outside = [(it.value, private.version(it.value)) for it in reached if it.kind is TENSOR]
        values: Values = dict(zip((f"`{it}`" for it in sample.names), self._given, strict=True))
        call = functools.partial(sample.invoke, callee, args, kwargs)
        with self._conditions(callee, args, kwargs):
            earlier = call() if self._way.topic is Topic.TWICE else []
            outputs = call()
        self._outputs = [*earlier, *outputs, *picked(self._given, sample.mutated)]
        named = {outputs.name(index): it for index, it in enumerate(outputs)}
        self.record.strides = _strides(named)
        self.record.are_outputs_finite = are_finite(named)
        values |= named | {f"output {i} of the first call": it for i, it in enumerate(earlier)}
        if is_in_depth:  # state shows in the next call
            with contextlib.suppress(Exception):
                values |= {f"output {i} of a second call": it for i, it in enumerate(call())}
        walk = Walk([*args, *kwargs.values(), callee])
        kept = [*walk.tensors, *(it for it, was in outside if private.version(it) != was)]
        values |= {f"tensor {i} of the caller's": it for i, it in enumerate(kept)}
        lists = [it for it in (*args, *kwargs.values()) if type(it) in (list, dict)]
        values |= {f"item {i} of the arguments": it for i, it in enumerate(leaves(lists))}
        values["the next random number"] = torch.rand(())
        self.record.aliases = _aliases(values)
        return _frozen(values)

    def _conditions(
        self, callee: object, args: list[object], kwargs: dict[str, object]
    ) -> contextlib.AbstractContextManager[object]:
        if self._way.option:
            return self._way.option.applied(callee, args, kwargs)
        if self._way.topic is Topic.AUTOCAST:
            return torch.autocast("cpu", torch.bfloat16)
        return contextlib.nullcontext()

    def _tangents(self) -> Values:
        generator, given = self._sample.subject.fresh_generator(), [*self._given]
        with forward_ad.dual_level():
            for i in self._inputs:
                given[i] = private.make_dual(given[i], layouts.random_like(given[i], generator))
            outputs = self._sample.call(given)
            duals = {
                i: forward_ad.unpack_dual(it) for i, it in enumerate(outputs) if torch.is_tensor(it)
            }
        filled = {i: torch.zeros_like(x) if it is None else it for i, (x, it) in duals.items()}
        return _frozen({f"the tangent of {outputs.name(i)}": it for i, it in filled.items()})

    def _backward(self) -> Values:
        return self._named("the gradient", self._pull_back(self._outputs))

    def _second_backward(self) -> Values:
        first = self._pull_back(self._outputs, create_graph=True)
        return self._named("the second derivative", self._pull_back(first))

    def _pull_back(self, values: Sequence[object], create_graph: bool = False) -> list[Tensor]:
        generator = self._sample.subject.fresh_generator()
        inputs = picked(self._leaves, self._inputs)
        inexact = [it for it in values if isinstance(it, Tensor) and layouts.is_inexact(it)]
        seeded = [(it, layouts.random_like(it, generator)) for it in inexact]
        outputs, seeds = ([pair[i] for pair in seeded if pair[0].requires_grad] for i in (0, 1))
        found = pull_back(outputs, inputs, seeds, True, create_graph) if outputs else ()
        return zero_filled(found or [None] * len(inputs), inputs)

    def _named(self, what: str, gradients: Sequence[Tensor]) -> Values:
        names = (f"{what} of `{name}`" for name in picked(self._sample.names, self._inputs))
        return _frozen(dict(zip(names, gradients, strict=True)))


def are_finite(values: Values) -> bool:
    tensors = (it for it in values.values() if isinstance(it, Tensor) and is_plain(it))
    numbers = (it for it in values.values() if isinstance(it, float))
    has_values = (it for it in tensors if not it.is_meta)
    return all(it.isfinite().all() for it in has_values) and all(map(math.isfinite, numbers))


def _raised(error: Exception) -> Raised:
    is_meant = is_raised_by_user(error)
    is_arithmetic = not is_meant and isinstance(error, ArithmeticError | ValueError)
    kind, text = type(error).__name__, wording.first_line(error)
    return Raised(kind, text, is_meant, is_arithmetic, isinstance(error, Warning))


def _frozen(values: Values) -> Values:
    """As they are now, and without the project's classes, which the reader must not import."""

    def freeze(value: object) -> object:
        if isinstance(value, Tensor):
            plain = value.detach()
            with contextlib.suppress(Exception):
                plain = plain.as_subclass(Tensor)
            return plain.clone() if type(plain) is Tensor else repr(value)
        is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O"
        is_builtin = type(value) in ATOMS and not callable(value)
        return value if is_numpy or is_builtin else f"a {type(value).__name__}"

    return {name: freeze(value) for name, value in values.items()}


def _aliases(values: Values) -> dict[str, str]:
    firsts: dict[object, str] = {}
    return {name: firsts.setdefault(storage_id(it), name) for name, it in _in_memory(values)}


def _strides(values: Values) -> dict[str, list[int | None]]:
    return {
        name: [step if size > 1 else None for size, step in zip(it.shape, it.stride(), strict=True)]
        for name, it in _in_memory(values)
    }


def _in_memory(values: Values) -> Iterator[tuple[str, Tensor]]:
    for name, value in values.items():
        if isinstance(value, Tensor) and is_plain(value) and value.numel():
            yield name, value
