"""Runs an edit, and refuses it unless nothing but the fault has changed."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from compliance.checklist import ORDER, execution_order
from compliance.fix.lines import LineMap
from compliance.fix.state import State
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.trial.agreement import disagreement
from compliance.fix.trial.behaviour import Behaviour, behaviour_of
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.variations import Kind
from compliance.model import Finding, Result
from compliance.running.worker import Task

_SILENT = (
    "mismatch",
    "wrong-vmap-rule",
    "requires-grad-branch",
    "dropped-tangent",
    "stray-tangent",
)


@dataclass(frozen=True)
class Trial:
    """An edit under way. `after` knows the results of the ops that were `compared`."""

    edit: Edit
    lines: LineMap
    before: State
    after: State
    reaching: tuple[str, ...]  # the ops that run an edited function
    compared: tuple[str, ...] = ()
    calls: int = 0


class Verifier:
    """The old code is always the `original`, however many patches have been kept since."""

    def __init__(self, original: Copy, selected: Sequence[Task], known: Sequence[Task]) -> None:
        self._original = original
        self._selected = {task.op: task for task in selected}
        self._known = {task.op: task for task in known}
        self._behaviours: dict[str, bytes] = {}
        self._passing: dict[str, list[str]] = {}

    def start(self, state: State, edit: Edit, first_op: str) -> Trial:
        """Tries it on one op, which is enough to refuse most edits."""
        file, text = edit.source.path, edit.text
        lines, functions = LineMap(edit.source.text, text), edit.lines_of_functions
        touched = {(file, line) for line in functions}
        reaching = [op for op, it in state.footprints.items() if not touched.isdisjoint(it.lines)]
        ops = tuple(dict.fromkeys([first_op, *reaching]))
        return self._compare(
            Trial(edit, lines, state, state.edited(file, text, lines), ops), ops[:1]
        )

    def widen(self, trial: Trial) -> Trial:
        """Tries it on the other ops that reach it."""
        trial = self._compare(trial, trial.reaching[len(trial.compared) :])
        file, footprints = trial.edit.source.path, trial.after.footprints
        ran = {line for op in trial.reaching for f, line in footprints[op].lines if f == file}
        for lines in trial.edit.statements_on(trial.lines.written):
            if ran.isdisjoint(lines):
                raise Refusal("no call runs all of the new code; add a sample that does")
            conditions = (footprints[op].conditions for op in trial.reaching)
            seen = {it for each in conditions for n in lines for it in each.get((file, n), ())}
            if len(seen) == 1:
                which = f"the condition is always {seen.pop()}"
                raise Refusal(f"{which}, so one side is not tried; add a sample for it")
        return trial

    def guard(self, state: State, ops: Sequence[str]) -> tuple[str, ...]:
        """Runs the other checks and systems that the ops once passed. Names all that pass."""
        unknown = [self._unselected(op) for op in ops if op not in self._passing]
        results = self._original.check(unknown)
        for task in unknown:
            passed = [it.check for it in results if it.op == task.op and _passes(it)]
            self._passing[task.op] = passed
        # vmap judges every edit, whatever found the fault.
        more = {op: {"vmap"} & {*self._unselected(op).checks} for op in ops}
        checks = {op: execution_order(sorted({*self._passing[op], *more[op]})) for op in ops}
        tasks = [replace(self._known[op], checks=checks[op]) for op in ops if checks[op]]
        results = state.copy.check(tasks)
        _require_passing(it for it in results if it.check in self._passing[it.op])
        for finding in (finding for it in results for finding in it.findings):
            require_loud(finding)
        passing = {it.check for it in (*results, *state.results) if it.op in ops and _passes(it)}
        return tuple(check for check in ORDER if check in passing)

    def _unselected(self, op: str) -> Task:
        selected = self._selected[op].checks if op in self._selected else ()
        others = [check for check in ORDER if check not in selected]
        return replace(self._known[op], checks=execution_order(others))

    def _compare(self, trial: Trial, ops: Sequence[str]) -> Trial:
        unknown = [self._known[op] for op in ops if op not in self._behaviours]
        for op, answer in self._original.ask(behaviour_of, unknown).items():
            if isinstance(answer, Result):
                raise Refusal(f"{op} cannot be compared: {answer.reason}")
            self._behaviours[op] = answer[0]
        copy, calls, footprints = trial.after.copy, trial.calls, {}
        for op, answer in copy.ask(behaviour_of, [self._known[op] for op in ops]).items():
            if isinstance(answer, Result):
                raise Refusal(f"{op} no longer runs: {answer.reason}")
            old: Behaviour = pickle.loads(self._behaviours[op])
            if trial.edit.needs_like_tensors:
                old = {call: it for call, it in old.items() if it.kind is not Kind.UNLIKE}
            if how := disagreement(old, pickle.loads(answer[0])):
                raise Refusal(f"{op} would behave differently: {how}")
            calls, footprints[op] = calls + len(old), answer[1]
        results = copy.check([self._selected[op] for op in ops if op in self._selected])
        passed = {(it.op, it.check) for it in trial.before.results if _passes(it)}
        finished = {(it.op, it.check) for it in trial.before.results if has_verdict(it)}
        _require_passing(
            it for it in results if (it.op, it.check) in (passed if has_verdict(it) else finished)
        )
        after = trial.after.knowing(results, footprints)
        return replace(trial, after=after, compared=(*trial.compared, *ops), calls=calls)


def require_loud(finding: Finding) -> None:
    """An op that raises is better than one that gives a wrong answer."""
    if finding.rule in _SILENT:
        raise Refusal(f"the op would then give a wrong answer: {finding.message}")


def has_verdict(result: Result) -> bool:
    return result.status not in ("error", "crashed")


def _passes(result: Result) -> bool:
    """Whatever the expected failures say."""
    has_errors = any(finding.severity == "error" for finding in result.findings)
    return has_verdict(result) and result.status != "skipped" and not has_errors


def _require_passing(results: Iterable[Result]) -> None:
    for it in results:
        if not _passes(it):
            why = next((f.message for f in it.findings if f.severity == "error"), it.reason)
            raise Refusal(f"{it.op} would no longer pass {it.check}: {why}")
