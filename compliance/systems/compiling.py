"""What the systems that go through Dynamo have in common."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import GraphModule

from compliance.engine.call import Call
from compliance.engine.causes import Cause, notes_on
from compliance.engine.failures import Unavailable
from compliance.engine.sample import Op
from compliance.explaining.narrowing import Graph
from compliance.explaining.parting import Parting
from compliance.explaining.recording import Recording, place_of
from compliance.explaining.traits import operator_name
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.private import custom_op_name
from compliance.systems import private
from compliance.systems.base import System
from compliance.systems.converted import WITHOUT_VALUES, Converter
from compliance.systems.fake import wrong_fake_kernels
from compliance.systems.following import FollowedSystem
from compliance.systems.harness import SystemRun
from subclasses.location import Owner
from subclasses.recorder import Event


def _entry(op: Op, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[object, bool]:
    return op(*args, **kwargs), torch.compiler.is_compiling()


class Compiling(Converter):
    def __init__(self, entry: Callable[..., tuple[object, bool]]) -> None:
        self._entry = entry

    def through(self, op: Op) -> Op:
        def compiled(*args: object, **kwargs: object) -> object:
            result, was_compiled = self._entry(op, args, kwargs)
            if not was_compiled:
                raise Unavailable("torch.compile is turned off in this process")
            return result

        return compiled


def _breaks(event: Event) -> bool:
    """Dynamo traces NumPy, assertions, and some reads and shapes."""
    source = (event.place.site and event.place.site.source) or ""
    return operator_name(event) in ("__bool__", "equal", "allclose") and "assert" not in source


TRACED = replace(WITHOUT_VALUES, kind="a traced tensor", is_compiled=True, breaks=_breaks)


class CompilingSystem(System):
    agreement = SAME_FUNCTION
    traits = TRACED
    takes_any_tensor = True
    leaves_tensors = False
    backend: private.Backend = "aot_eager"
    is_dynamic: bool | None = None

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        if reason := private.why_no_compiler():
            raise Unavailable(reason)
        with super().conditions(), torch.compiler.set_stance("force_eager"):  # for the plain runs
            yield

    @contextlib.contextmanager
    def compiling(self) -> Iterator[Converter]:
        """Its first call compiles the op, whatever was compiled before."""
        with private.compiled_afresh(_entry, self.backend, self.is_dynamic) as entry:
            yield Compiling(entry)

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        return wrong_fake_kernels(self, call, strides=True) if first and first.is_vague else ()


class NarrowingSystem(CompilingSystem, FollowedSystem):
    """It looks for a wrong answer first in the graph that Dynamo traced, then in the compiler."""

    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        rule = "symbolic-size" if parting.kind == "number" else "mismatch"
        return parting.cause(rule, self.tally.check, how)

    def recorded(self, run: SystemRun) -> tuple[Recording, Values]:
        """The graph is run node by node, and not compiled."""
        recording, backend = Recording(), self.backend
        self._graphs: list[Graph] = []

        def interpreting(graph: GraphModule, examples: Sequence[object]) -> Callable[..., object]:
            def interpret(*inputs: object) -> object:
                self._graphs.append(Graph(graph, inputs))
                return recording.interpret(graph, *inputs)

            return interpret

        self.backend = interpreting
        try:
            return recording, self.record(run.actual).value or {}
        finally:
            self.backend = backend

    def wrong_answer(self, run: SystemRun, how: str) -> Cause:
        traced = self.recorded(run)[1]
        if not traced or self.wrong_among(traced, self.record(run.expected).value or {}):
            return super().wrong_answer(run, how)
        message = f"under {self.tally.check}, the graph is compiled wrongly from here on, so {how}"
        return self._narrowed(Cause("miscompiled", message))

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        """The compiler's own errors name no line of the user's."""
        cause = super().refusal(run, error)
        is_placed = cause.site is not None and cause.site.owner is Owner.USER
        if is_placed or cause.rule not in ("miscompiled", "system-error"):
            return cause
        return self._narrowed(cause) if self.recorded(run)[1] else cause

    def _narrowed(self, cause: Cause) -> Cause:
        graph = self._graphs[0]
        if (node := graph.first_wrong_node(self._run_compiled, self.differs)) is None:
            return cause
        place = place_of(node)
        # A custom op's schema or fake kernel may have misled the compiler.
        is_torchs = not any(custom_op_name(it.target) for it in node.graph.nodes)
        notes = (*notes_on(place), *cause.notes)
        return replace(cause, site=place.site, notes=notes, torch_gap=is_torchs)

    def _run_compiled(
        self, graph: GraphModule, inputs: Sequence[object], finish: Callable[[object], list[Tensor]]
    ) -> list[Tensor]:
        with self.compiling() as converter:
            return finish(converter.through(graph)(*inputs))
