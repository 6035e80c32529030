"""One public callable, and a call of it as source text."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from keyword import iskeyword

import torch

from compliance.scan import values
from compliance.scan.decorators import function_behind
from compliance.scan.guesses import constant_of
from compliance.scan.parameters import Parameter, parameters_of, says_nothing
from compliance.scan.values import Built, Constant, Items, Ref, Value

Arguments = tuple[Value | None, ...]  # one for each parameter; None leaves it out
_P = inspect.Parameter


@dataclass(frozen=True)
class Callee:
    name: str  # the op's
    ref: Ref
    target: str  # names just it on a command line


@dataclass(frozen=True)
class Call:
    """The arguments of a SampleInput. A class's call starts with an instance."""

    items: tuple[Value, ...]
    keywords: tuple[str, ...]  # of the last items
    is_eval: bool = False
    is_lazy: bool = False

    def parts(self, name_of: values.NameOf) -> list[str]:
        parts = values.labelled([values.source(it, name_of) for it in self.items], self.keywords)
        return [parts[0] + ".eval()", *parts[1:]] if self.is_eval else parts


class Signature:
    def __init__(self, callee: Callee) -> None:
        self.callee, self.value = callee, callee.ref.resolve()
        self.is_class = isinstance(self.value, type)
        self.is_module_class = self.is_class and issubclass(self.value, torch.nn.Module)
        # What a decorator hides, and whose parameters, source and docstring are the op's.
        behind = function_behind(self.value, callee.ref.module.partition(".")[0])
        self.body = self.value
        if behind and behind.__name__.lstrip("_") == callee.ref.path.rpartition(".")[2]:
            self.body = behind

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        found = parameters_of(self.value)
        return parameters_of(self.body) if says_nothing(found) else found

    def call(self, arguments: Arguments) -> Call:
        pairs = list(zip(self.parameters, arguments, strict=True))
        items, keywords = _spread([pair for pair in pairs if not pair[0].builds])
        if self.is_class:
            built = _spread([pair for pair in pairs if pair[0].builds])
            items = (Built(self.callee.ref, *built, self.is_module_class), *items)
        return Call(items, keywords)


def _spread(
    pairs: Sequence[tuple[Parameter, Value | None]],
) -> tuple[tuple[Value, ...], tuple[str, ...]]:
    """As a person would write it: what is required by position, and options by name."""
    pairs = [
        (replace(p, kind=_P.POSITIONAL_ONLY) if it and iskeyword(p.name) else p, it)
        for p, it in pairs
    ]
    last = max(
        (i for i, (p, it) in enumerate(pairs) if _is_positional(p) and (it or _default_of(p))),
        default=-1,
    )
    positional: list[Value] = []
    named: dict[str, Value] = {}
    for index, (parameter, value) in enumerate(pairs):
        if parameter.is_variadic:
            if isinstance(value, Items) and value.keys is not None:
                named |= dict(zip(map(str, value.keys), value.items, strict=True))
            elif isinstance(value, Items):
                positional += value.items
        elif index <= last:
            positional.append(value or _default_of(parameter) or Constant(None))
        elif value:
            named[parameter.name] = value
    return (*positional, *named.values()), tuple(named)


def _default_of(parameter: Parameter) -> Value | None:
    """A Function's backward may count on getting every argument, so those are written out."""
    default = values.of(parameter.default)
    constants = (it.value for it in values.parts_of(default) if isinstance(it, Constant))
    if not all(map(constant_of, constants)):
        return None
    return values.mapped(default, Constant, lambda it: constant_of(it.value) or it)


def _is_positional(parameter: Parameter) -> bool:
    if parameter.kind is _P.POSITIONAL_OR_KEYWORD:
        return parameter.is_required
    return parameter.kind in (_P.POSITIONAL_ONLY, _P.VAR_POSITIONAL)
