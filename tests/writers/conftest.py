import pytest

from compliance.model import Finding, Result
from compliance.report import Report


class Build:
    """Records with everything filled in but what a test is about."""

    @staticmethod
    def finding(**fields):
        example = {
            "rule": "mixed-inplace",
            "operator": "aten.mul_.Tensor",
            "wrapped": ("target",),
            "file": "losses.py",
            "line": 17,
            "function": "Bce.backward",
            "message": "mul_ writes a subclass into a plain tensor",
            "source": "        grad = (input.sigmoid() - 1).mul_(target)",
            "columns": (15, 49),
            "when": "`target` is a subclass and `input` is plain",
            "sample": 3,
            "help": "use the out-of-place `mul`",
            "rerun": "compliance check losses.py:bce --checks backward --sample 3",
        }
        return Finding(**example | fields)

    @staticmethod
    def result(status, *findings, **fields):
        example = {"op": "bce", "check": "backward", "device": "cpu", "dtype": "float32"}
        return Result(status=status, findings=findings, **example | fields)

    @staticmethod
    def report(*results, **fields):
        return Report(results=results, **{"torch": "2.13.0", "seed": 0} | fields)

    def failure(self, **fields):
        return self.report(self.result("failed", self.finding(**fields)))


@pytest.fixture
def build():
    return Build()


@pytest.fixture(autouse=True)
def _empty_repository(tmp_path, monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def every_status(build):
    warning = Finding(rule="data-dependent", severity="warning", message="nonzero reads values")
    expected = Finding(
        rule="item",
        message="a value is read",
        function="GeluBackward0",
        expected=True,
        reason="known",
    )
    return build.report(
        build.result("failed", build.finding(notes=("2 more samples hit it",))),
        build.result("passed", warning, op="select"),
        build.result("passed", op="relu"),
        build.result("passed", op="rrelu", reason="values are not compared"),
        build.result("xfailed", expected, op="gelu"),
        build.result("xpassed", op="elu", reason="delete entry 2"),
        build.result("error", op="broken", reason="sample 1 raises\nValueError: no"),
        build.result("crashed", op="segv", device="cuda", dtype="float16", reason="SIGSEGV"),
        build.result("skipped", op="argmax", reason="nothing to differentiate"),
        build.result("skipped", op="argmin", reason="nothing to differentiate"),
    )


@pytest.fixture
def hostile(build):
    """A report with markup and commands of every format in every text field."""
    text = (
        "::error::a </script><script>alert(1)</script> | [red]b[/red] `c` ``` *d* _e_ [f](g) "
        "&amp; ]]> $x\n::error::h\r::warning::i\n  ::stop-commands::j\n```\n# k\n"
        "##[error]l \x1b[31m\x00\x07\x85\u2028\u202e\ud800\uffff 100%0A"
    )
    names = ("rule", "operator", "file", "function", "message", "source", "when", "help", "rerun")
    fields = dict.fromkeys(names, text) | {"notes": (text,)}
    case = dict.fromkeys(("op", "check", "device", "dtype", "reason"), text)
    statuses = ("passed", "skipped", "skipped", "xpassed", "error", "crashed")
    return build.report(
        build.result("failed", build.finding(**fields), **case),
        build.result("xfailed", build.finding(expected=True, reason=text, **fields), **case),
        *(build.result(status, **case) for status in statuses),
        torch=text,
        shard=text,
    )
