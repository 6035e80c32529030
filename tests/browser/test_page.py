import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from compliance.checklist import SYSTEMS
from compliance.model import Branch, FileLines, Finding, Result

FAULT = Finding(
    rule="mixed-inplace",
    message="mul_ writes a subclass",
    file="losses.py",
    line=17,
    source="    grad = a.mul_(target) + 1",
    columns=(11, 25),
    help="use mul",
)
KNOWN = Finding(rule="item", message="a value is read", expected=True, reason="repaired upstream")
WARNING = Finding(rule="from-the-future", severity="warning", message="nonzero reads values")


def result(op, check="forward", status="passed", device="cpu", **fields):
    return Result(op=op, check=check, device=device, dtype="float32", status=status, **fields)


RESULTS = (
    result("abs", "backward", "skipped", reason="nothing to differentiate"),
    result("abs"),
    result("gelu", "backward", "xfailed", findings=(KNOWN,)),
    result("loss"),
    result("loss", "backward", "failed", findings=(FAULT,)),
    result("mask", findings=(WARNING,)),
)


def test_the_worst_result_comes_first_and_is_open(show, one, texts):
    show(*RESULTS)
    assert one("#verdict").text == "The gate fails"
    assert not one("#caveat").is_displayed()
    assert texts("thead th") == ["op", "forward", "backward"]
    assert texts("tbody tr") == [
        "loss\tpassed\tfailed",
        "mask\twarning\t·",
        "gelu\t·\txfailed",
        "abs\tpassed\tskipped",
    ]
    assert one("#detail mark").text == "a.mul_(target)"
    assert "losses.py:17" in one("#detail").text
    Select(one("#order")).select_by_value("name")
    assert texts("tbody th") == ["abs", "gelu", "loss", "mask"]


def test_a_cell_shows_its_reason_and_has_a_link(show, one, browser):
    show(*RESULTS)
    one("td .skipped").click()
    assert "nothing to differentiate" in one("#detail").text
    one("td .xfailed").click()
    browser.refresh()
    assert "repaired upstream" in one("#detail").text


@pytest.mark.parametrize(
    ("query", "ops"),
    [("GEL", ["gelu"]), ("losses.py mul_", ["loss"]), ("upstream", ["gelu"]), ("(.*", [])],
)
def test_search(show, one, texts, query, ops):
    show(*RESULTS)
    one("body").send_keys("/")
    one(":focus").send_keys(query, Keys.ENTER)
    assert texts("tbody th") == texts("#detail h2") == ops
    assert one("#empty").is_displayed() == (not ops)


def test_filters_combine_and_clear(show, one, texts):
    show(*RESULTS)
    one("#statuses .failed").click()
    one("#statuses .warning").click()
    assert texts("tbody th") == ["loss", "mask"]
    assert texts("td .unmatched") == ["passed"]
    Select(one("#under")).select_by_value("forward")
    assert texts("tbody th") == ["mask"]
    one("#clear").click()
    assert one("#shown").text == "6 of 6 results"
    Select(one("#rule")).select_by_value("item")
    assert texts("tbody th") == ["gelu"]


def test_arrow_keys_step_over_empty_cells(show, one):
    show(*RESULTS)
    one("td .failed").send_keys(Keys.DOWN)
    assert one("#detail h2").text == "gelu"
    one(":focus").send_keys(Keys.DOWN, Keys.LEFT, Keys.LEFT)
    assert (one("#detail h2").text, one(":focus").text) == ("abs", "passed")


def test_each_device_has_its_own_row(show, one, texts):
    show(result("abs"), result("abs", status="crashed", device="cuda", reason="SIGSEGV"))
    assert [name.split() for name in texts("tbody th")] == [
        ["abs", "cuda", "float32"],
        ["abs", "cpu", "float32"],
    ]
    Select(one("#setting")).select_by_value("cpu float32")
    assert texts("tbody td") == ["passed"]


