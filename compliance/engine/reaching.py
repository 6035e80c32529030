"""Which lines of an op, and of the project's functions that it runs, its samples reach."""

import ast
import collections
import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType

import torch

from compliance.calls import signatures
from compliance.calls.tensor_sets import picked
from compliance.engine import outlines, phases, wording
from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.failures import PlainFailure
from compliance.engine.following import Arcs
from compliance.engine.outlines import Function, Outline, Unreached
from compliance.engine.sample import Op, Sample
from compliance.model import Branch, FileLines, Lines, Result
from compliance.numerics import gradients
from compliance.project import ownership, paths
from subclasses.location import Owner, owner_of

_ASKS_FOR_GRAD_MODE = {"is_grad_enabled", "is_inference_mode_enabled", "requires_grad", "grad_fn"}


class Reach:
    """It gathers the arcs of the constructors in an op's samples, and of a plain run of each."""

    def __init__(self, op: Op) -> None:
        body = signatures.body_of(getattr(op, "func", op))
        self._package = str(getattr(body, "__module__", "")).partition(".")[0]
        self._has_lines = not signatures.is_torchs(op)
        self._ran = Arcs(self._is_projects)
        self._without_grad: dict[Sample, bool] = {}
        self.follows_backward = False  # only once it is known not to end the process

    @contextlib.contextmanager
    def following_constructors(self) -> Iterator[None]:
        arcs = Arcs(lambda it: it.f_code.co_name == "__init__" and self._is_projects(it))
        with arcs.following() if self._has_lines else contextlib.nullcontext():
            yield
        self._add(arcs)

    def differs_without_grad(self, sample: Sample) -> bool:
        """Whether the op runs other lines if grad mode is off. Asking follows the sample."""
        if sample not in self._without_grad:
            self._without_grad[sample] = self._has_lines and self._follow(sample)
        return self._without_grad[sample]

    def added_to(self, result: Result, samples: Sequence[Sample]) -> Result:
        """With the lines that none of the samples reaches."""
        for sample in samples:
            with sample.restoring_shared_arguments():
                self.differs_without_grad(sample)
        found = outlines.outlines_of(self._ran.by_code)
        ran = {it.node for it in found}
        lines: dict[str, dict[str, set[int]]] = {}
        branches = []
        shown = {it: wording.shown_path(it) for it in {it.code.co_filename for it in found}}
        for outline in found:
            file = shown[outline.code.co_filename]
            kinds = lines.setdefault(file, collections.defaultdict(set))
            kinds["all"] |= set(_statement_lines(outline.node.body))
            for gap in (*outline.unreached(), *_never_called(outline, ran)):
                first, last = gap.statements[0].lineno, gap.statements[-1].end_lineno or 0
                raises = outlines.only_raises(gap.statements)
                branches.append(Branch(file, first, last, gap.condition, raises))
                kinds["missed"] |= set(_statement_lines(gap.statements))
                kinds["raising"] |= set(_raising_lines(gap.statements))
        branches.sort(key=lambda it: (it.file, it.first))
        return replace(
            result,
            not_reached=tuple(Lines(it.file, it.first, it.last) for it in branches),
            branches=tuple(branches),
            lines=tuple(_file_lines(file, kinds) for file, kinds in sorted(lines.items())),
        )

    def _follow(self, sample: Sample) -> bool:
        arcs = Arcs(self._is_projects)
        _run(sample, arcs, with_grad=True, with_backward=self.follows_backward)
        self._add(arcs)
        if all(_ASKS_FOR_GRAD_MODE.isdisjoint(code.co_names) for code in arcs.by_code):
            return False
        other = Arcs(self._is_projects)
        with torch.no_grad():
            works = _run(sample, other, with_grad=False)
        self._add(other)
        # A conditional expression shows in no arc, so it is enough that grad mode is asked for.
        asks = any("is_grad_enabled" in code.co_names for code in other.by_code)
        return works and (asks or any(it - arcs.by_code[c] for c, it in other.by_code.items()))

    def _add(self, arcs: Arcs) -> None:
        for code, ran in arcs.by_code.items():
            self._ran.by_code[code] |= ran

    def _is_projects(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if owner_of(file) is not Owner.USER:
            return False
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return package == self._package or _is_project_file(file, paths.working_folder())


def _run(sample: Sample, arcs: Arcs, *, with_grad: bool, with_backward: bool = False) -> bool:
    """Whether the op ran."""
    try:
        with arcs.following():
            call = Call(sample, with_grad=with_grad)
            if with_backward and call.differentiable:
                inputs = picked(call.first_leaves, call.inputs)
                outputs = picked(call.outputs, phases.differentiable(call.outputs))
                cotangents = list(call.seeds[0].values())
                Conversion().record(lambda: gradients.pull_back(outputs, inputs, cotangents))
    except PlainFailure:  # the checks say so
        return False
    return True


@functools.cache
def _is_project_file(file: str, folder: Path) -> bool:
    return ownership.is_project_file(folder / file, ownership.root_of(folder))


def _never_called(outline: Outline, ran: set[Function]) -> Iterator[Unreached]:
    for node in outlines.within(outline.node):
        is_idle = isinstance(node, Function) and node not in ran and outline.has_reached(node)
        if is_idle and (body := list(filter(outlines.runs, getattr(node, "body", [])))):
            yield Unreached(body, f"if {getattr(node, 'name', '')} is called")


def _statement_lines(block: Sequence[ast.stmt]) -> Iterator[int]:
    """The first line of each, also in the blocks that it holds, but for a function's."""
    for statement in filter(outlines.runs, block):
        yield statement.lineno
        if not isinstance(statement, Function | ast.ClassDef):
            for inner, _ in outlines.blocks_of(statement):
                yield from _statement_lines(inner)


def _raising_lines(block: Sequence[ast.stmt]) -> Iterator[int]:
    if outlines.only_raises(block):
        yield from _statement_lines(block)
        return
    for statement in block:
        for inner, _ in outlines.blocks_of(statement):
            yield from _raising_lines(inner)


def _file_lines(file: str, kinds: dict[str, set[int]]) -> FileLines:
    reached, missed = kinds["all"] - kinds["missed"], kinds["missed"] - kinds["raising"]
    return FileLines(file, *(tuple(sorted(it)) for it in (reached, missed, kinds["raising"])))
