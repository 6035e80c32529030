"""Runs an edit, and refuses it unless nothing but the fault has changed."""

import functools
import pickle
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from compliance.checklist import CHECKS, ORDER, TIERS, report_order
from compliance.fix.lines import LineMap
from compliance.fix.state import State
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.trial.agreement import derivatives_in, disagreement
from compliance.fix.trial.behaviour import Behaviour, behaviour_of
from compliance.fix.trial.copy import Checks, Copy
from compliance.fix.trial.variations import Kind
from compliance.model import Finding, Result
from compliance.rules import RULES
from compliance.running.job import Failure

# These slow ones judge only derivatives, which have been compared with the old ones by then.
_IMPLIED = ("gradcheck", "gradgradcheck")
# What a patch must not break, selected or not.
_GUARDS = [it for it in (*CHECKS, *TIERS["all"]) if it not in _IMPLIED]


@dataclass(frozen=True)
class CandidatePatch:
    """An edit under way. `after` knows the results of the ops that were `checked`."""

    edit: Edit
    lines: LineMap
    before: State
    after: State
    reaching: tuple[str, ...]  # the ops that run an edited function
    checked: tuple[str, ...] = ()
    calls: int = 0
    derivatives: frozenset[str] = frozenset()  # the kinds that were compared


class Verifier:
    """The old code is always the `original`, however many patches have been kept since."""

    def __init__(self, original: Copy, selected: Checks) -> None:
        self._original, self._selected = original, selected
        self._behaviours: dict[tuple[str, bool], bytes] = {}  # by op, and whether varied
        self._never_passed: set[tuple[str, str]] = set()  # ops and checks, in the original

    def start(self, state: State, edit: Edit, first_op: str) -> CandidatePatch:
        """Tries it on one op, and on the others' samples as given. That refuses most edits."""
        file, text = edit.source.path, edit.text
        lines = LineMap(edit.source.text, text)
        touched = {(file, line) for line in edit.lines_of_functions}
        reaching = [op for op, it in state.footprints.items() if it.may_touch(touched)]
        ops = tuple(dict.fromkeys([first_op, *reaching]))
        candidate = CandidatePatch(edit, lines, state, state.edited(file, text, lines), ops)
        candidate = replace(self._compared(candidate, ops[1:], varied=False), calls=0)
        return self._checked(self._compared(candidate, ops[:1]), ops[:1])

    def widen(self, candidate: CandidatePatch) -> CandidatePatch:
        """Checks the other ops that reach it."""
        return self._checked(candidate, candidate.reaching[1:])

    def vary(self, candidate: CandidatePatch) -> CandidatePatch:
        """Compares those ops in full, which is the slowest step."""
        candidate = self._compared(candidate, candidate.reaching[1:])
        _require_run(candidate)
        return candidate

    def guard(self, state: State, ops: Sequence[str]) -> tuple[str, ...]:
        """Runs the checks and systems that were not selected. Names all that pass."""
        others = [(op, it) for op in ops for it in _GUARDS if it not in self._selected[op]]
        # vmap judges every edit, whatever found the fault.
        cases = [it for it in others if it not in self._never_passed or it[1] == "vmap"]
        results = state.copy.check(_by_op(cases))
        failing = {(it.op, it.check): it for it in results if not _passes(it)}
        before = self._original.check(_by_op(failing.keys() - self._never_passed))
        self._never_passed |= {(it.op, it.check) for it in before if not _passes(it)}
        _require_passing(it for case, it in failing.items() if case not in self._never_passed)
        for finding in (finding for it in results if it.check == "vmap" for finding in it.findings):
            require_loud(finding)
        ran = [it for it in (*results, *state.results) if it.op in ops and it.status != "skipped"]
        passing = {it.check for it in ran} - {it.check for it in ran if not _passes(it)}
        return tuple(report_order(sorted(passing)))

    def _compared(
        self, candidate: CandidatePatch, ops: Sequence[str], *, varied: bool = True
    ) -> CandidatePatch:
        question = functools.partial(behaviour_of, varied=varied)
        unknown = [op for op in ops if (op, varied) not in self._behaviours]
        for op, answer in self._original.ask(question, unknown).items():
            if isinstance(answer, Failure):
                raise Refusal(
                    f"{op} may run the edited code, and cannot be compared: {answer.reason}"
                )
            self._behaviours[op, varied] = answer[0]
        calls, derivatives, footprints = candidate.calls, candidate.derivatives, {}
        for op, answer in candidate.after.copy.ask(question, ops).items():
            if isinstance(answer, Failure):
                raise Refusal(f"{op} no longer runs: {answer.reason}")
            old: Behaviour = pickle.loads(self._behaviours[op, varied])
            if candidate.edit.assumptions:
                old = {call: it for call, it in old.items() if it.kind is not Kind.UNLIKE}
            if found := disagreement(old, pickle.loads(answer[0])):
                raise Refusal(f"{op} would behave differently: {found[1]}", calls + found[0])
            calls, footprints[op] = calls + len(old), answer[1]
            derivatives |= derivatives_in(old)
        after = candidate.after.knowing((), footprints)
        return replace(candidate, after=after, calls=calls, derivatives=derivatives)

    def _checked(self, candidate: CandidatePatch, ops: Sequence[str]) -> CandidatePatch:
        results = candidate.after.copy.check({op: self._selected[op] for op in ops})
        before = {(it.op, it.check): it for it in candidate.before.results}
        for result in results:
            old = before[result.op, result.check]
            if _passes(old) or (has_verdict(old) and not has_verdict(result)):
                _require_passing([result])
        after = candidate.after.knowing(results, {})
        return replace(candidate, after=after, checked=(*candidate.checked, *ops))


def _by_op(cases: Collection[tuple[str, str]]) -> Checks:
    return {op: [check for check in ORDER if (op, check) in cases] for op, _ in sorted(cases)}


def _require_run(candidate: CandidatePatch) -> None:
    """What no call has run is not verified."""
    file, footprints = (
        candidate.edit.source.path,
        [candidate.after.footprints[op] for op in candidate.reaching],
    )
    ran = {line for it in footprints for path, line in it.lines if path == file}
    for lines in candidate.edit.statements_on(candidate.lines.written):
        if ran.isdisjoint(lines):
            raise Refusal("no call runs all of the new code; add a sample that does")
        seen = {
            it for each in footprints for n in lines for it in each.conditions.get((file, n), ())
        }
        if len(seen) == 1:
            which = f"the condition is always {seen.pop()}"
            raise Refusal(f"{which}, so one side is not tried; add a sample for it")


def require_loud(finding: Finding) -> None:
    """An op that raises is better than one that gives a wrong answer."""
    if RULES[finding.rule].is_silent:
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