def test_users_text_stays_text(show, one, texts):
    text = "</script></pre><script>alert(1)</script><img src=x><!--<script> &amp; $style"
    fields = dict.fromkeys(("rule", "message", "file", "source", "help", "operator"), text)
    finding = Finding(**fields)
    show(result(text, text, "failed", reason=f"{text}\n\x1b", findings=(finding,)), torch=text)
    assert len(texts("script")) == 2
    assert texts("img") == []
    assert texts("tbody th") == texts("#detail h3") == texts("#detail dd") == [text]
    assert texts("#detail > pre") == [f"{text}\n\\x1b"]
    assert text in one("header").text


def test_two_thousand_ops_under_every_system(show, one, texts, browser):
    show(*(result(f"op{i}", system) for i in range(2000) for system in SYSTEMS))
    assert one("#verdict").text == "The gate passes"
    assert len(texts("td button")) == 200 * 14  # more are drawn as the table is scrolled
    browser.execute_script("location.hash = 'op=op1999&check=export&on=cpu+float32'")
    assert one("#detail h2").text == "op1999" == texts("tbody th")[-1]
    one("#q").send_keys("op42 export")
    assert one("#shown").text == "11 of 28,000 results"


def test_an_incomplete_or_empty_report_says_so(show, one):
    show(result("abs"), complete=False)
    assert "incomplete" in one("#caveat").text
    show()
    assert "nothing was checked" in one("#caveat").text.lower()


def test_it_follows_the_colour_scheme(show, one, browser):
    show(*RESULTS)
    colours = set()
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colours.add(one("body").value_of_css_property("background-color"))
    assert len(colours) == 2


def test_without_scripts_it_shows_the_text_report(show, one, browser):
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        show(*RESULTS)
        assert "error[mixed-inplace]: loss, backward" in one("#plain").text
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_the_view_by_cause_puts_the_widest_first_and_leads_to_its_ops(show, one, texts):
    shared = Finding(rule="item", message="`x` is read", file="util.py", line=3, help="use `where`")
    many = [
        result(f"op{n}", s, "failed", findings=(shared,))
        for n in range(3)
        for s in ("vmap", "fake")
    ]
    show(*RESULTS, *many)
    assert texts("thead th") == ["op", "forward", "backward", "vmap", "fake"]
    Select(one("#view")).select_by_value("cause")
    assert not one("table").is_displayed()
    assert texts("#list b") == ["3 ops", "1 op", "1 op", "1 op"]
    assert texts("#detail :is(h3, dd) code") == ["x", "where"]
    assert texts("#detail li code") == ["op0", "op1", "op2"]
    Select(one("#under")).select_by_value("backward")
    assert texts("#list .badge") == ["mixed-inplace", "item"]
    one("#detail li a").click()
    assert one("table").is_displayed() and not one("#list").is_displayed()
    assert texts("#detail h2") == ["loss"]


def test_the_address_holds_the_filters_the_view_and_what_is_open(show, one, texts, browser):
    show(*RESULTS)
    Select(one("#view")).select_by_value("cause")
    Select(one("#under")).select_by_value("backward")
    one("#list li:last-child button").click()
    before, address = texts("main, #filters"), browser.current_url
    browser.get("about:blank")
    browser.get(address)
    assert texts("main, #filters") == before and "repaired upstream" in one("#detail").text
    assert Select(one("#under")).first_selected_option.text == "backward"
    browser.get(address.replace("cause=item", "cause=gone"))
    assert one("#detail").text.startswith("This address names nothing")


def test_back_goes_to_the_finding_before(show, one, browser):
    show(*RESULTS)
    for selector in ("td .xfailed", "td .skipped", "td .warning"):
        one(selector).click()
    for op in ("abs", "gelu", "loss"):
        browser.back()
        assert one("#detail h2").text == op


def test_what_was_not_checked_has_a_view(show, one, texts):
    branch = Branch("lib/a.py", 4, 5, "if smoothing > 0", only_raises=False)
    lines = FileLines("lib/a.py", (2, 3), (4, 5), ())
    uncalled = result("lib.g", status="skipped", reason="not called: no", skip_kind="not-called")
    show(result("lib.f", branches=(branch,), lines=(lines,)), uncalled, scanned=("lib",))
    assert one("h1").text == "Compliance of lib"
    assert one("#covered").text == "called 1 of 2 public callables · reached 2 of 4 lines (50%)"
    assert "passed*" in texts("td") and one("#legend").text.startswith("* passed, but")
    Select(one("#view")).select_by_value("unchecked")
    assert texts("#list .badge") == ["skipped", "not reached"]
    assert "not called: no" in one("#detail").text
    one("#list button").send_keys(Keys.DOWN)
    assert "lib/a.py:4-5 if smoothing > 0" in one("#detail").text


