"""What an op's code does with a parameter, which tells what to pass where no annotation does."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from compliance.scan import docstrings
from compliance.scan.parameters import Parameter
from compliance.scan.sources import code_of

# What a value has that is guessed in other ways.
_ORDINARY = frozenset(
    name for kind in (torch.Tensor, np.ndarray, list, dict, str, float) for name in dir(kind)
)
_ANY_MODULES = frozenset(dir(torch.nn.Module)) - {"forward"}
_TENSORS_OWN = frozenset(("detach", "clone", "shape", "size", "dim", "numel", "unsqueeze", "view"))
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
    unpacked: int = 0  # into this many names, as in `h, c = state`


def use_of(parameter: Parameter) -> Use:
    """In its function, and in its class's methods once a constructor has put it on `self`."""
    if parameter.annotation and not re.search(r"Module|Callable|\bstr\b", parameter.annotation):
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
    return Use(
        attributes,
        methods=frozenset(it for it in attributes if f".{it}(" in ends),
        is_called=holds_modules or "(" in ends,
        is_given_several=any(_is_given_several(*it) for it in items or uses),
        is_many=(holds_modules or bool(items)) and not parameter.is_variadic,
        is_tensor=not items and bool(is_held or names & _TENSORS_OWN),
        is_flag=not ends and any(re.search(_AS_A_FLAG.format(name), text) for name, text in uses),
        words=tuple(word for it in uses for word in _words_for(*it, parameter.function)),
        unpacked=len(targets[1].split()) if targets else 0,
    )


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
