"""Arguments as data, and the source text that makes each one."""

from __future__ import annotations

import functools
import importlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

Shape = tuple[int, ...]
NameOf = Callable[["Ref"], str]
HELPERS = "<helpers>"  # in a `Ref`, the module of what the descriptors' own file defines
PLACED = ".to(make.device, make.dtype)"


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str | None = None  # None is the run's
    bounds: tuple[float, float] | None = None  # of its random values
    requires_grad: bool = True
    then: str = ""  # a method to call on it, such as ".softmax(-1)"
    exactly: object = None  # nested lists in place of random values, or one of the patterns below

    @property
    def is_inexact(self) -> bool:
        return self.dtype is None or "float" in self.dtype or "complex" in self.dtype

    def shaped(self, shape: Shape) -> Tensor:
        is_listed = shape != self.shape and self.exactly not in _PATTERNS
        return replace(self, shape=shape, exactly=None if is_listed else self.exactly)

    def within(self, low: float, high: float) -> Tensor:
        return replace(self, bounds=(low, high), exactly=None, then="")

    def typed(self, dtype: str | None) -> Tensor:
        """Whole numbers start as 0 and 1, which most indices and labels may be."""
        other = Tensor(self.shape, dtype, requires_grad=self.requires_grad)
        return other if other.is_inexact or dtype == "bool" else other.within(0, 2)


DEFINITE, COUNTING = _PATTERNS = ("positive definite", "0, 1, 2 and on")


@dataclass(frozen=True)
class Constant:
    value: object  # its repr makes it


@dataclass(frozen=True)
class Text:
    source: str  # it may use `torch`, `make` and the descriptors' own helpers


@dataclass(frozen=True)
class Ref:
    """An object that can be imported."""

    module: str
    path: str

    def resolve(self) -> Any:
        return functools.reduce(getattr, self.path.split("."), importlib.import_module(self.module))


@dataclass(frozen=True)
class Items:
    """A tuple or a list, or with `keys` a dict."""

    items: tuple[Value, ...]
    is_list: bool = False
    keys: tuple[str | int, ...] | None = None


@dataclass(frozen=True)
class Built:
    """An instance. Its last items are passed by the `keywords`."""

    kind: Ref
    items: tuple[Value, ...] = ()
    keywords: tuple[str, ...] = ()
    is_module: bool = True

    def given(self, keyword: str) -> Value | None:
        return dict(zip(self.keywords[::-1], self.items[::-1], strict=False)).get(keyword)

    def with_keyword(self, keyword: str, value: Value) -> Built:
        first = len(self.items) - len(self.keywords)
        named = dict(zip(self.keywords, self.items[first:], strict=True)) | {keyword: value}
        return replace(self, items=(*self.items[:first], *named.values()), keywords=tuple(named))


Value = Tensor | Constant | Text | Ref | Items | Built
Whole = TypeVar("Whole", bound=Value | None)
Part = TypeVar("Part", Tensor, Constant)


def of(literal: object) -> Value:
    if isinstance(literal, list | tuple):
        return Items(tuple(map(of, literal)), isinstance(literal, list))
    return literal if isinstance(literal, Value) else Constant(literal)


def parts_of(value: Value | None) -> Iterator[Value]:
    """It and all that it holds."""
    if value is not None:
        yield value
    for item in value.items if isinstance(value, Items | Built) else ():
        yield from parts_of(item)


def tensors_of(value: Value | None) -> list[Tensor]:
    return [part for part in parts_of(value) if isinstance(part, Tensor)]


def mapped(value: Whole, kind: type[Part], change: Callable[[Part], Value]) -> Whole | Value:
    """The value with each of its parts of this kind changed."""
    if isinstance(value, Items | Built):
        return replace(value, items=tuple(mapped(item, kind, change) for item in value.items))
    return change(value) if isinstance(value, kind) else value


def source(value: Value, name_of: NameOf, *, in_module: bool = False) -> str:
    """A module moves the modules that it holds, so only the outermost is moved."""
    match value:
        case Tensor():
            return _tensor(value)
        case Constant():
            return _literal(value.value)
        case Text():
            return value.source
        case Ref():
            return name_of(value)
        case Built():
            inner = in_module or value.is_module
            items = [source(item, name_of, in_module=inner) for item in value.items]
            built = f"{name_of(value.kind)}({', '.join(labelled(items, value.keywords))})"
            return built + PLACED if inner and not in_module else built
    items = [source(item, name_of, in_module=in_module) for item in value.items]
    if value.keys is not None:
        entries = (f"{_literal(key)}: {item}" for key, item in zip(value.keys, items, strict=True))
        return f"{{{', '.join(entries)}}}"
    listed = ", ".join(items)
    if value.is_list:
        return f"[{listed}]"
    return f"({listed},)" if len(items) == 1 else f"({listed})"


def labelled(items: list[str], keywords: tuple[str, ...]) -> list[str]:
    """The arguments of a call, of which the last are passed by these keywords."""
    first = len(items) - len(keywords)
    return [*items[:first], *map("{}={}".format, keywords, items[first:])]


def _literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    is_plain_text = isinstance(value, str) and value.isprintable()
    return json.dumps(value, ensure_ascii=False) if is_plain_text else repr(value)


def _tensor(tensor: Tensor) -> str:
    shape, options = tensor.shape, [f"dtype=torch.{tensor.dtype}"] if tensor.dtype else []
    if tensor.bounds and tensor.exactly is None:
        options += [f"low={tensor.bounds[0]}", f"high={tensor.bounds[1]}"]
    if tensor.is_inexact and not tensor.requires_grad:
        options.append("requires_grad=False")
    if tensor.exactly is None:
        return f"make({', '.join([*map(str, shape or [()]), *options])}){tensor.then}"
    if tensor.exactly == DEFINITE:
        values = f"torch.eye({', '.join(map(str, shape[-2:]))}) + 0.25"
        values = f"({values}).repeat{(*shape[:-2], 1, 1)}" if shape[2:] else values
    elif tensor.exactly == COUNTING:
        values = f"torch.arange({math.prod(shape)})"
        values = values if len(shape) == 1 else f"{values}.view({shape})"
    else:
        values = _literal(tensor.exactly)
    return f"make.tensor({', '.join([values, *options])}){tensor.then}"
