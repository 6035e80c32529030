"""Other values for a call's options, and for the switches of its modules."""

import contextlib
import enum
import inspect
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from types import UnionType
from unittest import mock

import torch

from compliance.calls import signatures
from compliance.engine.sample import Sample

_SWITCHES = ("inplace", "training")  # of modules
_MOST_CHOICES = 6
_FIRST_VALUES: dict[object, list[object]] = {bool: [False, True], int: [1, 2], float: [0.5]}


@dataclass(frozen=True)
class Option:
    name: str
    value: object
    place: int | str | None  # among the arguments. None for an attribute of the modules

    def __str__(self) -> str:
        return f"{'self.' if self.place is None else ''}{self.name}={self.value!r}"

    @contextlib.contextmanager
    def applied(
        self, callee: object, args: list[object], kwargs: dict[str, object]
    ) -> Iterator[None]:
        """It changes `args` and `kwargs` for good, and the modules only inside the block."""
        with contextlib.ExitStack() as stack:
            if isinstance(self.place, int):
                args[self.place] = self.value
            elif self.place:
                kwargs[self.place] = self.value
            else:
                for module in _modules_with(self.name, [callee, *args, *kwargs.values()]):
                    stack.enter_context(mock.patch.object(module, self.name, self.value))
            yield


def options_of(sample: Sample) -> Iterator[Option]:
    """Each differs from the sample in one option."""
    callee, args, kwargs = sample.snapshot.restore()
    for name in _SWITCHES:
        modules = _modules_with(name, [callee, *args, *kwargs.values()])
        yield from (Option(name, it, None) for it in sorted({not vars(m)[name] for m in modules}))
    defaults, hints = _declared(callee)
    names = signatures.positional_names(callee, len(args))
    for name, value in (defaults | dict(zip(names, args, strict=True)) | kwargs).items():
        others = [it for it in _choices(value, hints.get(name)) if it != value]
        for other in [*dict.fromkeys(others)][:_MOST_CHOICES]:
            yield Option(name, other, names.index(name) if name in names else name)


def _modules_with(switch: str, values: list[object]) -> list[torch.nn.Module]:
    modules = (it for top in values if isinstance(top, torch.nn.Module) for it in top.modules())
    return [it for it in modules if isinstance(vars(it).get(switch), bool)]


def _declared(callee: object) -> tuple[dict[str, object], dict[str, object]]:
    """The defaults and the annotations of its parameters, as far as they can be read."""
    defaults: dict[str, object] = {}
    hints: dict[str, object] = {}
    with contextlib.suppress(TypeError, ValueError):
        body = signatures.body_of(callee)
        names = getattr(inspect.unwrap(body), "__globals__", {})
        for name, it in signatures.signature_of(body).parameters.items():
            if it.default is not it.empty:
                defaults[name] = it.default
            # One at a time, as another may name what only a type checker imports.
            with contextlib.suppress(Exception):
                is_text = isinstance(it.annotation, str)
                hints[name] = eval(it.annotation, names) if is_text else it.annotation
    return defaults, hints


def _choices(value: object, hint: object) -> list[object]:
    if isinstance(value, enum.Enum):
        return list(type(value))
    if type(value) is bool:
        return [not value]
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    kinds = typing.get_args(hint) if is_union else (hint,)
    stated: list[object] = []
    for kind in kinds if value is None or type(value) in (str, int, float) else ():
        if typing.get_origin(kind) is typing.Literal:
            stated += typing.get_args(kind)
        elif isinstance(kind, enum.EnumMeta):
            stated += list[object](kind)
        elif value is None and isinstance(kind, type):
            stated += _FIRST_VALUES.get(kind, [])
    if stated:
        return stated
    if type(value) is int:
        return [value + 1, value - 1, 0, *([0.5] if float in kinds else [])]
    if type(value) is float:
        return [value * 2 or 0.5, -value or -0.5, 0.0]
    return []
