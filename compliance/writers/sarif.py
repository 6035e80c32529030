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
from compliance.model import Finding, Result, Run, case_key
from compliance.project import paths
from compliance.rules import RULES

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_DESCRIPTION_LENGTH = 1024  # GitHub's limit
# GitHub refuses the whole file if one result has no location.
_NO_FILE = "no-source-file"
_FINGERPRINTS = ("primaryLocationLineHash", "compliance/v1")  # GitHub reads only the first


def render(report: Run) -> str:
    found = [(r, finding) for r in report.results for finding in r.findings if not finding.expected]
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
        "invocations": [_invocation(report)],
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


def _invocation(report: Run) -> dict[str, object]:
    """What fails the gate without being a finding."""
    problems = [
        f"{result.status}: {wording.case_name(result)}: {result.reason or wording.NO_REASON}"
        for result in filter(wording.needs_reason, report.results)
    ]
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
    """A key that survives moved lines and reworded messages."""
    case = case_key(result)
    cause = (finding.rule, finding.operator, finding.function, (finding.source or "").strip())
    return hashlib.sha256(json.dumps([case, cause]).encode()).hexdigest()[:32]
