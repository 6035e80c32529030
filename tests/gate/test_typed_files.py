import re

import pytest

from compliance import UsageError
from compliance.options import Tolerance
from compliance.project.config import find_config

ENTRY = '[[expected]]\nop = "bce"\ncheck = "backward"\nrule = "item"\nreason = "why"\n'


def test_an_untidy_file_reads_as_the_clean_one(project):
    text = '\ufeffFormat = 1\n[[Expected]]\nOP = " bce "\nCheck = "Forward-AD "\n'
    text += 'rule = " Mixed_Inplace"\nreason = " Why "\n'
    project.file.write_bytes(text.replace("\n", "\r\n").encode())
    (entry,) = project.gate().listed
    assert (entry.op, entry.check, entry.rule) == ("bce", "forward_ad", "mixed-inplace")
    assert entry.reason == "Why"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nnew_key = 1", "format 2 is newer"),
        ('format = "one"', "`format` must be the number 1"),
        ("[[expected\n", "not valid TOML"),
        (ENTRY + 'op = "elu"', "not valid TOML"),
        (ENTRY + 'OP = "elu"', "`op` is given twice"),
        (ENTRY.replace("[[expected]]", "[expected]"), "double brackets"),
        (ENTRY.replace("expected", "expect"), "did you mean 'expected'"),
        ("expected = [1]", "entry 1: must be a table"),
        (ENTRY + ENTRY.replace("item", "itme"), "entry 2 (op 'bce'): unknown rule 'itme'; did you"),
        (ENTRY.replace("backward", "bakward"), "did you mean 'backward'"),
        (ENTRY.replace('"why"', '" "'), "`reason` is required"),
        (ENTRY.replace('op = "bce"\n', ""), "entry 1: `op` is required"),
        (ENTRY + "line = 17", "unknown key 'line'"),
        (ENTRY + "count = 0", "`count` must be"),
        (ENTRY + 'function = ""', "`function` is empty"),
        (ENTRY + 'torch = "2.13"', "version range"),
        (ENTRY + 'device = "gpu"', "unknown device 'gpu'"),
        (ENTRY + 'dtype = "float33"', "did you mean 'float32'"),
    ],
)
def test_mistakes_name_the_file_entry_and_cause(project, text, message):
    project.file.write_text(text)
    with pytest.raises(UsageError, match=f"^expected-failures.toml: .*{re.escape(message)}"):
        project.gate()


def test_another_encoding_is_refused(project):
    project.file.write_text(ENTRY, encoding="utf-16")
    with pytest.raises(UsageError, match="save the file as UTF-8"):
        project.gate()


def test_settings_are_found_from_a_subfolder_and_cleaned(project):
    text = """\ufeff[Tool.Compliance]
    Targets = [" ops.py "]
    checks = ["Forward-AD", " forward"]
    severity = { Out_Call = " ERROR" }
    tolerances.Half = { RTOL = 1e-2, atol = 0 }
    """
    (project.root / "pyproject.toml").write_bytes(text.replace("\n", "\r\n").encode())
    config = find_config(project.root / "tests" / "unit")
    assert config.root == project.root
    assert (config.targets, config.checks) == (("ops.py",), ("forward", "forward_ad"))
    assert config.severity == {"out-call": "error"}
    assert config.tolerances == {"float16": Tolerance(0.01, 0.0)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('target = ["a.py"]', "did you mean 'targets'"),
        ("targets = [1]", "targets: must be a list"),
        ("checks = []", "checks: no check is selected"),
        ('checks = ["forwards"]', "checks: unknown check"),
        ('severity = "error"', "severity: must be a table"),
        ('severity.itme = "error"', "did you mean 'item'"),
        ('severity.item = "off"', "item: unknown severity 'off'"),
        ('severity = {out-call = "error", out_call = "warning"}', "`out-call` is given twice"),
        ("tolerances.float32 = {rtol = 1}", "float32: `atol` is required"),
        ("tolerances.float32 = {rtol = nan, atol = 0}", "`rtol` must be a number"),
    ],
)
def test_mistakes_in_settings_name_the_key(project, line, message):
    (project.root / "pyproject.toml").write_text(f"[tool.compliance]\n{line}\n")
    with pytest.raises(UsageError, match=rf"^pyproject.toml: \[tool.compliance\]: .*{message}"):
        find_config()
