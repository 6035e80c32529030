"""Picks an edit for a fault and applies it to the text. It runs nothing."""

from collections.abc import Hashable
from dataclasses import replace

from compliance.fix.files import TOO_DEEP, Files
from compliance.fix.lines import line_map
from compliance.fix.moving import Moves
from compliance.fix.proposing import proposals_for
from compliance.fix.spot import Spot
from compliance.fix.state import Fault, Patch, State, faults_in
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.verifying import Reason
from compliance.fix.wrapping import wrapped

_MOST_EDITS = 16  # tried for one fault


class Drafter:
    def __init__(self, files: Files, *, takes_unsafe: bool) -> None:
        self._files, self._takes_unsafe = files, takes_unsafe
        self._refuted: dict[Hashable, Reason] = {}
        self._ops: dict[Hashable, set[str]] = {}  # by a patch's key; it outlasts a failed batch

    def patch_for(self, state: State, fault: Fault, parent: Patch | None = None) -> Patch | Reason:
        """Of the first edit that is allowed and not refuted, or why there is none."""
        try:
            proposals = proposals_for(Spot(self._files, state, fault))
        except Refusal as refusal:
            return Reason(str(refusal))
        allowed = [it for it in proposals.edits if self._takes_unsafe or not it.assumptions]
        reasons = []
        for edit in allowed[:_MOST_EDITS]:
            try:
                key = _key(fault, edit)
                if not (reason := self._refuted.get(_attempt(fault, key, parent))):
                    return self._patch(state, fault, edit, key, parent)
                reasons.append(reason)
            except Refusal as refusal:
                reasons.append(Reason(str(refusal)))
            except RecursionError:
                reasons.append(Reason(TOO_DEEP))
        if not self._takes_unsafe and (unsafe := [it for it in proposals.edits if it.assumptions]):
            assumed = ", and that ".join(it.text for it in unsafe[0].assumptions)
            held = f"`--unsafe-fixes` would try a repair that assumes that {assumed}"
            safe = [it.text for it in reasons if not it.is_weak and not it.is_held_back]
            return Reason("; ".join([*safe[:1], held]), is_held_back=True)
        reasons += [Reason(str(it)) for it in proposals.refusals]
        reasons.append(Reason("no repair fits this line", is_weak=True))
        return min(reasons, key=lambda it: (not it.is_held_back, it.is_weak))

    def refute(self, patch: Patch, reason: Reason) -> None:
        """It is tried again only if its function changes, or another patch needs it."""
        self._refuted.setdefault(_attempt(patch.fault, patch.key, patch.parent), reason)

    def applied(self, state: State, patch: Patch) -> State:
        """What was known, at its new lines."""
        texts = {**state.copy.texts, patch.file: patch.text}
        moves = Moves(self._files, state.copy.texts, texts)
        footprints = {op: moves.footprints(it) for op, it in state.footprints.items()}
        # Until they are run again, its ops are taken to run each new line.
        written = {(patch.file, line) for line in patch.lines.written}
        for op in patch.ops:
            footprints[op] = replace(footprints[op], lines=footprints[op].lines | written)
        return replace(
            state,
            copy=replace(state.copy, texts=texts),
            results=tuple(map(moves.result, state.results)),
            footprints=footprints,
            patches=(*state.patches, patch),
        )

    def _patch(
        self, state: State, fault: Fault, edit: Edit, key: Hashable, parent: Patch | None
    ) -> Patch:
        file, written = edit.source.path, line_map(edit.source.text, edit.text).written
        text = wrapped(file, edit.text, written)
        statements = [*map(line_map(edit.text, text).all_moved, edit.statements_on(written))]
        touched = {(file, line) for line in edit.lines_of_functions}
        ops = self._ops.setdefault(key, set())
        ops.update(fault.ops, (op for op, it in state.footprints.items() if it.may_touch(touched)))
        return Patch(fault, edit, text, statements, key, ops, faults_in(state.results), parent)


def _key(fault: Fault, edit: Edit) -> Hashable:
    """The edit and the text of the functions that it changes, without their place in the file."""
    text, numbers = edit.source.text.splitlines(), sorted(edit.lines_of_functions)
    settled = edit.settled_lines
    functions = tuple((text[number - 1], number in settled) for number in numbers)
    names = fault.finding.function, fault.finding.function_class
    return edit.source.path, names, functions, edit.new_code, tuple(edit.assumptions)


def _attempt(fault: Fault, key: Hashable, parent: Patch | None) -> Hashable:
    return fault.key, key, parent and _attempt(parent.fault, parent.key, parent.parent)
