"""One self-contained page. The script in page/ draws it from JSON, with no markup from users."""

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from compliance.checklist import CHECKS
from compliance.diagnostics import text, wording
from compliance.diagnostics.escaping import split_source, visible, visible_block
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.model import Finding, Result, Run
from compliance.rules import RULES


def render(report: Run) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    data = {
        "statuses": wording.STATUSES,
        "checks": [visible(check) for check in wording.checks_in(report.results)],
        "systems": [visible(it) for it in wording.checks_in(report.results) if it not in CHECKS],
        "results": [_result(result) for result in report.results],
        "causes": _causes(report),
    }
    return Template(_asset("report.html")).substitute(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        verdict="passes" if report.ok else "fails",
        facts=html.escape(wording.scope(report)),
        caveat=wording.caveat(report) or "",
        plain=html.escape(text.render(report)),
        # With no "<" in it, nothing can end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _causes(report: Run) -> list[list[tuple[int, int]]]:
    """Each is a list of findings, given by the place of their result and their place in it."""
    places = {id(result): index for index, result in enumerate(report.results)}
    groups = by_cause(findings_in(report.results))
    groups.sort(key=lambda group: wording.level(group.finding) != "error")
    return [[(places[id(r)], r.findings.index(f)) for r, f in it.members] for it in groups]


def _result(result: Result) -> dict[str, object]:
    return {
        "op": visible(result.op),
        "check": visible(result.check),
        "setting": visible(f"{result.device} {result.dtype}"),
        "status": result.status,
        "reason": visible_block(result.reason or ""),
        "effort": f"{wording.plural(result.samples, 'sample')}, "
        f"{wording.plural(result.runs, 'run')}",
        "findings": [_finding(finding) for finding in result.findings],
    }


def _finding(finding: Finding) -> dict[str, object]:
    rule = RULES.get(finding.rule)
    return {
        "rule": visible(finding.rule),
        "level": wording.level(finding),
        "message": visible_block(finding.message),
        "operator": visible(finding.operator or ""),
        "location": wording.location(finding),
        "line": finding.line,
        "source": split_source(finding.source or "", finding.columns),
        "remarks": [(label, visible_block(body)) for label, body in wording.remarks(finding)],
        "explanation": rule.explanation if rule else "",
    }


def _asset(name: str) -> str:
    return (resources.files("compliance.writers") / "page" / name).read_text(encoding="utf-8")


def _digest(content: str) -> str:
    """The content security policy's name for an inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
