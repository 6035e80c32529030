"""The changes to a call's arguments that may turn a condition the other way."""

import enum
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from compliance.scan import changes, configs, guesses, polish, values, variations
from compliance.scan.callee import Arguments, Signature
from compliance.scan.conditions import Condition
from compliance.scan.parameters import REQUIRED, Parameter, constructors_of
from compliance.scan.values import Built, Constant, Items, Tensor, Text, Value

_MOST_RANK = 6
_MOST_GUESSES = 3
_LARGEST_COUNT, _MOST_ELEMENTS = 4096, 1 << 16  # a threshold past these is left alone
_ABOUT_RANK = r"\.dim\(\)|ndim|len\([\w.]*(shape|size\(\))\)"
_ABOUT_SIZE = r"\.shape|\.size\(|len\(|numel"
_ABOUT_TYPE = r"isinstance|is_tensor|type\("
_OTHER_DTYPES = {"is_floating_point": "int64", "is_complex": "complex64"}


@dataclass(frozen=True)
class Wish:
    label: str  # as a finding says it, such as "`smoothing=0.1`"
    apply: Callable[[Arguments], Arguments]
    index: int  # of the argument that it changes


@dataclass(frozen=True)
class _Slot:
    """An argument, or a field or a key inside one."""

    parameter: Parameter
    now: Value | None
    index: int
    put: Callable[[Value | None, Value], Value]  # the whole argument, with a new value here
    label: str

    def wish(self, value: Value) -> Wish:
        def apply(now: Arguments) -> Arguments:
            return changes.put(now, self.index, self.put(now[self.index], value))

        if self.parameter.role == "sets-mode":
            return Wish("`eval()`", apply, self.index)
        if values.tensors_of(value):
            return Wish(f"a tensor for `{self.label}`", apply, self.index)
        return Wish(f"`{self.label}={values.source(value, lambda it: it.path)}`", apply, self.index)


def wishes_for(condition: Condition, signature: Signature, now: Arguments) -> list[list[Wish]]:
    """A list for each argument that it depends on, the likeliest first."""
    found = []
    for slot in _slots(condition, signature, now):
        wishes = [slot.wish(it) for it in _values_for(slot, condition, now)]
        if values.tensors_of(slot.now) and not isinstance(slot.now, Built):
            wishes += _for_tensors(slot, condition, now)
        found.append(wishes)
    return [wishes for wishes in found if wishes]


def _slots(condition: Condition, signature: Signature, now: Arguments) -> Iterator[_Slot]:
    names, pairs = condition.names, list(enumerate(zip(signature.parameters, now, strict=True)))
    for name in names:
        for index, (parameter, value) in pairs:
            is_whole = parameter.is_variadic or (value and configs.takes_config(parameter))
            if parameter.name.lstrip("_") == name and not is_whole:
                yield _Slot(parameter, value, index, lambda _, new: new, parameter.name)
    for index, (parameter, value) in pairs:
        if isinstance(value, Built):
            for field in _fields(value.kind.resolve(), parameter, condition):
                put = functools.partial(_with_field, field.name)
                label = f"{parameter.name}.{field.name}"
                yield _Slot(field, value.given(field.name), index, put, label)
        elif parameter.kind is inspect.Parameter.VAR_KEYWORD or getattr(value, "keys", None):
            kind = signature.value if parameter.builds else object
            own = {it.name for it in signature.parameters}
            for field in _fields(kind, parameter, condition):
                if field.name not in own:
                    put = functools.partial(_with_key, field.name)
                    yield _Slot(field, None, index, put, field.name)


def _fields(kind: type, holder: Parameter, condition: Condition) -> Iterator[Parameter]:
    """Those of a class's constructors that it names, and the keys that it looks up."""
    known = {it.name: it for row in reversed([*constructors_of(kind)]) for it in row}
    yield from (known[it] for it in condition.names if it in known and not known[it].is_variadic)
    keys = condition.keys_of(holder.name)
    if kind.__name__ == "SimpleNamespace":
        read = (it for it in condition.names if condition.mentions(rf"{holder.name}\.{it}\b"))
        keys = dict.fromkeys(read) | keys
    for key, default in keys.items():
        if key not in known and key.isidentifier():
            yield Parameter(key, default=default, role=holder.role)


def _with_field(name: str, whole: Value | None, value: Value) -> Value:
    return whole.with_keyword(name, value) if isinstance(whole, Built) else value


