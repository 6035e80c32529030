"""Keeps the values of a run, operator by operator, so that two runs can be compared."""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import Node

from compliance import private
from compliance.calls import layouts
from compliance.engine.tracing import Step, Trace, tensors_among
from subclasses import location
from subclasses.location import Place, Site
from subclasses.private import storage_id, tree_leaves

if TYPE_CHECKING:
    from _typeshed import TraceFunction

_MOST_BYTES = 1 << 30  # past that, the rest of the run is not kept
# A plain copy of a tensor as each rank has it, or none if it has no whole value.
Copies = Callable[[Tensor], list[Tensor]]
Numbers = dict[float, Place | None]  # each with the place that computed it, if that is known


def plain_copies(tensor: Tensor) -> list[Tensor]:
    copy = tensor.detach().clone()
    return [copy] if layouts.is_ordinary(copy) and not copy.is_meta else []


@dataclass(frozen=True)
class Seen:
    tensor: Tensor  # itself, which may change later
    copies: list[Tensor]

    @property
    def value(self) -> Tensor:
        return self.copies[0]

    @property
    def memory(self) -> object:
        """Only in a plain run."""
        return storage_id(self.tensor)


@dataclass(frozen=True)
class Moment:
    """One call to torch. In backward, a gradient that leaves the nodes which one line has made."""

    place: Place
    name: str
    results: list[Seen]
    operands: list[Seen] = field(default_factory=list)  # as they were before
    written: list[Seen] = field(default_factory=list)  # as they are afterwards
    numbers: Numbers = field(default_factory=dict)
    is_backward: bool = False

    @property
    def line(self) -> tuple[Site | None, bool]:
        return self.place.site, self.is_backward


class Recording:
    def __init__(self, copies: Copies = plain_copies) -> None:
        self.moments: list[Moment] = []
        self._copies, self._bytes = copies, 0
        self._places: dict[Node, Place] = {}
        self._latest = Place()
        self._read: Numbers = {}  # from tensors
        self.draws: list[Site] = []  # the lines that drew from Python's generator or NumPy's

    def follow(self, action: Callable[[], object]) -> Trace:
        """Records Python as it runs."""
        return _Following(action, self)

    def interpret(self, graph: torch.fx.GraphModule, *inputs: object) -> object:
        """Runs a traced graph, and records each node under the line that it was traced from."""
        return _Interpreting(graph, self).run(*inputs)

    def observe(
        self, place: Place, name: str, given: object, numbers: Numbers, run: Callable[[], object]
    ) -> object:
        tensors = tensors_among(given)
        # No call that we see makes a Function's node. Its forward has just ended.
        self._watch(tensors, self._latest)
        if place.site is None or self._bytes > _MOST_BYTES:
            return run()
        operands = self._seen(tensors)
        result = run()
        self._latest = place
        if isinstance(result, float):
            self._read[result] = place
        numbers = {number: made or self._read.get(number) for number, made in numbers.items()}
        self._watch([*tensors_among(result), *tensors], place)
        pairs = zip(operands, self._seen([it.tensor for it in operands]), strict=False)
        written = [now for was, now in pairs if not layouts.is_identical(was.value, now.value)]
        if (results := self._seen(tensors_among(result))) or written:
            self.moments.append(Moment(place, name, results, operands, written, numbers))
        return result

    def _seen(self, tensors: Sequence[Tensor]) -> list[Seen]:
        with private.without_function_modes(), torch.no_grad():
            seen = [Seen(it, copies) for it in tensors if (copies := self._copies(it))]
            self._bytes += sum(it.value.nbytes for it in seen)
        return seen

    def _watch(self, tensors: Sequence[Tensor], place: Place) -> None:
        """Takes the autograd nodes behind them that are new for those of this place."""
        pending = [tensor.grad_fn for tensor in tensors]
        while pending:
            node = pending.pop()
            if node is not None and node not in self._places and node.next_functions:
                self._places[node] = place
                node.register_hook(functools.partial(self._on_gradients, node))
                pending += [child for child, _ in node.next_functions]

    def _on_gradients(self, node: Node, gradients: Sequence[Tensor | None], _: object) -> None:
        place = self._places[node]
        for (child, _), gradient in zip(node.next_functions, gradients, strict=False):
            leaves_the_line = place.site and child is not None and self._places.get(child) != place
            if leaves_the_line and gradient is not None and (seen := self._seen([gradient])):
                self.moments.append(Moment(place, node.name(), seen, is_backward=True))


def place_of(node: torch.fx.Node) -> Place:
    return location.in_formatted_stack((node.meta.get("stack_trace") or "").splitlines())


def name_of(node: torch.fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


class _Following(Trace):
    def __init__(self, action: Callable[[], object], recording: Recording) -> None:
        self._recording = recording
        self._before: tuple[Site, object] | None = None  # the line that runs, and the random state
        super().__init__(action)

    def on_line(self, frame: FrameType, event: str, argument: object) -> "TraceFunction | None":
        state = random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]
        if self._before and self._before[1] != state:
            self._recording.draws.append(self._before[0])
        code = frame.f_code
        site = Site(code.co_filename, frame.f_lineno, code.co_name, code)
        self._before = None if event == "return" else (site, state)
        return super().on_line(frame, event, argument)

    def perform(self, step: Step, args: Sequence[object], kwargs: dict[str, object]) -> object:
        given, run = (args, kwargs), functools.partial(super().perform, step, args, kwargs)
        numbers: Numbers = {it: None for it in tree_leaves(given) if type(it) in (int, float)}
        return self._recording.observe(step.place, step.name, given, numbers, run)


class _Interpreting(torch.fx.Interpreter):
    def __init__(self, graph: torch.fx.GraphModule, recording: Recording) -> None:
        super().__init__(graph)
        self._recording = recording

    def run_node(self, n: torch.fx.Node) -> object:
        run = functools.partial(super().run_node, n)
        if not n.op.startswith("call_"):
            return run()
        made = ((self.env[it], it) for it in n.all_input_nodes)
        numbers: Numbers = {
            value: place_of(it) for value, it in made if type(value) in (int, float)
        }
        given = self.fetch_args_kwargs_from_env(n)
        return self._recording.observe(place_of(n), name_of(n), given, numbers, run)
