"""Finds the line of a traced graph from which a compiler goes wrong, by compiling parts of it."""

import bisect
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from compliance.calls import layouts
from compliance.calls.copies import Copier
from compliance.calls.fatal import raise_if_fatal
from compliance.engine.tracing import tensors_among
from compliance.explaining.parting import Differs
from compliance.explaining.recording import place_of
from compliance.numerics.gradients import pull_back, zero_filled

Compiled = Callable[[GraphModule, Sequence[object], Callable[[object], list[Tensor]]], list[Tensor]]
_VALUES = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


class Graph:
    """What Dynamo traced, and the inputs of one call as they were before it."""

    def __init__(self, module: GraphModule, inputs: Sequence[object]) -> None:
        self._module, self._inputs = module, inputs
        self._copies = Copier([it for it in inputs if isinstance(it, Tensor)])
        self._nodes = [node for node in module.graph.nodes if node.op != "output"]

    def first_wrong_node(self, compiled: Compiled, differs: Differs) -> Node | None:
        """The last node of the shortest start of the graph that fails, cut between lines.

        `compiled` runs a graph on inputs, and returns what its third argument makes of the result.
        """

        def fails(end: int) -> bool:
            start = self._start(end)
            expected = self._answers(lambda graph, inputs, finish: finish(graph(*inputs)), start)
            try:
                actual = self._answers(compiled, start)
            except Exception as error:
                raise_if_fatal(error)
                return True
            return any(map(differs, actual, expected))

        ends = [end for end in range(1, len(self._nodes) + 1) if self._can_cut(end)]
        if not ends:
            return None
        # The whole graph is known to fail, so it is not compiled again.
        end = ends[bisect.bisect_left(ends, True, hi=len(ends) - 1, key=fails)]
        return next((it for it in reversed(self._nodes[:end]) if place_of(it).site), None)

    def _can_cut(self, end: int) -> bool:
        """Not within a line, nor inside a `with`, whose manager would be left open."""
        if end == len(self._nodes):
            return True
        last, following = self._nodes[end - 1 : end + 1]
        if not last.op.startswith("call_") or place_of(last) == place_of(following):
            return False
        live = (it for it in self._live(end) if it.op.startswith("call_"))
        return all(isinstance(it.meta.get("example_value"), _VALUES) for it in live)

    def _live(self, end: int) -> list[Node]:
        """The nodes before the cut whose values are used after it."""
        before = set(self._nodes[:end])
        return [node for node in self._nodes[:end] if not before.issuperset(node.users)]

    def _start(self, end: int) -> GraphModule:
        graph, copies = torch.fx.Graph(), dict[Node, Node]()
        for place, node in enumerate(self._nodes):
            if place < end or node.op == "placeholder":
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[it] for it in self._live(end) if it.op.startswith("call_")])
        return GraphModule(self._module, graph)

    def _answers(self, run: Compiled, graph: GraphModule) -> list[Tensor]:
        """The results, the inputs afterwards, and the gradients."""
        copies, inputs, leaves = iter(self._copies()), [], []
        for value in self._inputs:
            if isinstance(value, Tensor):
                copy = next(copies).requires_grad_(value.requires_grad)
                leaves += [copy] if copy.requires_grad else []
                value = copy if value.is_leaf else copy.clone()
            inputs.append(value)

        def finish(result: object) -> list[Tensor]:
            results, generator = tensors_among(result), torch.Generator().manual_seed(0)
            seeds = [layouts.random_like(it, generator) for it in results]
            used = [index for index, it in enumerate(results) if it.requires_grad]
            found: Sequence[Tensor | None] = [None] * len(leaves)
            if used and leaves:
                found = pull_back([results[i] for i in used], leaves, [seeds[i] for i in used])
            return [*results, *tensors_among(inputs), *zero_filled(found, leaves)]

        torch.manual_seed(0)
        with torch.enable_grad():  # the graph may end before it turns grad mode back on
            return run(graph, inputs, finish)