def _with_key(key: str, whole: Value | None, value: Value) -> Value:
    held = (
        dict(zip(whole.keys or (), whole.items, strict=False)) if isinstance(whole, Items) else {}
    )
    held[key] = value
    return Items(tuple(held.values()), keys=tuple(held))


def _values_for(slot: _Slot, condition: Condition, now: Arguments) -> list[Value]:
    parameter = slot.parameter
    held = getattr(slot.now, "value", slot.now) if slot.now else parameter.default
    if isinstance(held, bool):
        return [Constant(not held)]
    guessed = configs.guesses_for(parameter)
    kinds = guesses.kinds_of(parameter) if parameter.annotation else []
    is_open = held is None or held is REQUIRED
    found: list[Value] = []
    if condition.mentions(_ABOUT_TYPE):
        found += _of_other_types(slot, condition, now)
    if values.tensors_of(slot.now):
        is_optional = "none" in kinds and condition.mentions(r"\bNone\b")
        return [*found, *[Constant(None)] * is_optional]
    if type(held) in (int, float) or (is_open and (not kinds or {"int", "float"} & {*kinds})):
        first = next((it.value for it in guessed if isinstance(it, Constant)), None)
        is_float = isinstance(held, float) or "float" in kinds or (is_open and type(first) is float)
        found += guessed[:1] if is_open else []
        found += map(Constant, sorted(_numbers(held, condition, is_float), key=lambda it: it <= 0))
    choices = (it for it in condition.constants if it not in ("", parameter.name))
    found += filter(None, (_choice(it, held) for it in choices))
    found += [it for it in guessed if not isinstance(getattr(it, "value", 0), str)][:_MOST_GUESSES]
    if "none" in kinds or (not kinds and condition.mentions(r"\bNone\b")):
        found.append(Constant(None))
    if not condition.mentions(_ABOUT_TYPE):
        # A number cannot give a false alarm, so a tensor is the last resort, unless it is named so.
        numbers = [it for it in found if not values.tensors_of(it)]
        is_named_so = guesses.is_named_as_a_tensor(parameter.name) or kinds[:1] == ["tensor"]
        may_be_one = is_open and (is_named_so or not parameter.builds)
        tensors = _tensors_beside(now, guessed) if may_be_one else []
        found = [*tensors, *numbers] if is_named_so else [*numbers, *tensors]
    if polish.is_a_count(parameter.name):  # nobody builds a model of no layers
        found = [it for it in found if it not in (Constant(0), Constant(-1))]
    distinct = {repr(it): it for it in found if repr(it) != repr(slot.now or Constant(held))}
    return list(distinct.values())


def _numbers(held: object, condition: Condition, is_float: bool) -> Iterator[float]:
    """Just past each threshold, on both sides, and the threshold itself."""
    for limit in condition.thresholds:
        if is_float:
            nearby = (0.1, 0.0, -0.1) if limit == 0 else (limit * 1.5, limit * 0.5, float(limit))
            yield from (round(it, 12) for it in nearby)
        elif abs(limit) <= _LARGEST_COUNT:
            yield from (int(limit) + 1, int(limit), int(limit) - 1)
    if isinstance(held, int):
        yield from (held + 1, held * 2)


def _choice(constant: object, held: object) -> Value | None:
    """A word, a member or a dtype that the condition names, if that kind is held now."""
    is_open = held is None or held is REQUIRED
    if isinstance(constant, torch.dtype) and (is_open or isinstance(held, torch.dtype | Text)):
        return Text(str(constant))
    fits = is_open or isinstance(held, str | enum.Enum | values.Ref)
    return guesses.constant_of(constant) if fits and isinstance(constant, str | enum.Enum) else None


def _of_other_types(slot: _Slot, condition: Condition, now: Arguments) -> Iterator[Value]:
    """Only those that the code itself asks about."""
    own = slot.now or guesses.constant_of(slot.parameter.default) or Constant(2)
    if not isinstance(own, Tensor) and condition.mentions("Tensor|is_tensor"):
        yield from _tensors_beside(now, [Tensor((), bounds=(0.5, 1.5))])
    if isinstance(own, Items) and own.items:
        yield own.items[0]
    elif condition.mentions(r"(?i)\b(tuple|list|sequence|iterable)\b"):
        yield from (Items((own,) * count, condition.mentions(r"\blist\b")) for count in (2, 3))
    for word, number in (("float|Number|Real|Tensor|is_tensor", 0.5), ("int|Tensor|is_tensor", 2)):
        if condition.mentions(rf"\b({word})\b"):
            yield Constant(number)


