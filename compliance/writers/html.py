"""One self-contained page. The script in page/ draws it from JSON, with no markup from users."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Callable
from importlib import resources
from string import Template

from compliance.checklist import CHECKS
from compliance.diagnostics import counts, text, wording
from compliance.diagnostics.escaping import split_source, visible, visible_block
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.model import Finding, Result, Run
from compliance.rules import RULES

_SCRIPTS = ("data.js", "details.js", "views.js", "page.js")
Shorten = Callable[[str], str]


def render(report: Run) -> str:
    style, script = _asset("report.css"), '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    checks = list(map(visible, wording.checks_in(report.results)))
    prefix, shorten = wording.shared_prefix(report.results), _without_folders(report)
    data = {
        "statuses": wording.STATUSES,
        "checks": checks,
        "systems": [check for check in checks if check not in CHECKS],
        "prefix": visible(prefix),
        "results": [_result(result, shorten) for result in report.results],
        "causes": _causes(report),
    }
    subject = shorten(", ".join(report.scanned)) or prefix[:-1]
    covered = filter(None, [*counts.looked_at(report), counts.systems_not_run(report)])
    return Template(_asset("report.html")).substitute(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        title=html.escape(
            visible(f"Compliance of {subject}" if subject else "Composite compliance")
        ),
        verdict="passes" if report.ok else "fails",
        facts=html.escape(wording.scope(report)),
        covered=html.escape(" · ".join(covered)),
        caveat=wording.caveat(report) or "",
        plain=html.escape(shorten(text.render(report))),
        # With no "<" in it, nothing can end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _without_folders(report: Run) -> Shorten:
    """A page travels, so a path starts at its package. A command keeps its own, to still run."""
    tops = "|".join(
        {re.escape(result.op.partition(".")[0]) for result in report.results if "." in result.op}
    )
    at_package = rf"|/[^\s:]*/(?=(?:{tops})(?:/|\.py))" if tops else ""
    folders = re.compile(rf"(?<![\w./])(?:/[^\s:]*-packages/{at_package})")

    def shorten(block: str) -> str:
        lines = block.split("\n")
        return "\n".join(it if "= rerun: " in it else folders.sub("", it) for it in lines)

    return lambda block: shorten(block) if "/" in block else block


def _causes(report: Run) -> list[dict[str, object]]:
    """Each has its findings, given by the place of their result and their place in it."""
    places = {id(result): index for index, result in enumerate(report.results)}
    causes: dict[str, object] = {}
    for group in by_cause(findings_in(report.results)):
        first = group.finding
        name = f"{first.rule}-{(first.file or group.ops[0]).rpartition('/')[2]}-{first.line or 0}"
        while name in causes:
            name += "-2"
        causes[name] = [(places[id(r)], r.findings.index(f)) for r, f in group.members]
    return [{"id": visible(name), "places": found} for name, found in causes.items()]


def _result(result: Result, shorten: Shorten) -> dict[str, object]:
    """Less what is empty, as there may be tens of thousands."""
    missed = counts.missed_branches(result)
    fields = {
        "status": result.status,
        "reason": shorten(visible_block(result.reason or "")),
        "notes": [shorten(visible_block(note)) for note in result.notes],
        "effort": f"{wording.plural(result.samples, 'sample')}, "
        f"{wording.plural(result.runs, 'run')}",
        "findings": [_finding(finding, shorten) for finding in result.findings],
        "missed": [(shorten(counts.place_of(it)), visible(it.condition)) for it in missed],
        "aliases": list(map(visible, result.aliases)),
        "cached": result.cached,
    }
    case = {"op": result.op, "check": result.check, "setting": f"{result.device} {result.dtype}"}
    named = {key: visible(it) for key, it in case.items()}
    return {**named, **{key: it for key, it in fields.items() if it}}


def _finding(finding: Finding, shorten: Shorten) -> dict[str, object]:
    rule = RULES.get(finding.rule)
    remarks = ((label, visible_block(body)) for label, body in wording.remarks(finding))
    return {
        "rule": visible(finding.rule),
        "level": wording.level(finding),
        "message": shorten(visible_block(finding.message)),
        "operator": visible(finding.operator or ""),
        "location": shorten(wording.location(finding)),
        "line": finding.line,
        "source": split_source(finding.source or "", finding.columns),
        "remarks": [(label, it if label == "rerun" else shorten(it)) for label, it in remarks],
        "raised": shorten(visible_block(finding.raised or "")),
        "explanation": rule.explanation if rule else "",
    }


def _asset(name: str) -> str:
    return (resources.files("compliance.writers") / "page" / name).read_text(encoding="utf-8")


def _digest(content: str) -> str:
    """The content security policy's name for an inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
