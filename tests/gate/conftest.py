import pytest
import tomlkit

from compliance.gate.verdicts import Gate
from compliance.model import Finding, Result
from opinfo import OpInfo

ENTRY = {"op": "bce", "check": "backward", "rule": "mixed-inplace", "reason": "old"}


class Project:
    """A folder with an expected-failures file, and results as the engine would give them."""

    def __init__(self, root):
        self.root = root
        self.file = root / "expected-failures.toml"

    def expect(self, *entries):
        tables = [{**ENTRY, **entry} for entry in entries]
        self.file.write_text(tomlkit.dumps({"format": 1, "expected": tables}))

    def entries(self):
        return tomlkit.parse(self.file.read_text("utf-8-sig")).unwrap().get("expected", [])

    def gate(self, names=("bce", "elu"), declared=(), **options):
        ops = [OpInfo(name, abs, lambda make: (), expected_failures=declared) for name in names]
        return Gate(options.pop("path", self.file), ops, **options)

    @staticmethod
    def finding(**fields):
        usual = {"rule": "mixed-inplace", "operator": "aten.mul_.Tensor", "message": "mul_"}
        place = {"file": "losses.py", "line": 17, "function": "Bce.backward"}
        return Finding(**{**usual, **place, **fields})

    @staticmethod
    def result(*findings, **fields):
        failed = any(finding.severity == "error" for finding in findings)
        usual = {"op": "bce", "check": "backward", "device": "cpu", "dtype": "float32"}
        outcome = {"status": "failed" if failed else "passed", "samples": 3, "findings": findings}
        return Result(**{**usual, **outcome, **fields})


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
