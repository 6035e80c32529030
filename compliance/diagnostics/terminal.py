"""The report that the commands print: what to change first, and then counts. Or else all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich.text import Text

from compliance.diagnostics import counts, text, wording
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.grouping import Group, by_cause, findings_in
from compliance.diagnostics.wording import plural
from compliance.diagnostics.wrapping import cropped, wrapped
from compliance.model import Result, Run, called_nothing
from compliance.rules.of_subclasses import MISSING

_MOST_IN_FULL, _LINES_IN_FULL = 5, 40  # causes, and the lines after which no more is
_IN_A_LINE = 36
_VERDICTS = 5  # reasons of errors, crashes and stale entries


def short(report: Run, width: int | None, advice: Sequence[str]) -> Text:
    """`advice` is what to do next."""
    prefix = wording.shared_prefix(report.results)
    results = [replace(it, op=it.op.removeprefix(prefix)) for it in report.results]
    errors = (pair for pair in findings_in(results) if wording.level(pair[1]) == "error")
    groups = by_cause(errors)
    # The ranking has every operator that a subclass lacks.
    missing = [it for it in groups if it.finding.rule == MISSING]
    groups = [it for it in groups if it.finding.rule != MISSING] + missing[:1]
    blocks: list[Text] = []
    for group in groups[:_MOST_IN_FULL]:
        if wrapped(text.paragraphs(blocks), width).plain.count("\n") < _LINES_IN_FULL:
            blocks.append(text.diagnostic(*group.as_one(is_brief=True), width))
    rest = groups[len(blocks) :]
    modules = {Path(it.file).stem for result in results for it in result.lines}
    lines = [_in_a_line(group, modules, width) for group in rest[:_IN_A_LINE]]
    if more := len(rest[_IN_A_LINE:]):
        lines.append(Text(f"and {plural(more, 'more cause')}"))
    blocks += [text.lines(lines), *_verdicts(results, also_skipped=called_nothing(report))]
    blocks += [text.table(results, prefix, width, folds=True), text.ranking(results)]
    unprinted = list(counts.left_out(report))
    if unprinted or rest:
        unprinted.append("-v prints everything")
    return wrapped(text.paragraphs([*blocks, _end(report, unprinted, advice)]), width)


def full(report: Run, width: int | None, advice: Sequence[str], reruns: Mapping[str, str]) -> Text:
    """`reruns` says, by op, why no result of an earlier run was reused."""
    by_reason: dict[str, list[str]] = {}
    for op, why in reruns.items():
        by_reason.setdefault(why, []).append(visible(op))
    ran = (Text(f"ran, as {visible(why)}: {', '.join(ops)}") for why, ops in by_reason.items())
    blocks = [text.lines(ran), *map(_missed, report.results), *text.blocks(report, width)]
    return wrapped(text.paragraphs([*blocks, _end(report, [], advice)]), width)


def _end(report: Run, unprinted: list[str], advice: Sequence[str]) -> Text:
    before = map(Text, [*unprinted, *counts.looked_at(report)])
    after = map(Text, filter(None, [*advice, counts.systems_not_run(report)]))
    return text.lines([*before, text.verdict_of(report), *after])


def _in_a_line(group: Group, modules: set[str], width: int | None) -> Text:
    finding, ops = group.finding, group.ops
    label = f"error[{visible(finding.rule)}]"
    place = f" {Path(finding.file).name}:{finding.line}" if finding.file else ""
    checks = ", ".join(wording.checks_in(result for result, _ in group.members))
    parts = ops[0].split(".")
    start = max((at + 1 for at, part in enumerate(parts[:-1]) if part in modules), default=0)
    broken = ".".join(parts[start:]) + (f" +{len(ops) - 1}" if ops[1:] else "")
    line = cropped(label + visible(f"{place}: {checks}: {broken}: {finding.message}"), width)
    return Text.assemble((label, text.style_of("error")), line[len(label) :])


def _verdicts(results: Sequence[Result], *, also_skipped: bool) -> list[Text]:
    """What fails the gate, and is no finding."""
    shown = [it for it in results if it.status not in ("failed", "skipped") and not it.ok]
    shown += [
        it for it in results if it.status == "failed" and (it.stale_entries or not it.findings)
    ]
    shown += [it for it in results if it.status == "skipped" and also_skipped]
    shown = [it if it.reason else replace(it, reason=wording.NO_REASON) for it in shown]
    blocks = [
        text.group(status, *group)
        for status in wording.STATUSES
        for group in wording.by_reason(shown, status)
    ]
    if more := len(blocks[_VERDICTS:]):
        return [*blocks[:_VERDICTS], Text(f"and {more:,} more like these")]
    return blocks


def _missed(result: Result) -> Text:
    found = [
        Text(f"   - {counts.place_of(it)}: {visible(it.condition)}".removesuffix(": "))
        for it in counts.missed_branches(result)
    ]
    heading = Text.assemble(
        ("not reached", "cyan"), f": {visible(result.op)}{wording.setting(result)}"
    )
    return text.lines([heading, *found] if found else [])
