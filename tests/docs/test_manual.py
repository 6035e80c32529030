"""Runs the manual's examples, and follows its links."""

import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch

import compliance
from compliance.rules import OF_PRODUCTION, OF_SUBCLASSES, RULES
from opinfo import OpInfo, SampleInput, protocol

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, flags=re.MULTILINE | re.DOTALL)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@named([page for page in PAGES if blocks(page.read_text(), "python")])
def test_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page.read_text(), "python")))
    finished = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr


def links_in(text):
    """Each is a path, which is empty within a page, and an anchor."""
    prose = re.sub(r"^```.*?^```$", "", text, flags=re.MULTILINE | re.DOTALL)
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)


def anchors_in(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@named(
    [
        page
        for page in (*PAGES, *ROOT.glob("C*.md"), *ROOT.glob("reports/*.md"))
        if links_in(page.read_text())
    ]
)
def test_links_lead_somewhere(page):
    for path, anchor in links_in(page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def figures_in(text):
    without_targets = re.sub(r"\]\([^)]*\)", "]", text)
    return set(re.findall(r"(?<![\w.])\d+(?:[.,]\d+)*%?", without_targets))


def test_the_readmes_figures_stand_on_the_pages_that_they_link_to():
    section = (ROOT / "README.md").read_text().split("\n## Figures\n")[1].split("\n## ")[0]
    claims = [claim for claim in re.split(r"\n- |\n\n|\n(?=\|)", section) if figures_in(claim)]
    assert claims
    for claim in claims:
        pages = " ".join((ROOT / path).read_text() for path, _ in links_in(claim) if path)
        assert figures_in(claim) <= figures_in(pages), claim


@pytest.fixture(scope="module")
def repairs(tmp_path_factory):
    """The `before` and `after` of each section about a rule, and its system or op."""
    found = {}
    for page, third in (("rules", "under"), ("causes", "under"), ("subclass-rules", "op")):
        preamble, *sections = (ROOT / "docs" / f"{page}.md").read_text().split("\n## ")
        page = page.replace("-", "_")
        module = sys.modules[f"manual_{page}"] = types.ModuleType(f"manual_{page}")  # for Dynamo
        names = vars(module)
        exec("".join(blocks(preamble, "python")), names)
        for section in (it for it in sections if it.split()[0] in RULES):
            exec(*blocks(section, "python"), names)
            found[section.split()[0]] = [names.pop(it, None) for it in ("before", "after", third)]
    return found


def rules_broken_by(example):
    if not isinstance(example, OpInfo):
        count = getattr(example, "_init_fn", example).__code__.co_argcount
        args = [torch.tensor([-1.0, 2.0, 3.0], requires_grad=True) for _ in range(count)]
        example = OpInfo("example", example, lambda make: [SampleInput(*args)])
    report = compliance.run([example], checks=["all"])
    return report.ok, {finding.rule for finding in report.findings}


@pytest.mark.parametrize("rule", OF_SUBCLASSES)
def test_each_repair_of_a_subclass_works(rule, repairs):
    before, after, op = repairs[rule]
    ops = [it for it in protocol.OPS if it.name == op]
    ops = ops or OpInfo("example", op, lambda make: [SampleInput(make(3))])
    faulty, repaired = (
        compliance.run(ops, checks="none", under=compliance.Subclass("mine", it, lambda t: t.inner))
        for it in (before, after or sys.modules["manual_subclass_rules"].Boxed)
    )
    assert rule in {finding.rule for finding in faulty.findings}, str(faulty)
    assert [result.status for result in repaired.results] == ["passed"], str(repaired)
    assert rule not in {finding.rule for finding in repaired.findings}


# tests/systems/test_production_help.py has the rules of the production systems.
@pytest.mark.parametrize("rule", sorted(RULES.keys() - OF_SUBCLASSES - {*OF_PRODUCTION}))
def test_each_repair_works(rule, repairs):
    before, after, under = repairs[rule]
    if rule == "recompiles" and torch.__version__ < "2.7":
        pytest.skip("this torch makes a symbol of a module's int")
    if under is None:
        assert rule in rules_broken_by(before)[1]
        assert rules_broken_by(after) == (True, set())
        return
    x = torch.tensor([-1.0, 2.0, 3.0], requires_grad=True)
    faulty, repaired = (
        compliance.check(f, [x], checks="none", under=under) for f in (before, after)
    )
    assert [finding.rule for finding in faulty.findings] == [rule], str(faulty)
    assert [result.status for result in repaired.results] == ["passed"], str(repaired)
    if rule not in ("inplace-random", "recompiles"):
        torch.testing.assert_close(after(x), before(x))


def test_the_production_rules_are_listed():
    table = (ROOT / "docs/causes.md").read_text().split("## Under the production systems")[1]
    assert {*OF_PRODUCTION} <= set(re.findall(r"`([\w-]+)`", table))


def readme_and_output(language, *arguments):
    command = [sys.executable, "-m", "compliance", *arguments]
    environment = os.environ | {"COLUMNS": "100"}
    finished = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    (shown,) = blocks((ROOT / "README.md").read_text(), language)
    return shown, finished.stdout


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 has no columns to underline")
@pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="it shows torch 2.13's verdicts"
)
def test_the_readme_shows_the_real_scan():
    options = "--under=all,production", "--no-cache"
    shown, printed = readme_and_output("text", "scan", "examples/imaging.py", *options)
    assert shown.replace("2.13.0+cpu", torch.__version__) == printed


def test_the_readme_shows_the_real_patch():
    shown, printed = readme_and_output("diff", "fix", "--scan", "examples/imaging.py", "--diff")
    assert shown in printed
