"""Repairs one fault after another, until nothing changes."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from compliance.engine.wording import first_line
from compliance.fix.files import Files
from compliance.fix.spot import Spot
from compliance.fix.state import Fault, Patch, State, faults_in
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.table import repairs_for
from compliance.fix.trial.behaviour import footprints_of
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.footprints import Footprints
from compliance.fix.verifying import CandidatePatch, Verifier, require_loud
from compliance.model import Result
from compliance.rules import RULES, are_alike

_MOST_EDITS = 16  # tried for one fault
_MOST_STEPS = 3  # of edits that are only of use together
_MOST_FOLLOWED = 2  # edits of one fault that need another
_UNBATCHABLE = ("system-error", "no-batching-rule", "escaped-tensor")


@dataclass
class Outcome:
    found: tuple[Result, ...]  # before any patch
    state: State
    reasons: dict[object, str] = field(default_factory=dict)  # by a fault's key


def repair(copy: Copy, files: Files, tell: Callable[[str], None]) -> Outcome:
    """It writes nothing. `tell` is given a line for each fault that is tried."""
    ops = copy.ops()
    results = tuple(copy.check(ops))
    outcome = Outcome(results, State(copy, results, {}))
    if not any(repairs_for(fault.finding.rule) for fault in faults_in(results)):
        return outcome
    footprints = {
        op: it if isinstance(it, Footprints) else Footprints(is_unknown=True)
        for op, it in copy.ask(footprints_of, ops).items()
    }
    outcome.state = outcome.state.knowing((), footprints)
    search = _Search(files, Verifier(copy, ops))
    tried: dict[object, int] = {}  # how many patches had reached the fault's ops by then
    while waiting := _waiting(outcome.state, tried):
        fault = waiting[0]
        tell(f"trying {fault.finding.rule} in {fault.ops[0]}; {len(waiting) - 1} more to go")
        tried[fault.key] = _patches_reaching(outcome.state, fault)
        try:
            outcome.state = search.mend(outcome.state, fault)
        except Refusal as refusal:
            outcome.reasons[fault.key] = str(refusal)
    return outcome


def _waiting(state: State, tried: dict[object, int]) -> list[Fault]:
    """Functions come after what is wrong inside them, and second tries come last."""
    faults = [
        fault
        for fault in faults_in(state.results)
        if repairs_for(fault.finding.rule)
        and tried.get(fault.key) != _patches_reaching(state, fault)
    ]
    return sorted(faults, key=lambda it: (it.key in tried, it.finding.rule.startswith("no-")))


def _patches_reaching(state: State, fault: Fault) -> int:
    return sum(not set(fault.ops).isdisjoint(patch.ops) for patch in state.patches)


class _Search:
    def __init__(self, files: Files, verifier: Verifier) -> None:
        self._files, self._verifier = files, verifier

    def mend(self, state: State, fault: Fault, steps: int = _MOST_STEPS) -> State:
        """The smallest edit that settles the fault alone, or else one that does with others."""
        refusals: list[Refusal] = []
        edits = self._edits(state, fault, refusals)
        unfinished: list[CandidatePatch] = []
        for edit in edits:
            try:
                candidate = self._verifier.start(state, edit, fault.ops[0])
                if not _left(candidate, fault):
                    return self._finish(candidate, fault, steps)
                unfinished.append(candidate)
            except Refusal as refusal:
                refusals.append(refusal)
        for candidate in unfinished[:_MOST_FOLLOWED]:
            try:
                return self._finish(candidate, fault, steps)
            except Refusal as refusal:
                refusals.insert(0, refusal)
        raise max(refusals, key=lambda it: it.furthest, default=Refusal("no repair fits this line"))

    def _edits(self, state: State, fault: Fault, refusals: list[Refusal]) -> list[Edit]:
        spot, edits = Spot(self._files, state, fault), dict[object, Edit]()
        spot.require_repairable()
        for row in repairs_for(fault.finding.rule):
            module = importlib.import_module(f"compliance.fix.repairs.{row.name}")
            try:
                for edit in module.edits(spot):
                    if edit.is_sound:
                        edits.setdefault((*edit.changes, edit.new_code), edit)
            except Refusal as refusal:
                refusals.append(refusal)
            except Exception as error:  # one odd line must not cost the other patches
                refusals.append(Refusal(f"`{row.name}` cannot rewrite it: {first_line(error)}"))
        places = {(it.finding.file, it.finding.line) for it in faults_in(state.results)}

        def cost(edit: Edit) -> float:
            settled = places & {(str(edit.source.path), line) for line in edit.settled_lines}
            return edit.size / max(len(settled), 1)

        ranked = sorted(edits.values(), key=cost)
        usual = [edit for edit in ranked if not edit.is_last_resort]
        return [*usual[:_MOST_EDITS], *(edit for edit in ranked if edit.is_last_resort)]

    def _finish(self, candidate: CandidatePatch, fault: Fault, steps: int) -> State:
        candidate = self._verifier.widen(candidate)
        state, ops = candidate.after, candidate.reaching
        for other in _left(candidate, fault):
            if other.key not in {it.key for it in faults_in(state.results)}:
                continue  # an earlier step has settled it too
            other = next(it for it in faults_in(state.results) if it.key == other.key)
            problem = f"`{(other.finding.source or '').strip()}` would be left: "
            if steps == 1:
                raise Refusal(problem + other.finding.message)
            try:
                state = self.mend(state, other, steps - 1)
            except Refusal as refusal:
                raise Refusal(f"{problem}{refusal}") from None
        varied, passing = self._verifier.vary(candidate), self._verifier.guard(state, ops)
        file, known = candidate.edit.source.path, len(candidate.before.patches)
        patch = Patch(
            fault, file, varied.edit.summary, ops, varied.calls, varied.derivatives, passing
        )
        return replace(state, patches=(*candidate.before.patches, patch, *state.patches[known:]))


def _left(candidate: CandidatePatch, fault: Fault) -> list[Fault]:
    """The faults that must go too before the edit is of any use. It refuses one that is of none."""
    first, file, left = fault.finding, str(candidate.edit.source.path), []
    settled = candidate.lines.all_moved(candidate.edit.settled_lines) | candidate.lines.written
    old = faults_in(candidate.before.results)
    known = {(case, it.key) for it in old for case in it.cases}
    for other in faults_in(it for it in candidate.after.results if it.op in candidate.checked):
        it, is_new = other.finding, any((case, other.key) not in known for case in other.cases)
        if is_new:
            require_loud(it)
        is_there = it.file == file and it.line in settled
        is_same_case = not other.cases.isdisjoint(fault.cases)
        # Reads and writes break every subclass. The others count only where the fault showed.
        is_in_the_way = RULES[it.rule].family is not None or (
            is_same_case and (repairs_for(it.rule) or it.rule in _UNBATCHABLE)
        )
        if other.key == fault.key and (is_there or not _has_twin(old, fault)):
            raise Refusal("the finding would stay", furthest=-1)
        if (is_there and is_in_the_way) or (
            is_new and is_same_case and are_alike(it.rule, first.rule)
        ):
            left.append(other)
    return left


def _has_twin(faults: list[Fault], fault: Fault) -> bool:
    """Whether another line of the function has the same text and the same fault."""
    return sum(it.key == fault.key for it in faults) > 1
