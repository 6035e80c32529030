"""What a scan knows of its ops, and the same as JSON data. It imports no torch."""

import ast
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from compliance.model import SkipKind
from compliance.scan import values
from compliance.scan.values import Built, Constant, Items, Ref, Tensor, Text, Value


@dataclass(frozen=True)
class Callee:
    name: str  # the op's
    ref: Ref
    target: str  # names just it on a command line
    method: str = ""  # to call on an instance of the class that `ref` names
    helper: str = ""  # if its package's `__all__` leaves it out, its name in `Found.ran`
    aliases: tuple[str, ...] = ()  # the other names that it is offered under


@dataclass(frozen=True)
class Call:
    """The arguments of a SampleInput. A class's call starts with an instance."""

    items: tuple[Value, ...]
    keywords: tuple[str, ...]  # of the last items
    is_eval: bool = False
    is_lazy: bool = False
    lacks_weights: bool = False  # its constructor leaves them uninitialised

    def parts(self, name_of: values.NameOf) -> list[str]:
        parts = values.labelled([values.source(it, name_of) for it in self.items], self.keywords)
        if self.lacks_weights:
            parts[0] = f"randomised({parts[0]})"
        return [parts[0] + ".eval()", *parts[1:]] if self.is_eval else parts


@dataclass(frozen=True)
class Found:
    """What the search found for one callee."""

    callee: Callee
    calls: tuple[Call, ...] = ()
    mutates: tuple[int | str, ...] = ()
    remarks: tuple[str, ...] = ()  # what the calls leave out, in words
    left_out: tuple[str, ...] = ()  # the calls that raised, crashed or hung, as "normalize=True"
    problem: str | None = None  # why none works. `calls` then holds the best guess, if any
    skip_kind: SkipKind = "not-called"  # of that problem
    needs: tuple[str, ...] = ()  # for each call, what its findings must say, or nothing
    ran: tuple[str, ...] = ()  # the dotted names of the package's functions that they ran
    is_repeatable: bool = True  # no time limit and no crash had a part in it


@dataclass
class Listing:
    callees: dict[str, Callee] = field(default_factory=dict)  # by name
    unimported: dict[str, str] = field(default_factory=dict)  # by module, why
    registering: list[str] = field(default_factory=list)  # modules that a namespace may need
    scope: list[str] = field(default_factory=list)  # the modules and namespaces listed in full


_KINDS = (Callee, Call, Found, Listing, Built, Constant, Items, Ref, Tensor, Text)
_RECORDS: dict[str, Callable[..., object]] = {it.__name__: it for it in _KINDS}
_PARSERS: dict[str, Callable[[str], object]]
_PARSERS = {"float": float, "complex": complex, "bytes": ast.literal_eval}


def as_data(value: object) -> object:
    """Whatever JSON has no type for is a list that starts with the name of its type."""
    name = type(value).__name__
    if dataclasses.is_dataclass(value):
        return [name, *(as_data(getattr(value, it.name)) for it in dataclasses.fields(value))]
    if isinstance(value, tuple | list):
        return [name, *map(as_data, value)]
    if isinstance(value, dict):
        return {key: as_data(it) for key, it in value.items()}
    return [name, repr(value)] if name in _PARSERS else value


def from_data(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: from_data(it) for key, it in data.items()}
    if not isinstance(data, list):
        return data
    name, *parts = data
    if name in _PARSERS:
        return _PARSERS[name](parts[0])
    items = list(map(from_data, parts))
    if name in _RECORDS:
        return _RECORDS[name](*items)
    return tuple(items) if name == "tuple" else items
