import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from compliance.model import Finding, Result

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


@pytest.fixture
def one(browser):
    return lambda selector: browser.find_element("css selector", selector)


@pytest.fixture
def texts(browser):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText)"
    return lambda selector: browser.execute_script(script, selector)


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
    Select(one("#check")).select_by_value("forward")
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
    assert texts("td") == ["passed"]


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


def test_two_thousand_results(show, one, texts):
    checks = ("forward", "backward", "forward_ad")
    show(*(result(f"op{i}", check) for i in range(700) for check in checks))
    assert one("#verdict").text == "The gate passes"
    assert len(texts("td button")) == 2100
    one("tbody tr:last-child button").click()
    assert one("#detail h2").text == "op699"
    one("#search").send_keys("op42 backward")
    assert one("#shown").text == "11 of 2,100 results"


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
    assert texts("#causes b") == ["3 ops", "1 op", "1 op", "1 op"]
    assert texts("#detail :is(h3, dd) code") == ["x", "where"]
    assert texts("#detail li code") == ["op0", "op1", "op2"]
    Select(one("#check")).select_by_value("backward")
    assert texts("#causes .badge") == ["mixed-inplace", "item"]
    one("#detail li a").click()
    assert one("table").is_displayed() and not one("#causes").is_displayed()
    assert texts("#detail h2") == ["loss"]