def test_a_cause_shows_each_distinct_help(show, one, texts):
    helps = {"vmap": "use mul", "grad": "use mul", "dtensor": "gather first"}
    show(*(result("f", s, "failed", findings=(replace(FAULT, help=h),)) for s, h in helps.items()))
    Select(one("#view")).select_by_value("cause")
    assert texts("dd.help") == ["for vmap, grad: use mul", "for dtensor: gather first"]


def test_counts_totals_and_order_follow_the_filter(show, one, texts):
    failing = {"a": ("fake", "meta"), "b": ("vmap",)}
    show(
        *(
            result(op, it, "failed", findings=(FAULT,)) if it in failing[op] else result(op, it)
            for op in failing
            for it in ("vmap", "fake", "meta")
        )
    )
    assert (texts("tbody th"), texts("tfoot td")) == (["a", "b"], ["1", "1", "1"])
    Select(one("#under")).select_by_value("vmap")
    assert (texts("tbody th"), texts("tfoot td")) == (["b", "a"], ["1", "0", "0"])
    assert texts("#statuses b") == ["1", "1"]


@pytest.mark.parametrize("width", [1280, 390])
def test_every_column_and_the_opened_detail_are_in_view(show, one, browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    script = "const it = arguments[0].getBoundingClientRect(); return [it.right, it.bottom]"
    names = [f"lib.losses.mutual_information.NormalizedMutualInformation{n}" for n in range(40)]
    checks = ("forward", "backward", "forward_ad", *SYSTEMS)
    try:
        others = (result(op, check) for op in (*names, "lib.other") for check in checks[:-1])
        show(*others, result(names[0], checks[-1], "failed", findings=(FAULT,)))
        right, _ = browser.execute_script(script, one("td .failed"))
        assert right <= browser.execute_script(script, one("#matrix"))[0] <= width
        one("td .failed").click()
        right, bottom = browser.execute_script(script, one("#detail h3"))
        assert right <= width and bottom <= 800
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_errors_come_before_warnings(show, texts):
    show(result("f", status="failed", findings=(WARNING, KNOWN, FAULT)))
    assert [it.partition("[")[0] for it in texts("article .badge")] == [
        "error",
        "warning",
        "expected",
    ]


def test_an_op_is_found_by_the_name_that_its_package_exports(show, one, texts):
    show(result("lib.impl.f", aliases=("lib.criterion",)), result("lib.g"))
    one("#q").send_keys("lib.criterion")
    assert texts("#detail h2") == ["lib.impl.f"]


@pytest.mark.parametrize("status", ["crashed", "error", "xfailed", "xpassed"])
def test_each_status_shows_with_its_reason(show, one, texts, status):
    show(result("f", status=status, reason="because", cached=status == "xfailed"))
    assert texts("tbody td") == texts("#detail .badge") == [status]
    assert texts("#detail pre") == ["because"]
    assert ("reused" in one("#detail").text) == (status == "xfailed")
    assert one("#verdict").text == f"The gate {'passes' if status == 'xfailed' else 'fails'}"


def test_a_copied_rerun_command_runs(one, browser, tmp_path):
    def run(*words):
        return subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True)

    (tmp_path / "lib.py").write_text("def f(x): return x * x.sum().item()\ndef g(x): return x")
    run("compliance", "scan", "lib", "--checks=none", "--under=vmap", "--html=report.html")
    browser.get((tmp_path / "report.html").as_uri())
    one(".copy").click()
    one("#q").send_keys(Keys.CONTROL, "v")
    again = run(*shlex.split(one("#q").get_property("value")))
    assert again.returncode == 1 and b"\n1 failed (1 op" in again.stdout
