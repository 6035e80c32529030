"""What `fix` did and what it left, in words."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from compliance.diagnostics import text
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.wording import location, plural
from compliance.engine.wording import listed
from compliance.fix.search import Outcome
from compliance.fix.state import Patch, faults_in
from compliance.fix.verifying import has_verdict
from compliance.model import Finding
from compliance.project.paths import shown

_DERIVATIVES = ("gradients", "tangents")


def render(outcome: Outcome, *, is_written: bool) -> str:
    state = outcome.state
    blocks = [_patch(it, "repaired" if is_written else "would repair") for it in state.patches]
    blocks += _left(outcome)
    blocks += [text.render_result(it) for it in state.results if not has_verdict(it)]
    stale = (
        f"stale: {visible(result.op)}, {result.check}: {visible(line)}"
        for result in state.results
        for line in result.stale_entries
    )
    return "\n\n".join(filter(None, [*blocks, "\n".join(stale), _counts(outcome, is_written)]))


def is_clean(outcome: Outcome) -> bool:
    """Whether every check gave a verdict, and no error is left that is not expected."""
    results = outcome.state.results
    errors = (it for result in results for it in result.findings if it.severity == "error")
    return all(map(has_verdict, results)) and all(it.expected for it in errors)


def _patch(patch: Patch, verb: str) -> str:
    finding = _shown(patch.fault.finding)
    lines = [f"{verb}[{finding.rule}]: {visible(patch.summary)}", f"  --> {location(finding)}"]
    if shown(patch.file) != finding.file:
        lines.append(f"   = edited: {visible(shown(patch.file))}")
    derivatives = "".join(f"{it}, " for it in _DERIVATIVES if it in patch.derivatives)
    compared = f"values, dtypes, shapes, {derivatives}errors, aliasing and the arguments' contents"
    lines.append(f"   = compared: {compared}")
    if lacking := [it for it in _DERIVATIVES if it not in patch.derivatives]:
        lines.append(f"   = not compared, as no call gave any: {', '.join(lacking)}")
    lines.append(f"   = on: {plural(patch.calls, 'call')} of {visible(listed(patch.ops))}")
    if patch.passing:
        lines.append(f"   = passes: {', '.join(patch.passing)}")
    return "\n".join(lines)


def _left(outcome: Outcome) -> Iterator[str]:
    for fault in faults_in(outcome.state.results):
        result, finding = fault.as_one()
        reason = outcome.reasons.get(fault.key, "there is no repair for this rule")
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
    return f"{plural(len(found), 'finding')}: {gone:,} {verb}{by}; {len(left):,} left"
