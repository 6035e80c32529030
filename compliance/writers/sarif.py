"""SARIF 2.1.0 for code scanning. Expected findings are left out: GitHub ignores suppressions."""

import hashlib
import json
import os
import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from compliance.diagnostics import wording
from compliance.diagnostics.escaping import visible, visible_block
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.model import Finding, Result, Run
from compliance.project import paths
from compliance.rules import RULES

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_DESCRIPTION_LENGTH = 1024  # GitHub's limit
_MOST_RESULTS = 5000  # that GitHub shows. It rejects a file with over 25,000
# GitHub refuses the whole file if one result has no location.
_NO_FILE = "no-source-file"
_FINGERPRINTS = ("primaryLocationLineHash", "compliance/v1")  # GitHub reads only the first


def render(report: Run) -> str:
    """One result for each cause."""
    groups = by_cause(pair for pair in findings_in(report.results) if not pair[1].expected)
    groups.sort(key=lambda group: group.finding.severity != "error")
    found = [group.as_one() for group in groups[:_MOST_RESULTS]]
    examples = {finding.rule: finding for _, finding in found}
    names = sorted(examples)
    seen: Counter[str] = Counter()
    results = []
    for result, finding in found:
        identity = _identity(result, finding)
        seen[identity] += 1
        entry = {
            "ruleId": visible(finding.rule),
            "ruleIndex": names.index(finding.rule),
            "level": finding.severity,
            "message": _message(_explanation(result, finding)),
            "locations": [_location(finding)],
            "partialFingerprints": dict.fromkeys(_FINGERPRINTS, f"{identity}:{seen[identity]}"),
        }
        results.append(entry)
    driver = {"name": paths.DISTRIBUTION, "rules": [_rule(examples[name]) for name in names]}
    run = {
        "tool": {"driver": driver | ({"version": v} if (v := paths.installed_version()) else {})},
        "invocations": [_invocation(report, len(groups) - len(found))],
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": {"torch": report.torch, "seed": report.seed},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(finding: Finding) -> dict[str, object]:
    name = visible(finding.rule)
    # A report from a newer version may name a rule that this one lacks.
    rule = RULES.get(finding.rule)
    return {
        "id": name,
        "shortDescription": _message((rule.summary if rule else name)[:_DESCRIPTION_LENGTH]),
        "fullDescription": _message((rule.explanation if rule else name)[:_DESCRIPTION_LENGTH]),
        "help": _message(rule.help if rule else finding.help or finding.message),
        "defaultConfiguration": {"level": (rule or finding).severity},
    }


def _invocation(report: Run, left_out: int) -> dict[str, object]:
    """What fails the gate without being a finding."""
    problems = [
        f"{result.status}: {wording.case_name(result)}: {result.reason or wording.NO_REASON}"
        for result in filter(wording.needs_reason, report.results)
    ][:_MOST_RESULTS]
    if left_out:
        problems.append(
            f"{wording.plural(left_out, 'more cause')} did not fit; see the JSON report"
        )
    if caveat := wording.caveat(report):
        problems.append(caveat)
    unchecked = any(result.status in ("error", "crashed") for result in report.results)
    notes = [{"level": "error", "message": _message(problem)} for problem in problems]
    return {"executionSuccessful": not (caveat or unchecked), "toolExecutionNotifications": notes}


def _explanation(result: Result, finding: Finding) -> str:
    remarks = [f"{label}: {text}" for label, text in wording.remarks(finding)]
    return "\n".join([f"{wording.case_name(result)}: {finding.message}", *remarks])


def _message(text: str) -> dict[str, str]:
    # Even in a plain-text message, SARIF reads {0} as a placeholder and [label](target) as a link.
    text = re.sub(r"[{}]", r"\g<0>\g<0>", text)
    return {"text": re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", visible_block(text))}


def _location(finding: Finding) -> dict[str, object]:
    region = dict.fromkeys(("startLine", "endLine"), finding.line or 1)
    if finding.line and finding.columns:
        region.update(startColumn=finding.columns[0] + 1, endColumn=finding.columns[1] + 1)
    physical = {"artifactLocation": {"uri": _uri(finding.file)}, "region": region}
    location: dict[str, object] = {"physicalLocation": physical}
    if finding.function:
        name = visible(finding.function)
        location["logicalLocations"] = [{"fullyQualifiedName": name, "kind": "function"}]
    return location


def _uri(file: str | None) -> str:
    if not file:
        return _NO_FILE
    file = visible(file)
    if relative := paths.from_repository(file):
        return quote(relative)
    return Path(os.path.abspath(file)).as_uri()


def _identity(result: Result, finding: Finding) -> str:
    """A key that survives moved lines, reworded messages, and more ops that the cause breaks."""
    file = paths.from_repository(finding.file) if finding.file else result.op
    cause = (finding.rule, file, finding.function, (finding.source or "").strip())
    return hashlib.sha256(json.dumps(cause).encode()).hexdigest()[:32]