def _tensors_beside(now: Arguments, guessed: list[Value]) -> list[Value]:
    """The first guess that is a tensor, in the shapes that would fit the call's first."""
    guess = next((it for it in guessed if isinstance(it, Tensor)), None)
    if guess is None:
        return []
    shapes = [it.shape for it in changes.tensors_among(now)[:1]]
    parts = [part for shape in shapes for part in variations.parts_of(shape)[:3]]
    return [guess.shaped(it) for it in (*[()] * (not guess.shape), *shapes, *parts)]


def _for_tensors(slot: _Slot, condition: Condition, now: Arguments) -> Iterator[Wish]:
    """Each change to every tensor, as they mostly must fit together, and then to this one."""
    tensor = values.tensors_of(slot.now)[0]
    for what, change in _tensor_changes(tensor, condition):
        label = f"`{slot.label}` {what}"
        if isinstance(change, tuple):
            yield Wish(label, functools.partial(_resized, *change), slot.index)
            continue
        assert slot.now is not None
        if len(changes.tensors_among(now)) > 1:
            alike = functools.partial(_changed_if_alike, tensor, change)
            yield Wish(label, functools.partial(changes.changed, change=alike), slot.index)
        yield Wish(label, slot.wish(values.mapped(slot.now, Tensor, change)).apply, slot.index)


def _changed_if_alike(model: Tensor, change: changes.Change, tensor: Tensor) -> Tensor:
    is_alike = (tensor.dtype, len(tensor.shape)) == (model.dtype, len(model.shape))
    return change(tensor) if is_alike else tensor


def _resized(old: int, new: int, now: Arguments) -> Arguments:
    return changes.resized(now, old, new)


def _tensor_changes(
    tensor: Tensor, condition: Condition
) -> Iterator[tuple[str, changes.Change | tuple[int, int]]]:
    """Each in words, with a function, or with a size and the one to take its place everywhere."""
    numbers = [it for it in condition.constants if type(it) is int]
    limits = [int(it) for it in condition.thresholds]
    near = [it + step for it in limits if it <= _LARGEST_COUNT for step in (0, 1, -1)]
    counts = [it for it in limits if it <= _MOST_ELEMENTS and condition.mentions("numel")]
    rank = len(tensor.shape)
    if condition.mentions(_ABOUT_RANK):
        for other in dict.fromkeys([*near, rank + 1, rank - 1]):
            if 0 <= other <= _MOST_RANK and other != rank:
                yield f"of rank {other}", functools.partial(changes.ranked, other)
                yield f"of rank {other}", functools.partial(changes.ranked_at_the_end, other)
    elif condition.mentions(_ABOUT_SIZE):
        named = [it % rank for it in numbers if isinstance(it, int) and -rank <= it < rank]
        dims = list(dict.fromkeys([*named, *range(rank)]))
        rest = math.prod(tensor.shape) or 1
        for choice, dim in itertools.product(range(len(near) + rank + 3), dims):
            old = tensor.shape[dim]
            enough = max(counts, default=0) * old // rest + 1 if counts else old
            sizes = [*sorted(near, reverse=True), old + 1, enough, *tensor.shape, old * 2]
            if (new := sizes[choice]) > 0 and new != old:
                words = f"of size {new} in dimension {dim}"
                yield words, functools.partial(changes.with_size, dim, new)
                yield words, (old, new)
    dtypes = [str(it)[len("torch.") :] for it in condition.constants if isinstance(it, torch.dtype)]
    dtypes += [dtype for asks, dtype in _OTHER_DTYPES.items() if condition.mentions(asks)]
    for dtype in dict.fromkeys([*dtypes, "float64", "float32"] if dtypes else []):
        typed = functools.partial(Tensor.typed, dtype=None if dtype == "float32" else dtype)
        yield f"of dtype {dtype}", typed
    if condition.mentions("is_contiguous|stride"):
        yield "not contiguous", changes.followed_by(".mT.contiguous().mT")
    if condition.mentions(r"\.(any|all|max|min|item|sum|mean)\("):
        yield from (("in another range", change) for change in changes.RANGES)
