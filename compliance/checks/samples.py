"""The `samples` check: every optional argument is passed somewhere, and makes a difference."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Collection, Sequence
from typing import Any

import torch

from compliance import private
from compliance.calls import signatures
from compliance.calls.structure import ATOMS, leaves
from compliance.checks import plain
from compliance.checks.backward import differentiable_outputs, random_cotangents
from compliance.checks.base import Check, Skip
from compliance.engine.isolation import reseed
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from compliance.engine.tally import Tally

_REQUIRED = inspect.Parameter.empty
_UNKNOWN = object()  # the default of a keyword that no signature names


class Samples(Check):
    searchable = False

    def __init__(self, subject: Subject, tally: Tally) -> None:
        super().__init__(subject, tally)
        self._optional: dict[str, None] = {}
        self._passed: dict[str, Sample] = {}  # with a value other than the default
        self._effective: set[str] = set()

    def samples(self) -> Sequence[Sample]:
        if self.subject.options.sample is not None:
            raise Skip("the audit is of all the samples, and only one is selected")
        return super().samples()

    def examine(self, sample: Sample) -> None:
        mask = plain.working_mask(sample) or 0
        call = sample.arguments()
        args, kwargs = call.args, call.kwargs
        defaults = _parameters(sample, len(args), kwargs.keys())
        if defaults is None:
            self.tally.note("the op has no signature, so only the keywords passed were audited")
        defaults = {**dict.fromkeys(kwargs, _UNKNOWN), **(defaults or {})}
        positions = {
            n: i for i, n in enumerate(signatures.positional_names(sample.function, len(args)))
        }
        for name, default in defaults.items():
            if default is _REQUIRED or self._belongs_to_a_variant(name):
                continue
            self._optional[name] = None
            value = args[positions[name]] if name in positions else kwargs.get(name, default)
            if name in self._effective or _is_same(value, default):
                continue
            self._passed.setdefault(name, sample)
            self.tally.runs += 2
            given = _effects(sample, mask)
            try:
                omitted = _effects(sample, mask, positions.get(name, name), default)
            except Exception:  # the call needs it
                omitted = None
            if not _is_same(given, omitted):
                self._effective.add(name)

    def conclude(self) -> None:
        for name in self._optional:
            if name not in self._passed:
                message = f"no sample passes `{name}` a value other than its default"
                self.report(None, "untested-argument", message, cause=name)
            elif name not in self._effective:
                message = f"`{name}` is passed, but never changes an output or a gradient"
                when = self._passed[name].describe()
                self.report(None, "inert-argument", message, cause=name, when=when)

    def _belongs_to_a_variant(self, name: str) -> bool:
        return name == "out" or (name == "inplace" and self.subject.op.inplace_variant is not None)


def _parameters(sample: Sample, count: int, keywords: Collection[str]) -> dict[str, Any] | None:
    """Each parameter's default, from the schema that fits the call or from the signature."""
    for schema in private.schemas_of(sample.function):
        defaults = {
            a.name: a.default_value if a.has_default_value() else _REQUIRED
            for a in schema.arguments
        }
        positional = [a.name for a in schema.arguments if not a.kwarg_only]
        given = {*positional[:count], *keywords}
        required = {name for name, default in defaults.items() if default is _REQUIRED}
        if count <= len(positional) and required <= given <= defaults.keys():
            return defaults
    try:
        parameters = inspect.signature(signatures.body_of(sample.function)).parameters
    except (TypeError, ValueError):
        return None
    fixed = sample.function.keywords if isinstance(sample.function, functools.partial) else {}
    return {name: p.default for name, p in parameters.items() if name not in fixed}


def _effects(sample: Sample, mask: int, omit: int | str | None = None, default: Any = None) -> Any:
    """The outputs, the arguments afterwards and the gradients, with one argument left out."""
    inputs = sample.fresh(mask)
    tensors = sample.writable(inputs)
    function, args, kwargs = sample.bind(tensors)
    if isinstance(omit, str):
        del kwargs[omit]
    elif omit is not None:
        args[omit] = default
    reseed(sample.subject.seed)
    outputs = leaves(function(*args, **kwargs))
    cotangents = random_cotangents(sample, outputs, differentiable_outputs(outputs))
    gradients: list[torch.Tensor] = []
    with contextlib.suppress(RuntimeError):  # with no backward, the outputs decide
        gradients = plain.pull_back(outputs, plain.picked(inputs, mask), cotangents)
    # A gradient's strides are an accident of its formula.
    return [outputs, tensors, [g.contiguous() if plain.is_dense(g) else g for g in gradients]]


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return _placement(first) == _placement(second) and plain.is_identical(first, second)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return first is second or (type(first) in ATOMS and type(second) in ATOMS and first == second)


def _placement(tensor: torch.Tensor) -> Any:
    return tensor.device, tensor.requires_grad, plain.is_dense(tensor) and tensor.stride()


CHECK = Samples
