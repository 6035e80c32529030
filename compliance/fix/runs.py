"""Runs checks and comparisons, each only once for an op and the patches that it reaches."""

import functools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from compliance.checklist import report_order
from compliance.fix.assumptions import Waiver
from compliance.fix.files import Files, Texts
from compliance.fix.moving import Moves
from compliance.fix.state import State
from compliance.fix.trial.agreement import Comparison, compare_with
from compliance.fix.trial.behaviour import behaviour_of
from compliance.model import Result
from compliance.running.job import Failure

Case = tuple[str, str]  # an op and a check


class Runs:
    """The old code is always the `original`, however many patches have been kept since."""

    def __init__(self, files: Files, original: State) -> None:
        self._files, self.original = files, original
        self._behaviours: dict[str, bytes | Failure] = {}  # of the original, by op
        # Each with the texts that its lines count in.
        self._results: dict[tuple[Hashable, str, bool], tuple[Result, Texts]] = {}
        self._comparisons: dict[Hashable, tuple[Comparison, Texts]] = {}
        self._imported: list[Texts] = []

    def results(
        self, state: State, cases: Collection[Case], brief: Collection[str] = ()
    ) -> list[Result]:
        """The `brief` checks only tell whether they pass."""
        keys, texts = {op: _key(state, op) for op, _ in cases}, state.copy.texts
        unknown: dict[str, list[str]] = {}
        for op, check in cases:
            if (keys[op], check, check in brief) not in self._results:
                unknown.setdefault(op, []).append(check)
        checks = {op: report_order(its) for op, its in unknown.items()}
        for result in state.copy.check(checks, brief):
            self._results[keys[result.op], result.check, result.check in brief] = result, texts
        if unknown:
            self._imported.append(texts)
        known = (self._results[keys[op], check, check in brief] for op, check in cases)
        return [Moves(self._files, then, texts).result(result) for result, then in known]

    def incomparable(self, ops: Sequence[str]) -> dict[str, Failure]:
        """Those whose original behaviour cannot be recorded, and why."""
        unknown = [op for op in ops if op not in self._behaviours]
        self._behaviours |= self.original.copy.ask(dict.fromkeys(unknown, behaviour_of))
        return {op: it for op in ops if isinstance(it := self._behaviours[op], Failure)}

    def comparisons(self, state: State, ops: Sequence[str]) -> dict[str, Comparison]:
        """With the original, for ops that are not `incomparable`."""
        while unknown := [op for op in ops if _key(state, op) not in self._comparisons]:
            self._compare(state, unknown)
        found = {}
        for op in ops:
            comparison, then = self._comparisons[_key(state, op)]
            footprints = Moves(self._files, then, state.copy.texts).footprints(
                comparison.footprints
            )
            found[op] = replace(comparison, footprints=footprints)
        return found

    def require_import(self, state: State) -> None:
        """Patches that were each proved beside others may never have been imported together."""
        if state.copy.texts not in self._imported:
            state.copy.ops()

    def _compare(self, state: State, ops: Sequence[str]) -> None:
        waivers = {op: _waivers(state, op) for op in ops}
        questions = {
            op: functools.partial(compare_with, old, waivers[op])
            for op in ops
            if isinstance(old := self._behaviours[op], bytes)
        }
        answers = state.copy.ask(questions)
        self._imported.append(state.copy.texts)
        functions = {patch: state.lines_now(patch, patch.functions) for patch in state.patches}
        for op in ops:
            if isinstance(answer := answers[op], Failure):
                answer = Comparison(objection=f"no longer runs: {answer.reason}")
            for patch, lines in functions.items():
                if answer.footprints.may_touch(lines):
                    patch.ops.add(op)
            # Or else a varied call has led it to an unsafe patch, and it is compared again.
            if _waivers(state, op) == waivers[op]:
                self._comparisons[_key(state, op)] = answer, state.copy.texts


def _key(state: State, op: str) -> Hashable:
    return op, *(patch.key for patch in state.patches if op in patch.ops)


def _waivers(state: State, op: str) -> set[Waiver]:
    edits = (patch.edit for patch in state.patches if op in patch.ops)
    return {waiver for edit in edits for it in edit.assumptions for waiver in it.waives}
