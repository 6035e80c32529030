"""Lets wrappers through `torch.cond` and its like, which refuse a subclass they do not know."""

import contextlib
import functools
from collections.abc import Iterator

import torch

from subclasses import private
from subclasses.private import HigherOrderOperator
from subclasses.scratch import ScratchMode
from subclasses.wrapper import Wrapper, origins_of, unwrap, wrap

_CONTROL_FLOW = ("cond", "while_loop", "map_impl", "scan", "associative_scan")


@contextlib.contextmanager
def passing_higher_order_operators() -> Iterator[None]:
    """Control flow runs as plain Python inside the block. object other one is an opaque kernel.

    torch's own derivatives of control flow need its compiler, which cannot trace a wrapper.
    """
    operators = private.higher_order_operators
    for operator in list(operators.values()):
        if Wrapper not in (rules := private.subclass_rules(operator)):
            rules[Wrapper] = rules[ScratchMode] = functools.partial(_pass_through, operator)
    loaded = [operators[name] for name in _CONTROL_FLOW if name in operators]
    patched = [operator for operator in loaded if "dispatch" not in vars(operator)]
    for operator in patched:
        vars(operator)["dispatch"] = functools.partial(_run_in_python, operator)
    try:
        yield
    finally:
        for operator in patched:
            del operator.dispatch


def _run_in_python(
    operator: HigherOrderOperator, key: object, /, *args: object, **kwargs: object
) -> object:
    modes = [private.mode_at(index) for index in range(private.mode_count())]
    if private.is_transforming() or any(type(mode) is not ScratchMode for mode in modes):
        return type(operator).dispatch(operator, key, *args, **kwargs)  # the op traces it itself
    with contextlib.ExitStack() as stack:
        for mode in modes:  # the kernel refuses to run under any
            private.pop_mode()
            stack.callback(private.push_mode, mode)
        return private.python_kernel(operator)(*args, **kwargs)


def _pass_through(operator: HigherOrderOperator, *args: object, **kwargs: object) -> object:
    if args and type(args[0]) is ScratchMode:  # a mode's rule gets the mode first
        args = args[1:]
    operands = [t for t in private.tree_leaves((args, kwargs)) if origins_of(t)]
    args, kwargs = private.tree_map_only(Wrapper, unwrap, (args, kwargs))
    with private.as_in_a_kernel():
        result = operator(*args, **kwargs)
    if not operands:
        return result
    origins = functools.reduce(int.__or__, map(origins_of, operands))
    recorder = operands[0].recorder
    return private.tree_map_only(torch.Tensor, lambda t: wrap(unwrap(t), origins, recorder), result)
