"""What an error names outright: an option's value, a missing key or field, a method, a word."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from compliance.scan import collaborators, configs, docstrings, guesses, package
from compliance.scan.callee import Arguments
from compliance.scan.changes import put
from compliance.scan.parameters import Parameter
from compliance.scan.trials import CallOutcome
from compliance.scan.values import Built, Constant, Items, Ref, Tensor, Text, Value

_MISSING = r"KeyError: '(.+)'$|TypeError: .*missing \d+ required .*?: '(\w+)'"
_NO_ATTRIBUTE = r"AttributeError: '([\w.]+)' object has no attribute '(\w+)'"
_MOST_WORDS = 6
_MOST_FIELDS = 6
_FRAMES_READ = 2


def met(
    parameters: Sequence[Parameter], now: Arguments, outcome: CallOutcome, order: list[int]
) -> Iterator[Arguments]:
    error = str(outcome.error)
    for index in order:
        parameter, value = parameters[index], now[index]
        others = (
            *_stated(parameter, error),
            *_entries(parameter, value, outcome),
            *_with_missing_key(parameter, value, error),
            *_with_attribute(parameter, value, error),
            *_layers(parameter, value, error),
            *_with_other_fields(value, outcome),
            *_known_words(parameter, value, outcome),
        )
        yield from (put(now, index, it) for it in others)


def type_name(value: Value | None) -> str:
    """As Python's errors call what this makes."""
    match value:
        case Tensor():
            return "Tensor"
        case Built():
            return value.kind.path
        case Items():
            return "dict" if value.keys is not None else "list" if value.is_list else "tuple"
        case Text():
            return value.source.partition("(")[0]
        case Ref():
            return type(value.resolve()).__name__
    return type(value and value.value).__name__


def _stated(parameter: Parameter, error: str) -> Iterator[Value]:
    """As in "it needs persistent=True", or "only in eval mode"."""
    if parameter.role == "sets-mode" and re.search(r"\b(eval|training)", error):
        yield Constant(False)
    if found := re.search(rf"\b{parameter.name}\W{{0,2}}= ?(True|False)\b", error):
        yield from (Constant(found[1] == "True"), Constant(found[1] != "True"))


def _entries(parameter: Parameter, value: Value | None, outcome: CallOutcome) -> Iterator[Value]:
    """A scheduler takes only a timestep that its own table has."""
    entry = dict(outcome.entries).get(parameter.name)
    if entry is None or parameter.role != "calls":
        return
    dtype = None if isinstance(entry, float) else "int64"
    yield Tensor((), dtype, requires_grad=False, exactly=entry)
    for shape in (it.shape for it in [value] if isinstance(it, Tensor) and len(it.shape) == 1):
        yield Tensor(shape, dtype, requires_grad=False, exactly=[entry] * shape[0])


def _with_missing_key(parameter: Parameter, value: Value | None, error: str) -> Iterator[Value]:
    """In `**kwargs` it is guessed by its name. In a dict it may also be like the last one."""
    if parameter.kind is inspect.Parameter.VAR_KEYWORD:
        value = value or Items((), keys=())
    if not (found := re.match(_MISSING, error)) or not isinstance(value, Items):
        return
    key = found[1] or found[2]
    can_be_passed = key.isidentifier() or not parameter.is_variadic
    if value.keys is not None and key not in value.keys and can_be_passed:
        alike = () if parameter.is_variadic else value.items[-1:]
        for item in (*alike, *guesses.guesses_for(Parameter(key, role=parameter.role))[:2]):
            yield replace(value, items=(*value.items, item), keys=(*value.keys, key))


def _with_attribute(parameter: Parameter, value: Value | None, error: str) -> Iterator[Value]:
    """One more field for a namespace, or else an object of the package that has such a method."""
    found = re.match(_NO_ATTRIBUTE, error)
    if not found or found[1].rpartition(".")[2] != type_name(value) or parameter.is_variadic:
        return
    if isinstance(value, Built) and value.kind == configs.NAMESPACE:
        for field in (configs.field_for(found[2]), Constant(False), Constant(None)):
            yield value.with_keyword(found[2], field)
    elif (value or parameter.default is None) and _may_be_an_object(parameter, found[2]):
        yield from guesses.instances(collaborators.having(found[2], parameter), parameter)


def _may_be_an_object(parameter: Parameter, attribute: str) -> bool:
    """Not where a tensor or a number is meant, though some class may have that attribute too."""
    others = set(guesses.kinds_of(parameter)) - {"layer", "callable", "none"}
    return not (others or hasattr(torch.Tensor, attribute))


def _layers(parameter: Parameter, value: Value | None, error: str) -> Iterator[Value]:
    """Where torch wants a module, or Python something to call, and no annotation says which."""
    is_asked = re.search(r"TypeError: .*(Module|is not callable)", error)
    if is_asked and isinstance(value, Tensor | Constant) and not parameter.annotation:
        yield from guesses.NETWORKS
        yield from (Items((it, it), is_list=True) for it in guesses.NETWORKS[:1])


def _with_other_fields(value: Value | None, outcome: CallOutcome) -> Iterator[Value]:
    """Of a config or another object: those that the failing code reads, the unset ones first."""
    if not isinstance(value, Built) or value.kind == configs.NAMESPACE:
        return
    read = {name for code in outcome.raised_in[:_FRAMES_READ] for name in code.co_names}
    text = f"{outcome.error} {outcome.code}"
    by_position = len(value.items) - len(value.keywords)
    rows = []
    for field in configs.fields_of(value.kind.resolve())[by_position:]:
        is_named = re.search(rf"\b{field.name}\b", text)
        is_unset = not value.given(field.name) and configs.is_nothing(field.default)
        if is_named or field.name in read:
            rows.append((not is_named, not is_unset, field))
    for *_, field in sorted(rows, key=lambda it: it[:2])[:_MOST_FIELDS]:
        for other in configs.choices_for(field):
            yield value.with_keyword(field.name, other)


def _known_words(
    parameter: Parameter, value: Value | None, outcome: CallOutcome
) -> Iterator[Value]:
    """For a made-up word, or a function that may have to be named, those that the package knows."""
    is_vague = isinstance(value, Ref) and not parameter.annotation
    if is_vague or type(getattr(value, "value", None)) is str:
        words = dict.fromkeys([*docstrings.words_in(str(outcome.error)), *outcome.words])
        yield from map(Constant, list(words)[:_MOST_WORDS])
        if parameter.is_required:
            home = package.home_of(parameter.owner)
            yield from map(Constant, package.words_given_for(parameter.name, home))
