from xml.etree import ElementTree

from compliance.writers import junit


def suite_of(report):
    return ElementTree.fromstring(junit.render(report).encode()).find("testsuite")


def test_each_status_has_its_outcome(every_status):
    suite = suite_of(every_status)
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["10", "2", "2", "3"]
    outcomes = {
        case.get("classname"): [(part.tag, part.get("type"), part.get("message")) for part in case]
        for case in suite.iter("testcase")
    }
    assert outcomes == {
        "bce": [("failure", "failed", "mixed-inplace: mul_ writes a subclass into a plain tensor")],
        "select": [("system-out", None, None)],
        "relu": [],
        "rrelu": [("system-out", None, None)],
        "gelu": [("skipped", "pytest.xfail", "known")],
        "elu": [("failure", "xpassed", "delete entry 2")],
        "broken": [("error", "error", "sample 1 raises")],
        "segv": [("error", "crashed", "SIGSEGV")],
        "argmax": [("skipped", "pytest.skip", "nothing to differentiate")],
        "argmin": [("skipped", "pytest.skip", "nothing to differentiate")],
    }
    assert "--> losses.py:17 in Bce.backward" in suite.findtext("testcase/failure")
    assert suite.find("testcase[@classname='segv']").get("name") == "backward[cuda-float16]"


def test_an_incomplete_or_empty_run_is_not_green(build):
    assert suite_of(build.report(build.result("passed"))).get("errors") == "0"
    assert suite_of(build.report(build.result("passed"), complete=False)).get("errors") == "1"
    assert suite_of(build.report()).get("errors") == "1"


def test_users_text_stays_text(hostile):
    suite = suite_of(hostile)
    assert suite.find(".//script") is None
    assert "<script>alert(1)</script>" in suite.find("testcase").get("classname")
    assert r"\x1b[31m\x00" in suite.findtext("testcase/failure")
