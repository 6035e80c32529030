"""What an op's code does with a parameter, which tells what to pass where no annotation does."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from compliance.scan import docstrings
from compliance.scan.parameters import Parameter
from compliance.scan.sources import code_of, source_of

# What a value has that is guessed in other ways.
_ORDINARY = frozenset(
    name for kind in (torch.Tensor, np.ndarray, list, dict, str, float) for name in dir(kind)
)
_ANY_MODULES = frozenset(dir(torch.nn.Module)) - {"forward"}
_TENSORS_OWN = frozenset(("detach", "clone", "shape", "size", "dim", "numel", "unsqueeze", "view"))
_TEXTS_OWN = frozenset(("startswith", "endswith", "lower", "upper", "strip"))
_DICTS_OWN = frozenset(("keys", "items", "get", "setdefault"))
_VAGUE = r"Module|Callable|[dD]ict|\bstr\b"  # annotations that leave much open
_AS_A_FLAG = r"\bif (?:not )?{}(?::| else )"
_COLLECTED = r"(?:[\w.]*(?:ModuleList|Sequential|list|tuple)\(\*?)?"


@dataclass(frozen=True)
class Use:
    """What the code does with a parameter, or with each of its items if it `is_many`."""

    attributes: frozenset[str] = frozenset()  # that no tensor, list or module has
    methods: frozenset[str] = frozenset()  # those of them that are called
    is_called: bool = False
    is_given_several: bool = False  # arguments, or keywords, when it is called
    is_many: bool = False
    is_tensor: bool = False
    is_flag: bool = False  # it is a whole condition somewhere
    words: tuple[str, ...] = ()  # that it is compared with, or that a table has for it
    is_text: bool = False
    is_dict: bool = False
    keys: tuple[str, ...] = ()  # that it is indexed with
    unpacked: int = 0  # into this many names, as in `h, c = state`


def use_of(parameter: Parameter) -> Use:
    """In its function, and in its class's methods once a constructor has put it on `self`."""
    if parameter.annotation and not re.search(_VAGUE, parameter.annotation):
        return Use()
    body, methods = code_of(parameter.function), ""
    if parameter.builds and isinstance(parameter.owner, type):
        bases = [vars(it) for it in parameter.owner.__mro__ if it is not torch.nn.Module]
        methods = "\n".join(code_of(it) for base in bases for it in base.values())
        if re.search(rf"__init__\(.*\b{parameter.name}\b", body):  # a base gets it too
            body = "\n".join(code_of(base.get("__init__")) for base in bases)
    stored = rf"(?m)(self\.\w+)(?:: .+)? = {_COLLECTED}{parameter.name}\)?$"
    uses = [(parameter.name, body), *((re.escape(it), methods) for it in re.findall(stored, body))]
    items = [(item, text) for name, text in uses for item in _items_of(name, text)]
    ends = [
        end
        for name, text in items or uses
        for end in re.findall(rf"(?<![\w.]){name}(\.\w+\(?|\()", text)
    ]
    names = {it.strip(".(") for it in ends} - {""}
    attributes = frozenset(names - _ORDINARY - _ANY_MODULES)
    holds_modules = bool(re.search(rf"(ModuleList\(|Sequential\(\*){parameter.name}\)", body))
    is_held = re.search(rf"(Parameter\(|register_buffer\(\S+, ){parameter.name}[,)]", body)
    targets = re.search(rf"(?m)^ *\(?((?:\w+, )+\w+)\)? = {parameter.name}$", body)
    keys = [it for name, text in uses for it in re.findall(rf"(?<![\w.]){name}\['(\w+)'\]", text)]
    return Use(
        attributes,
        methods=frozenset(it for it in attributes if f".{it}(" in ends),
        is_called=holds_modules or "(" in ends,
        is_given_several=any(_is_given_several(*it) for it in items or uses),
        is_many=(holds_modules or bool(items)) and not parameter.is_variadic,
        is_tensor=not items and bool(is_held or names & _TENSORS_OWN),
        is_flag=not ends and any(re.search(_AS_A_FLAG.format(name), text) for name, text in uses),
        words=tuple(word for it in uses for word in _words_for(*it, parameter.function)),
        is_text=not items and bool(names & _TEXTS_OWN),
        is_dict=bool(keys or names & _DICTS_OWN),
        keys=tuple(dict.fromkeys(keys)),
        unpacked=len(targets[1].split()) if targets else 0,
    )


def is_a_width(parameter: Parameter) -> bool:
    """Whether a constructor's `dim` is a size, as in `RMSNorm(dim)`, and no axis."""
    if not (parameter.builds and parameter.is_required and parameter.name == "dim"):
        return False
    as_an_axis = r"\b(dim|axis)=(self\.)?dim\b|\.(sum|mean|softmax|flip|size)\(self\.dim\b"
    to_a_part = r"\b(?!\w*Softmax|GLU)([A-Z]\w*|__init__)\([^()]*\)"  # as in `Block(dim=dim)`
    return not re.search(as_an_axis, re.sub(to_a_part, "", source_of(parameter.owner)))


def is_used_as_a_number(parameter: Parameter) -> bool:
    """Whether an option decides a branch by its value, or counts a loop, and has no attribute."""
    name, source = parameter.name, source_of(parameter.owner)
    decides = rf"\b(if|and|or|assert|while|elif) ([\d.]+ <=? )?{name} ([<>]=?|[=!]= -?\d|%)"
    counts = rf"\b(range|math\.\w+)\([\w, ]*\b{name}\b[,)]"
    uses = rf"{counts}|{decides}" if parameter.default is None else counts
    return bool(re.search(uses, source)) and not re.search(rf"\b{name}[.\[]", source)


def is_a_time(parameter: Parameter) -> bool:
    """Whether it is one, as a flow's `t` is. Elsewhere that name stands for any tensor."""
    signs = r"(?i)time|step|sigma|alpha|\bx\w*(: [\w.]+)?, t\b|\bt, [xy]\b"
    is_t = parameter.name == "t" and re.search(signs, source_of(parameter.function))
    return bool(is_t) or parameter.name in ("time", "times")


def _is_given_several(name: str, text: str) -> bool:
    """Up to two levels of brackets in its arguments are passed over."""
    argument = r"(?:[^(),=]|\((?:[^()]|\([^()]*\))*\))*"
    return bool(re.search(rf"(?<![\w.]){name}\({argument}[,=]", text))


def _words_for(name: str, text: str, function: object) -> Iterator[str]:
    value = rf"(?<![\w.]){name}(?:\.lower\(\))?"
    for words in re.findall(rf"{value} (?:[=!]= ('.*?')|(?:not )?in ([(\[{{]'.*?[)\]}}]))", text):
        yield from docstrings.words_in("".join(words))
    known = getattr(inspect.unwrap(function), "__globals__", {}) if callable(function) else {}
    for table in map(known.get, re.findall(rf"(\w+)\[{value}\]", text)):
        yield from (it for it in table if type(it) is str) if isinstance(table, dict) else ()


def _items_of(name: str, text: str) -> Iterator[str]:
    """Patterns for how the code names an item of it."""
    loop = rf"\bfor (?:\w+, )?(\w+) in (?:enumerate\(|reversed\()?{name}\b[^.]"
    yield from re.findall(loop, text)
    if re.search(rf"(?<![\w.]){name}\[\w+\][.(]", text):
        yield rf"{name}\[\w+\]"
