import os
import shutil

import pytest
from selenium import webdriver

from compliance.report import Report
from compliance.writers import html

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--window-size=1400,900",
)


def find(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    pytest.fail(f"the browser tests need {names[0]} on PATH", pytrace=False)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = find("chromium", "chromium-browser", "google-chrome")
    for flag in (*FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(options, webdriver.ChromeService(find("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report of the given results. A script error or a blocked request fails the test."""

    def show(*results, **fields):
        report = Report(results=results, **{"torch": "2.13.0", "seed": 0} | fields)
        path = tmp_path / "report.html"
        path.write_text(html.render(report), encoding="utf-8")
        browser.get(path.as_uri())

    yield show
    assert browser.get_log("browser") == []


@pytest.fixture
def one(browser):
    return lambda selector: browser.find_element("css selector", selector)


@pytest.fixture
def texts(browser):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText)"
    return lambda selector: browser.execute_script(script, selector)
