"""JUnit XML in pytest's dialect: one test case for each result."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from compliance.diagnostics import text, wording
from compliance.diagnostics.escaping import visible, visible_lines
from compliance.model import Result, Run, Status

# The element and its type attribute.
_OUTCOMES: dict[Status, tuple[str, str]] = {
    "failed": ("failure", "failed"),
    "xpassed": ("failure", "xpassed"),
    "error": ("error", "error"),
    "crashed": ("error", "crashed"),
    "skipped": ("skipped", "pytest.skip"),
    "xfailed": ("skipped", "pytest.xfail"),
}


def render(report: Run) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="compliance")
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="torch", value=visible(report.torch))
    SubElement(properties, "property", name="seed", value=str(report.seed))
    suite.extend([_test_case(result) for result in report.results])
    if caveat := wording.caveat(report):
        # Without it, a CI server would show an interrupted run as green.
        run = SubElement(suite, "testcase", classname="compliance", name="run")
        SubElement(run, "error", type="incomplete", message=caveat)
    counted = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for count, path in counted.items():
        suite.set(count, str(len(suite.findall(f"testcase{path}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _test_case(result: Result) -> Element:
    name = visible(f"{result.check}[{result.device}-{result.dtype}]")
    case = Element("testcase", classname=visible(result.op), name=name)
    details = text.render_result(result)
    if result.status in _OUTCOMES:
        tag, kind = _OUTCOMES[result.status]
        SubElement(case, tag, type=kind, message=_headline(result)).text = details
    elif details:
        SubElement(case, "system-out").text = details
    return case


def _headline(result: Result) -> str:
    if result.reason:
        causes = [result.reason]
    elif result.status == "xfailed":
        causes = [finding.reason for finding in result.findings if finding.reason]
    else:
        causes = [f"{f.rule}: {f.message}" for f in result.findings if wording.level(f) == "error"]
    first_lines = dict.fromkeys(visible_lines(cause)[0] for cause in causes)
    return "; ".join(first_lines) or wording.NO_REASON
