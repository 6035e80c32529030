"""Likely arguments for a signature, as source text. Tensors are written `make({shape})`."""

import inspect
import re
from dataclasses import dataclass
from typing import Any

from compliance.calls.signatures import body_of, takes_ctx
from compliance.private import schemas_of

SIZE = 4  # of every dimension but the first, so that most shapes fit together
_TENSOR = "make({shape}{range})"
_FIXED = "make({shape}, low=0, high=1, requires_grad=False)"
_ROW = f"make({SIZE}{{range}})"
_CLASSES = f"make({SIZE}, dtype=torch.int64, low=0, high={SIZE})"
_INDICES = f"make({{shape}}, dtype=torch.int64, low=0, high={SIZE})"
_MASK = "make({shape}, dtype=torch.bool)"
_TENSORS = (_TENSOR, _ROW, f"make({SIZE}, {SIZE})", _CLASSES, _INDICES, _MASK)
_PAIR = f"[{_TENSOR}, {_TENSOR}]"
_SIZES = (str(SIZE), "1", "2", "0")

# The first pattern that matches decides. Each row lists its likeliest argument first.
_BY_ANNOTATION = {
    r"(list|sequence|iterable)\[.*tensor": (_PAIR,),
    r"tuple\[.*tensor": (f"({_TENSOR}, {_TENSOR})",),
    r"tensor": _TENSORS,
    r"callable|module": ("torch.nn.Tanh()",),
    r"(list|sequence|tuple)\[.*int|\bsize\b": (f"({SIZE},)", "(1,)", "(2, 2)", f"({SIZE}, {SIZE})"),
    r"(list|sequence|tuple)\[.*float": ("(0.5, 0.5)",),
    r"\bbool\b": ("True", "False"),
    r"\b(float|number|scalar)\b": ("0.5", "2.0"),
    r"\b(sym)?int\b": _SIZES,
    r"\bstr\b": ('"mean"', '"sum"', '"none"'),
    r"dtype": ("make.dtype",),
    r"device": ("make.device",),
}
_BY_NAME = {
    r"dims?|axis|axes": ("-1", "0"),
    r"(.*_)?(mask|cond|condition)": (_MASK,),
    r"(.*_)?(index|indices|idx|ids)|tokens": (_CLASSES, _INDICES),
    r"(.*_)?(targets?|labels?)": (_FIXED, _CLASSES),
    r"eps|epsilon": ("1e-5",),
    r"alpha|beta|gamma|scale|factor|p|rate|dropout|margin|temperature|tau|threshold": ("0.5",),
    r"[kn]|(n|num)_.*|(.*_)?(size|features|channels|dim|heads|width)|d_model": _SIZES,
    r"shape|.*_shape": (f"({SIZE},)",),
    r"keepdim|training|inplace|(is|use|with)_.*": ("False",),
    r"reduction": ('"mean"',),
    r"dtype": ("make.dtype",),
    r"device": ("make.device",),
    r"fn|func|activation": ("torch.nn.Tanh()",),
    r"tensors|xs": (_PAIR,),
}


@dataclass(frozen=True, eq=False)
class Slot:
    """A parameter, and what might go into it."""

    name: str
    guesses: tuple[str, ...]
    keyword_only: bool = False
    positional_only: bool = False
    default: str | None = None  # as source; None if the parameter is required


def slots_of(function: Any) -> list[Slot]:
    """The parameters of an op, or of a module class's constructor."""
    if schemas := schemas_of(function):
        schema = min(schemas, key=lambda s: (s.overload_name not in ("", "Tensor"), s.is_mutable))
        return [
            Slot(
                argument.name,
                _guesses(argument.name, str(argument.type), _TENSORS),
                keyword_only=argument.kwarg_only,
                default=repr(argument.default_value) if argument.has_default_value() else None,
            )
            for argument in schema.arguments
        ]
    body = body_of(function)
    owner = getattr(function, "__self__", None) if body is not function else None
    try:
        parameters = list(inspect.signature(body).parameters.values())
    except (TypeError, ValueError):  # written in C
        return [Slot("input", _TENSORS)]
    if owner is not None and takes_ctx(owner):
        parameters = parameters[1:]  # ctx
    fallback = (*_SIZES, "0.5") if isinstance(function, type) else (*_TENSORS, "0.5", "1")
    return _slots(parameters, fallback, by_position=owner is not None)


def forward_slots(module_class: Any) -> list[Slot]:
    parameters = list(inspect.signature(module_class.forward).parameters.values())[1:]
    return _slots(parameters, (*_TENSORS, "0.5", "1"), by_position=False)


def _slots(
    parameters: list[inspect.Parameter], fallback: tuple[str, ...], *, by_position: bool
) -> list[Slot]:
    slots: list[Slot] = []
    for p in parameters:
        annotation = "" if p.annotation is p.empty else str(p.annotation)
        guesses = _guesses(p.name, annotation, fallback)
        if p.kind is p.VAR_POSITIONAL:
            wanted = not slots and fallback[0] == _TENSOR
            slots += [Slot(f"{p.name}_{i}", guesses) for i in range(2) if wanted]
        elif p.kind is not p.VAR_KEYWORD:
            is_positional = by_position or p.kind is p.POSITIONAL_ONLY
            default = None if p.default is p.empty else repr(p.default)
            slots.append(Slot(p.name, guesses, p.kind is p.KEYWORD_ONLY, is_positional, default))
    return slots


def _guesses(name: str, annotation: str, fallback: tuple[str, ...]) -> tuple[str, ...]:
    if literal := re.search(r"""Literal\[('[^'{}]*'|"[^"{}]*"|-?\d+)""", annotation):
        return (literal[1],)
    named = next((g for key, g in _BY_NAME.items() if re.fullmatch(key, name.lower())), ())
    typed = next((g for key, g in _BY_ANNOTATION.items() if re.search(key, annotation.lower())), ())
    if typed:  # a name refines the annotation, but must not contradict it
        named = tuple(guess for guess in named if _kind(guess) == _kind(typed[0]))
    return tuple(dict.fromkeys([*named, *(typed or fallback)]))


def _kind(guess: str) -> str:
    if re.fullmatch(r"[-\d.e]+", guess):
        return "int" if guess.lstrip("-").isdigit() else "float"
    return "bool" if guess in ("True", "False") else guess[:5] if guess[0] == "m" else guess[0]
