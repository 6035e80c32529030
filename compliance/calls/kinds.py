"""The table of what the walk can take apart and put together again."""

import contextlib
import copy
import enum
import functools
import operator
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from compliance import private

ATOMS = {int, float, bool, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size}
# Their objects belong to the process, not to a call, and lead to the rest of the heap.
_MACHINERY = (
    *("torch._", "torch.fx.", "torch.distributed.", "torch.library", "_pytest.", "hypothesis."),
    *("asyncio.", "concurrent.", "logging.", "multiprocessing.", "threading.", "unittest."),
)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # of CPython's type flags
_Items = Sequence[object]


def _empty(cls: type[object], extra: object, items: _Items) -> object:
    return (cls if cls in _KINDS else _native(cls)).__new__(cls)


@dataclass(frozen=True, eq=False, slots=True)
class Kind:
    """A value is its class, its items, its attributes, and an `extra` that holds no tensor.

    With `put`, a value is made empty and filled afterwards, so it may be part of a cycle.
    """

    items: Callable[[Any], _Items] = lambda value: ()
    label: Callable[[Any, int], str] = lambda value, index: f"[{index}]"
    extra: Callable[[Any], object] = lambda value: None
    make: Callable[[Any, Any, _Items], object] = _empty
    put: Callable[[Any, _Items], object] | None = lambda target, items: None
    is_data: bool = False  # each run gets its own, even if it holds no tensor


def _collection(base: Any, add: Callable[[Any, _Items], object], **more: Any) -> Kind:
    """Through the base class, as a subclass may refuse writes or make something of them."""
    more.setdefault("items", lambda value: [*base.__iter__(value)])
    return Kind(put=lambda it, items: (base.clear(it), add(it, items)), is_data=True, **more)


def _mapping(base: Any) -> Kind:
    def add(target: object, items: _Items) -> None:
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            base.__setitem__(target, key, value)

    keys, values = base.keys, base.values
    return _collection(base, add, items=lambda it: [*keys(it), *values(it)], label=_entry_label)


def _made_of(items: Callable[[Any], _Items], *labels: str) -> Kind:
    """Its class takes its items as arguments."""
    return Kind(items, lambda it, at: labels[at], make=lambda cls, _, items: cls(*items), put=None)


def _entry_label(mapping: Iterable[object], index: int) -> str:
    keys = list(mapping)
    if index < len(keys):
        return f".keys()[{index}]"
    return key_label(keys[index - len(keys)]) or f".values()[{index - len(keys)}]"


def key_label(key: object) -> str | None:
    """None for a key whose text may be long, or hold an address."""
    return f"[{key!r}]" if type(key) in ATOMS or isinstance(key, tuple | enum.Enum) else None


def _field_label(value: object, index: int) -> str:
    return f".{value._fields[index]}" if hasattr(value, "_fields") else f"[{index}]"


def _tuple(cls: type[tuple[object, ...]], extra: None, items: _Items) -> object:
    return cls(items) if hasattr(cls, "n_fields") else tuple.__new__(cls, items)


def _put_grad(tensor: torch.Tensor, items: Sequence[Any]) -> None:
    if items[0] is not None or _grad_of(tensor)[0] is not None:
        tensor.grad = items[0]


def _grad_of(tensor: torch.Tensor) -> _Items:
    return (tensor.grad if tensor.is_leaf or tensor.retains_grad else None,)


def _module(cls: type[torch.nn.Module], extra: None, items: _Items) -> object:
    module = object.__new__(cls)
    vars(module).update({name: table() for name, table in private.MODULE_TABLES.items()})
    return module


def _defaults(function: types.FunctionType) -> dict[str, object]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    last = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(reversed(list(last))) | (function.__kwdefaults__ or {})


def _function_items(function: types.FunctionType) -> _Items:
    return [*_defaults(function).values(), *(function.__closure__ or ())]


def _function(cls: type, like: types.FunctionType, items: Sequence[Any]) -> types.FunctionType:
    """`like`, with other defaults and cells."""
    keywords, code = like.__kwdefaults__ or {}, like.__code__
    cells = len(items) - len(code.co_freevars)
    defaults, closure = tuple(items[: cells - len(keywords)]), tuple(items[cells:])
    function = types.FunctionType(code, like.__globals__, like.__name__, defaults, closure)
    function.__kwdefaults__ = dict(zip(keywords, items[len(defaults) :], strict=False))
    vars(function).update(vars(like))
    return function


def _hollow(function: types.FunctionType) -> types.FunctionType:
    cells = [types.CellType() for _ in function.__code__.co_freevars]
    hollow = _function(type(function), function, [None] * len(_defaults(function)) + cells)
    vars(hollow).pop("__wrapped__", None)  # it leads to the caller's own module
    return hollow


def contents_of(holder: Any) -> _Items:
    """What a cell or a weak reference points to, if anything."""
    try:
        return (holder() if isinstance(holder, weakref.ref) else holder.cell_contents,)
    except ValueError:
        return ()


def _put_contents(cell: types.CellType, items: _Items) -> None:
    if items:
        cell.cell_contents = items[0]


def _elements(array: NDArray[np.object_]) -> _Items:
    return [*array.flat] if array.dtype == object else ()


def _put_elements(array: NDArray[np.object_], items: _Items) -> None:
    for index, item in enumerate(items):
        array[np.unravel_index(index, array.shape)] = item


def _copied(duplicate: Callable[[Any], object], **more: Any) -> Kind:
    return Kind(extra=duplicate, make=lambda cls, kept, _: duplicate(kept), is_data=True, **more)


