"""`export`: `torch.export.export`, and then the program on other values and other batch sizes."""

import contextlib
import functools
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from compliance.calls.kinds import MODULE
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.calls.walk import Walk
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.failures import Skip
from compliance.engine.private import mode_suspended
from compliance.engine.sample import Op
from compliance.explaining import answers
from compliance.explaining.known_errors import IN_EXPORT
from compliance.explaining.parting import Parting
from compliance.explaining.recording import Recording
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems import private, rows
from compliance.systems.compiling import TRACED
from compliance.systems.converted import PLAIN, Converter
from compliance.systems.dynamic import fixed_size
from compliance.systems.following import FollowedSystem
from compliance.systems.harness import SystemRun
from compliance.systems.series import Series, labelled
from compliance.systems.sizes import Batches, find_batches
from subclasses.private import tree_flatten, tree_map, tree_unflatten


class _Root(nn.Module):
    """The module to export. It owns the op's modules, and takes what holds tensors."""

    def __init__(self, run: Callable[[Sequence[object]], object], modules: list[nn.Module]) -> None:
        super().__init__()
        inner = {id(it) for module in modules for it in module.modules() if it is not module}
        self.parts = nn.ModuleList({id(it): it for it in modules if id(it) not in inner}.values())
        self.run = run

    def forward(self, inputs: Sequence[object]) -> object:
        return self.run(inputs)


class _Exporting(Converter):
    """It exports at its first call. The tensors in `dynamic` may have any first dimension."""

    def __init__(self, system: "Export", call: Call, dynamic: TensorSet) -> None:
        self._system, self._call, self._dynamic = system, call, dynamic
        self._program: Callable[..., object] | None = None
        self._traced: object = None  # the result, as export saw it

    def through(self, op: Op) -> Op:
        def exported(*args: object, **kwargs: object) -> object:
            flat, _ = tree_flatten((args, kwargs))
            self._program = self._program or self._export(op, args, kwargs)
            return _with_sizes(self._traced, self._program([it for it in flat if _is_input(it)]))

        return exported

    def _export(self, op: Op, args: object, kwargs: object) -> Callable[..., object]:
        flat, spec = tree_flatten((args, kwargs))
        places = [place for place, it in enumerate(flat) if _is_input(it)]

        def run(inputs: Sequence[object]) -> object:
            given = dict(zip(places, inputs, strict=True))
            args, kwargs = tree_unflatten([given.get(i, it) for i, it in enumerate(flat)], spec)
            self._traced = op(*args, **kwargs)
            return self._traced

        modules = [node.value for node in Walk([flat, op]).nodes if node.kind is MODULE]
        root = _Root(run, [*modules, *self._system.sample_set.captured.modules])
        inputs = [flat[place] for place in places]
        batch = set(map(id, picked(self._call.latest[1], self._dynamic)))
        shapes = [{0: torch.export.Dim.DYNAMIC} if id(it) in batch else None for it in inputs]
        recording = self._system.recording
        with (
            mode_suspended(),
            private.without_trace_log(),
            private.placing_nodes() if recording else contextlib.nullcontext(),
            contextlib.redirect_stderr(io.StringIO()),  # where it prints a graph that failed
            torch.compiler.set_stance("default"),
        ):
            program = torch.export.export(
                root, (inputs,), dynamic_shapes=(shapes,) if batch else None, strict=False
            ).module()
        return functools.partial(recording.interpret, program) if recording else program


def _with_sizes(traced: object, result: object) -> object:
    """A program returns a tuple where the op returns a `torch.Size`."""

    def is_size(value: object) -> bool:
        return isinstance(value, torch.Size)

    def restored(model: object, value: Any) -> object:
        return torch.Size(value) if is_size(model) else value

    has_sizes = any(map(is_size, tree_flatten(traced, is_size)[0]))
    return tree_map(restored, traced, result, is_leaf=is_size) if has_sizes else result


def _is_input(value: object) -> bool:
    """Options, functions and modules are constants, as they would be inside a model."""
    return not callable(value) and bool(Walk([value]).tensors)


class Export(FollowedSystem):
    agreement = SAME_FUNCTION
    traits = replace(TRACED, kind="a fake tensor", is_compiled=False, own_errors=IN_EXPORT)
    takes_any_tensor = True
    focuses = False
    recording: Recording | None = None  # if the program is to be run node by node

    def runs(self, call: Call) -> Iterator[SystemRun]:
        self._batches: Batches | None = None
        calls, known = self._on_other_values(call)
        stage: list[str] = []
        yield SystemRun(
            "it is exported",
            lambda: calls(_Exporting(self, call, NO_TENSORS), stage),
            lambda: calls(PLAIN, []),
            call.given,
            known,
            stage,
        )
        if self.tally.findings:
            return
        try:
            batches, known = find_batches(self, call, dict, backward=False)
        except Skip as skip:
            self.tally.note(f"it was not exported with a dynamic batch: {skip}")
            return
        self._batches = batches
        yield SystemRun(
            f"it is exported with a dynamic batch in {batches.names}",
            lambda: batches.run(_Exporting(self, call, batches.mix), stage),
            batches.run,
            batches.mix,
            known,
            stage,
        )

    def _on_other_values(
        self, call: Call
    ) -> tuple[Callable[[Converter, list[str]], Values], Values]:
        """A call on the sample and one on the most different values that the op takes."""

        def calls(change: rows.Change | None, converter: Converter, stage: list[str]) -> Values:
            series = Series(call)
            stage.clear()
            values = series.step(converter, backward=False)
            if change:
                stage.append("called a second time, on other values")
                second = series.step(
                    converter, change, call.data - call.unconvertible, backward=False
                )
                values |= labelled("of a second call, on other values,", second)
                stage.clear()
            return values

        for change in rows.LIKE_ROWS:
            log = self.record(functools.partial(calls, change, PLAIN, []))
            is_last = change is rows.LIKE_ROWS[-1]
            if log.error is None and (is_last or all(map(rows.is_finite, log.value.values()))):
                return functools.partial(calls, change), log.value
        assert log.error is not None
        self.tally.note(f"only one call was made: a second raises {wording.first_line(log.error)}")
        return functools.partial(calls, None), calls(None, PLAIN, [])

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        cause = super().refusal(run, error)
        inside = (re.sub(r"^(_export_root\.?)?(parts\.\d+\.?)?", "", it) for it in cause.submodules)
        cause = replace(cause, submodules=tuple(filter(None, inside)))
        if cause.rule == "unregistered-type":  # export sees the result only once it is returned
            visits = self.traced(run.expected).visits
            return replace(cause, site=next(answers.last_lines(visits), None))
        if self._batches and cause.rule in ("fixed-size", "system-error"):
            return fixed_size(self, run, self._batches, cause) or cause
        return cause

    def recorded(self, run: SystemRun) -> tuple[Recording, Values]:
        self.recording = recording = Recording()
        try:
            return recording, self.record(run.actual).value or {}
        finally:
            self.recording = None

    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        """What is right with a fixed batch and wrong with a dynamic one comes from its size."""
        if self._batches:
            return parting.cause("symbolic-size", "export", how)
        return parting.cause("baked-in", "export", how)


CHECK = Export
