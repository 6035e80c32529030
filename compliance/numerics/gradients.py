"""Reverse mode, also through a reentrant checkpoint, which refuses `torch.autograd.grad`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import Node

from compliance import private
from compliance.calls.fatal import raise_if_fatal


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    retain_graph: bool = False,
    create_graph: bool = False,
    reentrant: bool | None = None,
) -> tuple[Tensor | None, ...]:
    """The gradient of each input, or None where there is none. The inputs are leaves."""
    keeps = retain_graph, create_graph
    try:
        if not (is_reentrant(outputs) if reentrant is None else reentrant):
            return tuple(private.run_backward(outputs, inputs, cotangents, keeps))
        before = [leaf.grad for leaf in inputs]
        for leaf in inputs:
            leaf.grad = None
        private.run_backward(outputs, (), cotangents, keeps)
    except Exception as error:
        raise_if_fatal(error)
        raise
    found = tuple(leaf.grad for leaf in inputs)
    for leaf, grad in zip(inputs, before, strict=True):
        leaf.grad = grad
    return found


def zero_filled(found: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> list[Tensor]:
    """An input that no gradient reaches gets zeros."""
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


def is_reentrant(outputs: Sequence[object]) -> bool:
    return any(map(private.refuses_grad, nodes_behind(outputs)))


def custom_nodes(outputs: Sequence[object]) -> list[Node]:
    """Those of Functions, in Python or C++. torch's own each have a class of their name."""
    nodes = nodes_behind(outputs)
    return [n for n in nodes if private.function_class_of(n) or type(n).__name__ == "CppFunction"]


def nodes_behind(outputs: Sequence[object]) -> set[Node]:
    """Every autograd node that a gradient from the outputs can reach."""
    pending = [getattr(output, "grad_fn", None) for output in outputs]
    nodes = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [child for child, _ in node.next_functions]
    return nodes