def _default_label(function: types.FunctionType, index: int) -> str:
    return "".join(f".{name}" for name in [*_defaults(function)][index:][:1])


def _deque(cls: type[deque[object]], most: int | None, items: _Items) -> object:
    deque.__init__(queue := deque.__new__(cls), (), most)
    return queue


OBJECT = Kind()
MODULE = Kind(make=_module)
TENSOR = Kind(_grad_of, lambda tensor, index: ".grad", put=_put_grad)
FUNCTION = Kind(_function_items, _default_label, _hollow, _function, put=None)
METHOD = _made_of(operator.attrgetter("__func__", "__self__"), "", "")
_KINDS: dict[type, Kind] = {
    **dict.fromkeys([object, types.SimpleNamespace], OBJECT),
    **dict.fromkeys([dict, defaultdict], _mapping(dict)),
    OrderedDict: _mapping(OrderedDict),
    list: _collection(list, list.extend),
    set: _collection(set, set.update),
    deque: _collection(deque, deque.extend, extra=lambda queue: queue.maxlen, make=_deque),
    tuple: Kind(lambda value: [*tuple.__iter__(value)], _field_label, make=_tuple, put=None),
    frozenset: Kind(list, make=lambda cls, extra, items: frozenset.__new__(cls, items), put=None),
    slice: _made_of(operator.attrgetter("start", "stop", "step"), ".start", ".stop", ".step"),
    types.MappingProxyType: _made_of(lambda proxy: [dict(proxy)], ""),
    weakref.ref: _made_of(contents_of, ""),
    types.CellType: Kind(contents_of, lambda cell, index: "", put=_put_contents),
    types.FunctionType: FUNCTION,
    types.MethodType: METHOD,
    types.BuiltinMethodType: Kind(  # such as `tensor.add_`
        lambda method: [method.__self__] if isinstance(method.__self__, torch.Tensor) else [],
        lambda method, index: ".self",
        lambda method: method.__name__,
        lambda cls, name, items: getattr(items[0], name),
        put=None,
    ),
    functools.partial: Kind(
        operator.attrgetter("func", "args", "keywords"),
        lambda partial, index: ("", ".args", ".keywords")[index],
        make=lambda cls, extra, items: functools.partial.__new__(cls, len),
        put=lambda partial, items: partial.__setstate__((*items, vars(partial))),
        is_data=True,
    ),
    np.ndarray: _copied(copy.copy, items=_elements, put=_put_elements),
    torch.Generator: _copied(torch.Generator.clone_state),
    **dict.fromkeys([np.random.Generator, np.random.RandomState, Random], _copied(copy.deepcopy)),
}


def is_machinery(cls: type) -> bool:
    is_definition = issubclass(cls, type | types.ModuleType | enum.Enum)
    return is_definition or f"{cls.__module__}.".startswith(_MACHINERY)


def _kind_of(cls: type) -> Kind | None:
    """None for a class whose objects cannot be taken apart, so that all runs share them."""
    if issubclass(cls, torch.Tensor):
        return TENSOR
    if issubclass(cls, torch.nn.Module):
        is_native = issubclass(cls, torch.jit.ScriptModule) or cls.__module__.startswith("torch._")
        return None if is_native else MODULE
    is_sealed = is_machinery(cls) or issubclass(cls, weakref.ref)
    return _KINDS.get(cls) or (None if is_sealed else _KINDS.get(_native(cls)))


kind_of: Callable[[type], Kind | None] = functools.lru_cache(maxsize=1024)(_kind_of)


def _native(cls: type) -> type[object]:
    """The first of its bases that is in the table, or that keeps state of its own in C."""
    for base in cls.__mro__:
        is_python = base.__flags__ & _HEAP_TYPE and not base.__flags__ & _IMMUTABLE_TYPE
        is_native = not is_python or isinstance(vars(base).get("__new__"), types.BuiltinMethodType)
        has_state = base.__basicsize__ > object.__basicsize__ and not issubclass(base, tuple)
        if base in _KINDS or (is_native and has_state):
            return base
    return object


def attributes(value: object) -> dict[str, object]:
    """What an object keeps in its `__dict__` and its slots. Do not change the result."""
    cls: type = type(value)
    has_dict, slots = _places_of(cls)
    found = value.__dict__ if has_dict else {}
    for name, slot in slots.items():
        with contextlib.suppress(AttributeError):
            found = found | {name: slot.__get__(value)}
    return found


def fill(target: object, cls: type, parts: _Items, names: Sequence[str]) -> None:
    """Gives `target` the items and attributes of a `cls`. `names` are those of the last parts."""
    kind, count = kind_of(cls), len(parts) - len(names)
    assert kind is not None
    if kind is TENSOR and not isinstance(target, torch.Tensor):
        return  # an array, for a reference
    if kind.put:
        kind.put(target, parts[:count])
    if names:
        slots = _places_of(cls)[1] if isinstance(target, cls) else {}
        for name, part in zip(names, parts[count:], strict=True):
            if name in slots:
                slots[name].__set__(target, part)
            else:
                target.__dict__[name] = part


@functools.lru_cache(1024)
def _places_of(cls: type) -> tuple[bool, dict[str, types.MemberDescriptorType]]:
    """Whether it has a `__dict__`, and its slots."""
    if issubclass(cls, torch.Tensor) and private.handles_dispatch(cls):
        return False, {}  # they are its memory, which its own `clone` copies
    bases = [b for b in cls.__mro__ if "__slots__" in vars(b) or b is defaultdict]
    members = (member for base in bases for member in vars(base).items())
    slots = {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}
    return bool(cls.__dictoffset__), slots
