"""One public callable's parameters, and how arguments for them make a call."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from keyword import iskeyword

import torch

from compliance.calls.signatures import body_of
from compliance.scan import values
from compliance.scan.decorators import function_behind
from compliance.scan.guesses import constant_of
from compliance.scan.parameters import Parameter, Role, entry_of, parameters_of, says_nothing
from compliance.scan.records import Call, Callee
from compliance.scan.values import HELPERS, Built, Constant, Items, Ref, Value

Arguments = tuple[Value | None, ...]  # one for each parameter; None leaves it out
_P = inspect.Parameter


class Signature:
    """With `first`, that method of the instance is called before the op.

    With `heir`, the instance is of that class, which inherits the op.
    """

    def __init__(self, callee: Callee, first: str = "", heir: Ref | None = None) -> None:
        self.callee, self.first, self.heir = callee, first, heir
        self.value = (heir or callee.ref).resolve()
        self.is_class = isinstance(self.value, type)
        self.is_module_class = self.is_class and issubclass(self.value, torch.nn.Module)
        self.is_operator = callee.ref.path.startswith("ops.")
        # What a decorator hides, and whose parameters, source and docstring are the op's.
        behind = function_behind(self.value, callee.ref.module.partition(".")[0])
        self.body = self.value
        if behind and behind.__name__.lstrip("_") == callee.ref.path.rpartition(".")[2]:
            self.body = behind

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        found = parameters_of(self.value, self.callee.method, self.first)
        return parameters_of(self.body) if says_nothing(found) else found

    @property
    def entry(self) -> Callable[..., object]:
        """The function that the op runs."""
        return entry_of(self.value, self.callee.method) if self.is_class else body_of(self.body)

    @property
    def call_method(self) -> str:
        """The method that runs when an instance is called."""
        return "forward" if self.is_module_class else "__call__"

    def call(self, arguments: Arguments) -> Call:
        pairs = list(zip(self.parameters, arguments, strict=True))

        def spread(role: Role) -> tuple[tuple[Value, ...], tuple[str, ...]]:
            return _spread([pair for pair in pairs if pair[0].role == role])

        items, keywords = spread("calls")
        if not self.is_class:
            return Call(items, keywords)
        instance = Built(self.heir or self.callee.ref, *spread("builds"), self.is_module_class)
        if self.first:
            given, names = spread("prepares")
            given = (instance, Constant(self.first), *given)
            instance = Built(Ref(HELPERS, "prepared"), given, names, is_module=False)
        is_eval = any(p.role == "sets-mode" and it == Constant(False) for p, it in pairs)
        return Call((instance, *items), keywords, is_eval)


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
