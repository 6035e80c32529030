"""Repairs the faults in batches, until nothing changes. Only a batch that fails is split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from compliance.diagnostics.wording import plural
from compliance.fix.drafting import Drafter
from compliance.fix.files import Files
from compliance.fix.moving import Moves
from compliance.fix.runs import Runs
from compliance.fix.state import Fault, Patch, State, faults_in
from compliance.fix.table import repairs_for
from compliance.fix.trial.behaviour import footprints_of
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.footprints import Footprints
from compliance.fix.verifying import (
    Objection,
    Objections,
    Proof,
    Reason,
    Verifier,
    needs_of,
    raise_any,
)
from compliance.model import Result
from compliance.rules import RULES
from compliance.running.pool import CannotStart

_MOST_STEPS = 3  # of edits that are only of use together
_IN_HELPER = Reason("only our wrapper finds it, in a helper that is written for the real systems")
# After a batch has failed: the most independent patches that may reach an op. None is any op.
_Limits = dict[str | None, int]


@dataclass
class Outcome:
    found: tuple[Result, ...]  # before any patch
    state: State
    reasons: dict[object, Reason] = field(default_factory=dict)  # by a fault's key
    proofs: dict[str, Proof] = field(default_factory=dict)  # by op


def repair(copy: Copy, files: Files, tell: Callable[[str], None], *, unsafe: bool) -> Outcome:
    """It writes nothing. `tell` is given a line for each batch that is run."""
    ops = copy.ops()
    results = tuple(copy.check(ops))
    outcome = Outcome(results, State(copy, results, {}))
    if not _waiting(outcome.state):
        return outcome
    footprints = {
        op: it if isinstance(it, Footprints) else Footprints(is_unknown=True)
        for op, it in copy.ask(dict.fromkeys(ops, footprints_of)).items()
    }
    outcome.state = outcome.state.knowing((), footprints)
    verifier = Verifier(Runs(files, outcome.state), ops)
    _Search(outcome, files, Drafter(files, takes_unsafe=unsafe), verifier, tell).run()
    return outcome


@dataclass
class _Search:
    outcome: Outcome
    files: Files
    drafter: Drafter
    verifier: Verifier
    tell: Callable[[str], None]
    limits: _Limits = field(default_factory=dict)
    # Ops that are compared after each of the patches that need one another, to find the wrong one.
    stepwise: set[str] = field(default_factory=set)

    def run(self) -> None:
        while (state := self._with_roots(self.outcome.state, ())).pending:
            try:
                self._prove(state)
                self.limits.clear()
            except Objections as objections:
                limits = dict(self.limits)
                for objection in objections.found:
                    self._blame(objections.state, objection, limits)

    def _prove(self, state: State) -> None:
        """Takes in what the patches need or uncover, so that the slow steps are run only once."""
        unchecked = state.pending
        try:
            while unchecked:
                first = unchecked[0].fault
                more = plural(len(state.pending) - 1, "other repair")
                self.tell(f"trying {first.finding.rule} in {first.ops[0]}, with {more}")
                state = self.verifier.checked(state, state.ops_of(unchecked))
                count = len(state.patches)
                state = self._with_needs(state)
                state = self._with_roots(state, state.patches[count:])
                unchecked = state.patches[count:]
            self.outcome.state, proofs = self.verifier.proved(state)
            self.outcome.proofs |= proofs
        except CannotStart as error:
            reason = Reason(f"the project would no longer import: {error.failure.reason}")
            raise Objections(state, [Objection(reason)]) from None

    def _with_roots(self, state: State, unchecked: Sequence[Patch]) -> State:
        """With a patch for each waiting fault that no unchecked patch may have settled."""
        place = 0
        # Each patch moves the lines of the faults that follow. Their order stays.
        while place < len(waiting := _waiting(state)):
            fault, place = waiting[place], place + 1
            if all(state.is_in_helper(*member) for member in fault.members):
                self.outcome.reasons[fault.key] = _IN_HELPER
            elif not _may_be_gone(state, unchecked, fault):
                patch = self.drafter.patch_for(state, fault)
                if isinstance(patch, Reason):
                    self.outcome.reasons[fault.key] = patch
                elif self._has_room(state, patch):
                    state, unchecked = self.drafter.applied(state, patch), [*unchecked, patch]
        return state

    def _with_needs(self, state: State) -> State:
        """With a patch for each fault that a pending patch needs gone."""
        if not (needs := needs_of(state)):
            return state
        ops = state.ops_of(parent for parent, _ in needs)
        state = self.verifier.compared(state, [op for op in ops if op in self.stepwise])
        count, texts, objections = len(state.patches), state.copy.texts, []
        for parent, needed in reversed(needs):  # the latest patch that needs a fault gets it
            fault = Moves(self.files, texts, state.copy.texts).fault(needed)
            if _may_be_gone(state, state.patches[count:], fault):
                continue
            patch: Patch | Reason = Reason(fault.finding.message)
            if parent.depth < _MOST_STEPS:
                patch = self.drafter.patch_for(state, fault, parent)
            if isinstance(patch, Patch):
                state = self.drafter.applied(state, patch)
                continue
            text = f"`{(fault.finding.source or '').strip()}` would be left: {patch.text}"
            # Elsewhere than on its own lines, another patch may have uncovered the fault.
            is_own = state.holds(parent, parent.settled, fault.finding)
            op = None if is_own else min(parent.ops.intersection(fault.ops))
            objections.append(Objection(Reason(text, patch.is_held_back), op, parent))
        raise_any(state, objections)
        return state

    def _has_room(self, state: State, patch: Patch) -> bool:
        limits = ((op, it) for op, it in self.limits.items() if op is None or op in patch.ops)
        return all(_independent(_reaching(state, op)) < most for op, most in limits)

    def _blame(self, state: State, objection: Objection, limits: _Limits) -> None:
        """Refutes the patch at fault, or narrows down the next try if several may be."""
        if objection.patch and objection.op is None:
            suspects = [objection.patch]
        else:
            suspects = _reaching(state, objection.op)
        count = _independent(suspects)
        if count > limits.get(objection.op, count):  # what others needed has reached the op too
            self.limits[None] = _independent(state.pending) // 2
        elif count > 1:
            self.limits[objection.op] = count // 2
        elif suspects[1:] and objection.op and objection.op not in self.stepwise:
            self.stepwise.add(objection.op)
        else:
            self.drafter.refute(objection.patch or suspects[-1], objection.reason)


def _waiting(state: State) -> list[Fault]:
    """Those whose rule has a repair. Functions come after what is wrong inside them."""
    faults = [it for it in faults_in(state.results) if repairs_for(it.finding.rule)]
    return sorted(faults, key=lambda it: it.finding.rule.startswith("no-"))


def _reaching(state: State, op: str | None) -> list[Patch]:
    return [it for it in state.pending if op is None or op in it.ops]


def _independent(patches: Sequence[Patch]) -> int:
    return len({it.root for it in patches})


def _may_be_gone(state: State, unchecked: Sequence[Patch], fault: Fault) -> bool:
    """Whether only another run can tell if the fault is still there."""
    # A repaired write may give a tensor that takes the function's later writes too.
    is_write = RULES[fault.finding.rule].family == "write"
    return any(
        state.holds(it, it.settled | it.functions if is_write else it.settled, fault.finding)
        for it in unchecked
    )
