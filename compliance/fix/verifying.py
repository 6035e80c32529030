"""Runs the pending patches, and objects unless nothing but their faults has changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compliance.checklist import CHECKS, TIERS
from compliance.fix.runs import Case, Runs
from compliance.fix.state import Fault, Patch, State, faults_in
from compliance.fix.table import repairs_for
from compliance.fix.trial.agreement import Comparison
from compliance.fix.trial.copy import Checks
from compliance.model import Finding, Result
from compliance.rules import RULES, are_alike

# These slow ones judge only derivatives, which have been compared with the old ones by then.
_IMPLIED = ("gradcheck", "gradgradcheck")
# What a patch must not break, selected or not.
_GUARDS = [it for it in (*CHECKS, *TIERS["all"]) if it not in _IMPLIED]
# A system refuses the line as a whole.
_REFUSALS = ("system-error", "no-batching-rule", "escaped-tensor", "no-sharding-strategy")


@dataclass(frozen=True)
class Reason:
    """Why a fault is left as it is."""

    text: str
    is_held_back: bool = False  # an unsafe repair was not tried
    is_weak: bool = False  # any other reason tells more


@dataclass(frozen=True)
class Objection:
    """With an op, any pending patch that it reaches may be at fault. With neither, any at all."""

    reason: Reason
    op: str | None = None
    patch: Patch | None = None  # the one at fault, unless the op reaches independent ones


class Objections(Exception):
    def __init__(self, state: State, found: Sequence[Objection]) -> None:
        self.state, self.found = state, found


def raise_any(state: State, objections: Iterable[Objection]) -> None:
    if found := list(objections):
        raise Objections(state, found)


@dataclass(frozen=True)
class Proof:
    """What was run of one op, with all the patches that it reaches."""

    comparison: Comparison
    guards: Sequence[Result]  # of the checks and systems that were not selected


class Verifier:
    """Each step raises `Objections`, with all that it finds."""

    def __init__(self, runs: Runs, selected: Checks) -> None:
        self._runs, self._selected = runs, selected
        self._never_passed: set[Case] = set()  # in the original

    def checked(self, state: State, ops: Sequence[str]) -> State:
        """With fresh results of the selected checks."""
        # An op that crashed reaches every patch, and one that hangs must not be waited for again.
        self._require_comparable(state, [op for op in ops if state.footprints[op].is_unknown])
        results = self._runs.results(state, [(op, it) for op in ops for it in self._selected[op]])
        raise_any(state, _regressions(state.results, results))
        return state.knowing(results, {})

    def compared(self, state: State, ops: Sequence[str]) -> State:
        """With the footprints of the new code, which behaves as the original."""
        self._require_comparable(state, ops)
        found = self._runs.comparisons(state, ops)
        different = {op: it.objection for op, it in found.items() if it.objection}
        raise_any(state, (Objection(Reason(f"{op} {it}"), op) for op, it in different.items()))
        return state.knowing((), {op: it.footprints for op, it in found.items()})

    def proved(self, state: State) -> tuple[State, dict[str, Proof]]:
        """For a state that is `checked`. The proofs are by op."""
        ops = state.ops_of(state.pending)
        state = self.compared(state, ops)
        raise_any(state, (it for patch in state.pending for it in _never_run(state, patch)))
        guards = self._guarded(state, ops)
        self._runs.require_import(state)
        proofs = {
            op: Proof(comparison, [it for it in guards if it.op == op])
            for op, comparison in self._runs.comparisons(state, ops).items()
        }
        return replace(state, proved=len(state.patches)), proofs

    def _require_comparable(self, state: State, ops: Sequence[str]) -> None:
        objections = []
        for op, failure in self._runs.incomparable(ops).items():
            why = Reason(f"{op} may run the edited code, and cannot be compared: {failure.reason}")
            objections += [Objection(why, patch=it) for it in state.pending if op in it.ops]
        raise_any(state, objections)

    def _guarded(self, state: State, ops: Sequence[str]) -> list[Result]:
        others = [(op, it) for op in ops for it in _GUARDS if it not in self._selected[op]]
        # vmap judges every edit, whatever found the fault.
        cases = [it for it in others if it not in self._never_passed or it[1] == "vmap"]
        results = self._runs.results(state, cases, brief=[it for it in _GUARDS if it != "vmap"])
        failing = [(it.op, it.check) for it in results if not passes(it)]
        before = self._runs.results(self._runs.original, failing, brief=_GUARDS)
        self._never_passed |= {(it.op, it.check) for it in before if not passes(it)}
        # One for each op is run again in full, to say why.
        broken = {op: check for op, check in failing[::-1] if (op, check) not in self._never_passed}
        objections = [*map(_broken, self._runs.results(state, broken.items()))]
        for result in (it for it in results if it.check == "vmap"):
            objections += _wrong_answers(result.op, result.findings)
        raise_any(state, objections)
        return results


def needs_of(state: State) -> list[tuple[Patch, Fault]]:
    """The faults that must go too before a pending patch is of any use, each with that patch."""
    results = [
        replace(
            result, findings=(*(f for f in result.findings if not state.is_in_helper(result, f)),)
        )
        for result in state.results
    ]
    needs, objections = [], list[Objection]()
    for patch in state.pending:
        fault = patch.fault
        known = {(case, it.key) for it in patch.faults_before for case in it.cases}
        # Another line of the function may have the same text and the same fault.
        has_twin = sum(it.key == fault.key for it in patch.faults_before) > 1
        for other in faults_in(it for it in results if it.op in patch.ops):
            it = other.finding
            new = sorted(case for case in other.cases if (case, other.key) not in known)
            if new:
                objections += _wrong_answers(new[0][0], [it])
            is_there = state.holds(patch, patch.settled, it)
            is_same_case = not other.cases.isdisjoint(fault.cases)
            # Reads and writes break every subclass. The others count only where the fault showed,
            # as does a copy off the meta device, which is a read of another kind.
            is_only_meta = {check for _, check in other.cases} == {"meta"}
            is_in_the_way = (RULES[it.rule].family is not None and not is_only_meta) or (
                is_same_case and (repairs_for(it.rule) or it.rule in _REFUSALS)
            )
            if other.key == fault.key and (is_there or not has_twin):
                objections.append(
                    Objection(Reason("the finding would stay", is_weak=True), patch=patch)
                )
            elif (is_there and is_in_the_way) or (
                new and is_same_case and are_alike(it.rule, fault.finding.rule)
            ):
                needs.append((patch, other))
    raise_any(state, objections)
    return needs


def has_verdict(result: Result) -> bool:
    return result.status not in ("error", "crashed")


def passes(result: Result) -> bool:
    """Whatever the expected failures say."""
    has_errors = any(finding.severity == "error" for finding in result.findings)
    return has_verdict(result) and result.status != "skipped" and not has_errors


def _regressions(before: Iterable[Result], after: Iterable[Result]) -> Iterator[Objection]:
    known: Mapping[Case, Result] = {(it.op, it.check): it for it in before}
    for new in after:
        old = known[new.op, new.check]
        if (passes(old) and not passes(new)) or (has_verdict(old) and not has_verdict(new)):
            yield _broken(new)


def _broken(result: Result) -> Objection:
    why = next((it.message for it in result.findings if it.severity == "error"), result.reason)
    return Objection(Reason(f"{result.op} would no longer pass {result.check}: {why}"), result.op)


def _wrong_answers(op: str, findings: Iterable[Finding]) -> Iterator[Objection]:
    """An op that raises is better than one that gives a wrong answer."""
    for finding in findings:
        if RULES[finding.rule].is_silent:
            yield Objection(Reason(f"the op would then give a wrong answer: {finding.message}"), op)


def _never_run(state: State, patch: Patch) -> Iterator[Objection]:
    """What no call has run is not verified."""
    footprints = [state.footprints[op] for op in patch.ops]
    for statement in patch.statements:
        lines = state.lines_now(patch, statement)  # none, if a later patch has removed it
        seen = {it for each in footprints for line in lines for it in each.conditions.get(line, ())}
        if lines and not any(it.may_touch(lines) for it in footprints):
            why = "no call runs all of the new code; add a sample that does"
            yield Objection(Reason(why), patch=patch)
        elif len(seen) == 1:
            why = f"the condition is always {seen.pop()}, so one side is not tried"
            yield Objection(Reason(f"{why}; add a sample for it"), patch=patch)
