"""The `samples` check: every optional argument is passed somewhere, and makes a difference."""

import contextlib
import functools
import inspect
from collections.abc import Collection, Sequence
from typing import Any

import torch

from compliance import private
from compliance.calls import layouts, signatures
from compliance.calls.kinds import ATOMS
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from compliance.checks.base import Check
from compliance.engine import plain
from compliance.engine.causes import Cause
from compliance.engine.conversions import Conversion
from compliance.engine.failures import Skip
from compliance.engine.phases import Forward, random_cotangents
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.tally import Tally

_REQUIRED = inspect.Parameter.empty
_UNKNOWN = object()  # the default of a keyword that no signature names


class Samples(Check):
    searchable = False

    def __init__(self, sample_set: SampleSet, tally: Tally) -> None:
        super().__init__(sample_set, tally)
        self._optional: dict[str, None] = {}
        self._passed: dict[str, Sample] = {}  # with a value other than the default
        self._effective: set[str] = set()

    def samples(self) -> Sequence[Sample]:
        if self.subject.options.sample is not None:
            raise Skip("the audit is of all the samples, and only one is selected")
        return super().samples()

    def examine(self, sample: Sample) -> None:
        inputs = plain.usable_grad(sample) or NO_TENSORS
        call = sample.arguments()
        args, kwargs = call.args, call.kwargs
        defaults = _parameters(sample, len(args), kwargs.keys())
        if defaults is None:
            self.tally.note("the op has no signature, so only the keywords passed were audited")
        defaults = {**dict.fromkeys(kwargs, _UNKNOWN), **(defaults or {})}
        names = signatures.positional_names(sample.function, len(args))
        positions = {name: position for position, name in enumerate(names)}
        for name, default in defaults.items():
            if default is _REQUIRED or self._belongs_to_a_variant(name):
                continue
            self._optional[name] = None
            value = args[positions[name]] if name in positions else kwargs.get(name, default)
            if name in self._effective or _is_same(value, default):
                continue
            self._passed.setdefault(name, sample)
            self.tally.runs += 2
            omitting = _Omitting(sample, positions.get(name, name), default)
            if not _is_same(_effects(sample, inputs), _effects(sample, inputs, omitting)):
                self._effective.add(name)

    def conclude(self) -> None:
        for name in self._optional:
            if name not in self._passed:
                message = f"no sample passes `{name}` a value other than its default"
                self.report(None, Cause("untested-argument", message), key=name)
            elif name not in self._effective:
                message = f"`{name}` is passed, but never changes an output or a gradient"
                when = self._passed[name].describe()
                self.report(None, Cause("inert-argument", message), key=name, when=when)

    def _belongs_to_a_variant(self, name: str) -> bool:
        return name == "out" or (name == "inplace" and self.subject.op.inplace_variant is not None)


def _parameters(sample: Sample, count: int, keywords: Collection[str]) -> dict[str, object] | None:
    """Each parameter's default, from the schema that fits the call or from the signature."""
    for schema in private.schemas_of(sample.function):
        listed = schema.arguments
        defaults = {a.name: a.default_value if a.has_default_value() else _REQUIRED for a in listed}
        positional = [a.name for a in listed if not a.kwarg_only]
        given = {*positional[:count], *keywords}
        required = {name for name, default in defaults.items() if default is _REQUIRED}
        if count <= len(positional) and required <= given <= defaults.keys():
            return defaults
    try:
        parameters = signatures.signature_of(signatures.body_of(sample.function)).parameters
    except (TypeError, ValueError):
        return None
    fixed = sample.function.keywords if isinstance(sample.function, functools.partial) else {}
    return {name: p.default for name, p in parameters.items() if name not in fixed}


class _Omitting(Conversion):
    """Leaves the tensors plain, and calls the op without one argument."""

    def __init__(self, sample: Sample, place: int | str, default: object) -> None:
        super().__init__()
        self._sample, self._place, self._default = sample, place, default

    def call(self, op: Any, inputs: Sequence[torch.Tensor], *more: Any) -> Any:
        function, args, kwargs = self._sample.snapshot.bind(inputs)
        if isinstance(self._place, str):
            del kwargs[self._place]
        else:
            args[self._place] = self._default
        return self._sample.invoke(function, args, kwargs)


def _effects(sample: Sample, inputs: TensorSet, omitting: _Omitting | None = None) -> object:
    """The outputs, the arguments afterwards and the gradients. None if the call raises."""
    if (made := Forward(sample, inputs).run(omitting)).log.error is not None:
        return None
    outputs, gradients = plain.outputs_in(sample, made.log.value), []
    with contextlib.suppress(RuntimeError):  # with no backward, the outputs decide
        gradients = plain.pull_back(made, inputs, random_cotangents(sample, outputs))
    # A gradient's strides are an accident of its formula.
    return [outputs, made.inputs, [g.contiguous() if layouts.is_dense(g) else g for g in gradients]]


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return _placement(first) == _placement(second) and layouts.is_identical(first, second)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return first is second or (type(first) in ATOMS and type(second) in ATOMS and first == second)


def _placement(tensor: torch.Tensor) -> object:
    return tensor.device, tensor.requires_grad, layouts.is_dense(tensor) and tensor.stride()


CHECK = Samples
