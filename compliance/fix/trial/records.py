"""Records all that a caller can tell of one call, on plain tensors."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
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
from compliance.calls.tensor_sets import TensorSet, picked, those
from compliance.calls.torch_errors import is_raised_by_user
from compliance.calls.walk import Walk
from compliance.engine import wording
from compliance.engine.sample import Sample
from compliance.fix.trial.variations import AS_GIVEN, AUTOCAST, Kind, Variation
from compliance.numerics.agreement import Values
from compliance.numerics.gradients import pull_back, zero_filled
from subclasses.private import storage_id


@dataclass(frozen=True)
class Raised:
    text: str
    is_meant: bool  # by the user's `raise` or `assert`, and not by an operator


@dataclass
class Record:
    """Of one call. `stages` has what forward gave, then backward, then the second backward."""

    kind: Kind
    has_grad: bool
    dtypes: set[torch.dtype]
    stages: list[Values | Raised] = field(default_factory=list)


class Mode(NamedTuple):
    inputs: TensorSet  # what is differentiated
    is_forward: bool = False


class RecordedCall:
    def __init__(self, sample: Sample, tensors: list[Any], way: Variation, mode: Mode) -> None:
        self._sample, self._way, self._is_forward = sample, way, mode.is_forward
        real = those(tensors, torch.is_tensor)
        dtypes = {it.dtype for it in picked(tensors, real)}
        if way is AUTOCAST:
            dtypes.add(torch.bfloat16)
        self.record = Record(way.kind, bool(mode.inputs), dtypes)
        self._inputs = mode.inputs & real
        self._leaves = sample.snapshot.as_leaves(tensors, self._inputs)
        # A leaf that requires grad cannot be written.
        self._given = [
            it.clone() if i in self._inputs and type(it) is Tensor else it
            for i, it in enumerate(self._leaves)
        ]
        self._outputs: list[object] = []

    def run(self) -> None:
        # That `out=` takes on another shape is no behaviour to keep, if we made that shape up.
        is_made_up = self._way.kind in (Kind.OTHER_FORM, Kind.UNLIKE)
        warnings.filterwarnings("error" if is_made_up else "ignore", "An output with one or more")
        stages: list[Callable[[], Values]] = [self._tangents if self._is_forward else self._forward]
        if self._inputs and not self._is_forward:
            stages.append(self._backward)
            if self._way.kind is Kind.USUAL:
                stages.append(self._second_backward)
        for stage in stages:
            try:
                self.record.stages.append(stage())
            except Exception as error:
                self.record.stages.append(
                    Raised(wording.first_line(error), is_raised_by_user(error))
                )
                break

    def _forward(self) -> Values:
        sample, is_in_depth = self._sample, self._way is AS_GIVEN and not self._inputs
        callee, args, kwargs = sample.snapshot.bind(self._given)
        reached = Reach([callee] if is_in_depth else []).nodes
        outside = [(it.value, private.version(it.value)) for it in reached if it.kind is TENSOR]
        values: Values = dict(zip((f"`{it}`" for it in sample.names), self._given, strict=True))
        call = functools.partial(sample.invoke, callee, args, kwargs)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._way is AUTOCAST):
            outputs = call()
        self._outputs = [*outputs, *picked(self._given, sample.mutated)]
        values |= {outputs.name(index): it for index, it in enumerate(outputs)}
        if is_in_depth:  # state shows in the next call
            with contextlib.suppress(Exception):
                values |= {f"output {i} of a second call": it for i, it in enumerate(call())}
        walk = Walk([*args, *kwargs.values(), callee])
        kept = [*walk.tensors, *(it for it, was in outside if private.version(it) != was)]
        values |= {f"tensor {i} of the caller's": it for i, it in enumerate(kept)}
        lists = [it for it in (*args, *kwargs.values()) if type(it) in (list, dict)]
        values |= {f"item {i} of the arguments": it for i, it in enumerate(leaves(lists))}
        values["the next random number"] = torch.rand(())
        return _frozen(values) | _aliases(values)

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


def is_plain(tensor: Tensor) -> bool:
    return layouts.is_ordinary(tensor.detach())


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


def _aliases(values: Values) -> Values:
    """For each tensor, the first that it shares memory with."""
    firsts: dict[object, str] = {}
    found: Values = {}
    for name, value in values.items():
        if isinstance(value, Tensor) and is_plain(value) and value.numel():
            first = firsts.setdefault(storage_id(value), name)
            found[f"the memory of {name}"] = "its own" if first == name else f"that of {first}"
    return found
