"""The gate on a real scan, as a library changes."""

import json
import subprocess
import sys

SCALE = """
def scale(x: torch.Tensor, normalize: bool = False, never: bool = False):
    assert not never
    return x / x.abs().max().item() if normalize else x * 2
"""
SOURCES = {
    "branch": SCALE,
    "repaired": SCALE,
    "unimported": SCALE,
    "removed": SCALE,
    "sound": "def double(x: torch.Tensor):\n    return x * 2",
    "plots": "import a_package_that_is_not_installed",
}


def test_only_a_repair_or_a_removal_drops_an_entry(project):
    def scan(*flags, **sources):
        for name, source in sources.items():
            (project.root / f"lib/{name}.py").write_text(f"import torch\n{source}\n")
        line = "-B -m compliance scan lib --checks forward --under none -j 1 --json report.json"
        done = subprocess.run(
            [sys.executable, *line.split(), *flags], capture_output=True, text=True
        )
        results = json.loads((project.root / "report.json").read_text())["results"]
        return done, {it["op"].split(".")[1]: it["status"] for it in results}

    (project.root / "lib").mkdir()
    assert scan("--accept", "--reason=old", __init__="", **SOURCES)[0].returncode == 0
    done, statuses = scan(
        branch=SCALE.replace("abs()", "abss()"),
        repaired=SCALE.replace(".item()", ""),
        unimported=SCALE.replace("):", ")"),
        removed="",
        sound=SOURCES["sound"].replace("x * 2", "x.abss()"),
    )
    errors = dict.fromkeys(("branch", "unimported", "sound"), "error")
    assert statuses == {**errors, "repaired": "xpassed", "plots": "skipped"}
    assert "no longer finds: lib.removed.scale;" in done.stderr
    done, statuses = scan("--accept", "--reason=new")
    assert (done.returncode, statuses["sound"], statuses["repaired"]) == (1, "skipped", "passed")
    assert [it["op"] for it in project.entries()] == ["lib.branch.scale", "lib.unimported.scale"]
