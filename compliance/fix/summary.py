"""What `fix` did and what it left, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compliance.checklist import report_order
from compliance.diagnostics import text
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.wording import location, plural
from compliance.engine.wording import listed
from compliance.fix.assumptions import Waiver
from compliance.fix.search import Outcome
from compliance.fix.state import Patch, State, faults_in
from compliance.fix.trial.agreement import Comparison, Part
from compliance.fix.trial.variations import Topic
from compliance.fix.verifying import has_verdict, passes
from compliance.model import Finding
from compliance.project.paths import shown

_DERIVATIVES = (Part.GRADIENTS, Part.TANGENTS)


def render(outcome: Outcome, *, is_written: bool, remarks: Sequence[str] = ()) -> str:
    """Every line number is that of the new text. The `remarks` go before the counts."""
    state, verb = outcome.state, "repaired" if is_written else "would repair"
    blocks = [_patch(outcome, it, verb) for it in state.patches]
    blocks += _left(outcome)
    blocks += [text.render_result(it) for it in state.results if not has_verdict(it)]
    stale = (
        f"stale: {visible(result.op)}, {result.check}: {visible(line)}"
        for result in state.results
        for line in result.stale_entries
    )
    return "\n\n".join(
        filter(None, [*blocks, "\n".join(stale), *remarks, _counts(outcome, is_written)])
    )


def is_clean(outcome: Outcome) -> bool:
    """Whether every check gave a verdict, and no error is left that is not expected."""
    results = outcome.state.results
    errors = (it for result in results for it in result.findings if it.severity == "error")
    return all(map(has_verdict, results)) and all(it.expected for it in errors)


def _patch(outcome: Outcome, patch: Patch, verb: str) -> str:
    state, edit = outcome.state, patch.edit
    finding = _shown(state.finding_of(patch))
    ops = [op for op in state.ops_of([patch]) if op in outcome.proofs]
    remarks = [("edited", shown(patch.file))] if shown(patch.file) != finding.file else []
    remarks += [("why", it) for it in _why(state, patch)]
    remarks += [("unsafe", f"assumes that {it.text}") for it in edit.assumptions]
    if edit.cost:
        remarks.append(("cost", edit.cost))
        if finding.when:
            remarks.append(("the fault shows when", finding.when))
    remarks += _compared([outcome.proofs[op].comparison for op in ops], ops)
    results = [it for it in state.results if it.op in ops]
    results += [it for op in ops for it in outcome.proofs[op].guards]
    failing = {it.check for it in results if it.status != "skipped" and not passes(it)}
    if passing := {it.check for it in results if passes(it)} - failing:
        remarks.append(("passes", ", ".join(report_order(sorted(passing)))))
    lines = [f"{verb}[{finding.rule}]: {visible(edit.summary)}", f"  --> {location(finding)}"]
    return "\n".join(lines + [f"   = {label}: {visible(it)}" for label, it in remarks])


def _why(state: State, patch: Patch) -> Iterator[str]:
    """The checks and systems that had the fault, and how they fare. Ops that agree share a line."""
    errors = {(it.op, it.check) for it, found in patch.fault.members if found.severity == "error"}
    cases, had = (errors, "failed") if errors else (patch.fault.cases, "had a warning from")
    checks: dict[tuple[str, bool], list[str]] = {}
    for result in (it for it in state.results if (it.op, it.check) in cases):
        checks.setdefault((result.op, passes(result)), []).append(result.check)
    ops: dict[tuple[bool, str], list[str]] = {}
    for (op, has_passed), its in checks.items():
        ops.setdefault((has_passed, ", ".join(report_order(its))), []).append(op)
    for (has_passed, names), its in sorted(ops.items(), key=lambda it: not it[0][0]):
        now = "now passing" if has_passed else "still failing, for another finding"
        yield f"{listed(its)} {had} {names}; {now}"


def _compared(comparisons: Sequence[Comparison], ops: Sequence[str]) -> Iterator[tuple[str, str]]:
    parts = {part for it in comparisons for part in it.parts}
    topics = {topic for it in comparisons for topic in it.topics}
    left_out = {waiver for it in comparisons for waiver in it.left_out}
    calls, errors = (sum(it.calls for it in comparisons), sum(it.errors for it in comparisons))
    yield "compared", ", ".join(it.value for it in Part if it in parts)
    if lacking := [it.value for it in _DERIVATIVES if it not in parts]:
        yield "not compared, as no call gave any", ", ".join(lacking)
    raising = f", and {errors:,} more that must raise" if errors else ""
    yield "on", f"{plural(calls, 'call')} of {listed(ops)}{raising}"
    if topics:
        yield "varied", ", ".join(it.value for it in Topic if it in topics)
    if left_out:
        yield "left out, by an assumption", "; ".join(it.value for it in Waiver if it in left_out)


def _left(outcome: Outcome) -> Iterator[str]:
    for fault in faults_in(outcome.state.results):
        result, finding = fault.as_one()
        known = outcome.reasons.get(fault.key)
        reason = known.text if known else "there is no repair for this rule"
        notes = (*finding.notes, f"not repaired: {reason}")
        yield text.render_finding(result, replace(_shown(finding), notes=notes))


def _shown(finding: Finding) -> Finding:
    is_absolute = finding.file and Path(finding.file).is_absolute()
    return replace(finding, file=shown(Path(finding.file or ""))) if is_absolute else finding


def _counts(outcome: Outcome, is_written: bool) -> str:
    state = outcome.state
    found, left = faults_in(outcome.found), faults_in(state.results)
    remaining = {fault.key for fault in left}
    gone = sum(fault.key not in remaining for fault in found)
    patches = "1 patch" if len(state.patches) == 1 else f"{len(state.patches):,} patches"
    files = plural(len(state.copy.texts), "file")
    verb = "repaired" if is_written else "would be repaired"
    by = f" by {patches} to {files}" if state.patches else ""
    counts = f"{plural(len(found), 'finding')}: {gone:,} {verb}{by}; {len(left):,} left"
    reasons = (outcome.reasons.get(fault.key) for fault in left)
    if not (held := sum(it.is_held_back for it in reasons if it)):
        return counts
    advice = "which was not run; `--unsafe-fixes` tries it"
    return f"held back for {plural(held, 'finding')}: an unsafe repair, {advice}\n{counts}"
