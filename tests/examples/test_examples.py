"""Every way of writing an op: the example's fault is found and named, and its repair passes."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import compliance

EXAMPLES = Path(__file__).parents[2] / "examples"
FAULTS = {
    "bce_with_logits.py": ("backward", "mixed-inplace", "Bce.backward", "target", "mul_(target)"),
    "python_function.py": ("forward", "item", "clip_norm", "x", "norm > limit"),
    "setup_context_function.py": ("forward_ad", "mixed-inplace", "Cube.jvp", "x.tangent", "*="),
    "module.py": ("forward", "mixed-inplace", "Affine.forward", "bias", "add_(self.bias)"),
    "custom_op.py": ("backward", "data-access", "backward", "x", ".numpy("),
}


@pytest.mark.parametrize("name", FAULTS)
def test_python_example(name):
    check, rule, function, wrapped, code = FAULTS[name]
    example = runpy.run_path(str(EXAMPLES / name))
    (failed,) = [r for r in compliance.run([example["faulty"]]).results if not r.ok]
    (finding,) = failed.findings
    assert (failed.check, finding.rule, finding.function) == (check, rule, function)
    assert finding.wrapped == (wrapped,)
    assert code in (EXAMPLES / name).read_text().splitlines()[finding.line - 1]

    repaired = compliance.run([example["repaired"]], checks=[check, "gradcheck"])
    assert [result.status for result in repaired.results] == ["passed", "passed"], str(repaired)


def test_cpp_extension(tmp_path):
    # torch looks for ninja on PATH, and the environment need not be activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    target = EXAMPLES / "cpp_extension" / "cpp_ops.py"
    finished = subprocess.run(
        [sys.executable, "-m", "compliance", "check", target, "-v", "--json=report.json"],
        env={**os.environ, "PATH": path, "TORCH_EXTENSIONS_DIR": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 1, finished.stderr
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert {result["status"] for result in results} == {"passed", "failed"}
    found = {
        r["op"]: (r["check"], f["rule"], *f["wrapped"]) for r in results for f in r["findings"]
    }
    assert found == {
        "gate": ("forward", "mixed-inplace", "weight"),
        "guarded_gate": ("forward", "mixed-inplace", "weight"),
        "scale_by_first": ("forward", "data-access", "weight"),
    }
    assert "scale_by_first reads a subclass's memory directly" in finished.stdout
    if sys.platform == "linux":
        assert "the C++ function composites::guarded_gate" in finished.stdout
