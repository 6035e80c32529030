"""Lets wrappers through `torch.cond` and its like, which refuse a subclass they do not know."""

from __future__ import annotations

import functools
from typing import Any

import torch

from subclasses import private
from subclasses.scratch import ScratchMode
from subclasses.wrapper import Wrapper, origins_of, unwrap, wrap

_taught: set[str] = set()


def teach_higher_order_operators() -> None:
    """Gives each one that is loaded by now a rule, which treats it as an opaque kernel."""
    for name, operator in list(private.higher_order_operators.items()):
        if name not in _taught:
            _taught.add(name)
            rules = private.subclass_rules(operator)
            rules[Wrapper] = functools.partial(_pass_through, operator)
            rules[ScratchMode] = functools.partial(_pass_under_mode, operator)


def _pass_under_mode(operator: Any, mode: ScratchMode, *args: Any, **kwargs: Any) -> Any:
    return _pass_through(operator, *args, **kwargs)


def _pass_through(operator: Any, *args: Any, **kwargs: Any) -> Any:
    operands = [t for t in private.tree_leaves((args, kwargs)) if origins_of(t)]
    args, kwargs = private.tree_map_only(Wrapper, unwrap, (args, kwargs))
    with private.as_in_a_kernel():
        result = operator(*args, **kwargs)
    if not operands:
        return result
    origins = functools.reduce(int.__or__, map(origins_of, operands))
    recorder = operands[0].recorder
    return private.tree_map_only(torch.Tensor, lambda t: wrap(unwrap(t), origins, recorder), result)
