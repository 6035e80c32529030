"""What the layers contract cannot say: that it names everything, and that no folder has a cycle."""

import graphlib
from pathlib import Path

import pytest
import tomlkit

ROOT = Path(__file__).parents[2]


def test_the_contract_names_every_folder_and_module():
    contract, _ = tomlkit.parse((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    named = {name.strip() for row in contract["layers"] for name in row.split("|")}
    files = (ROOT / "compliance").rglob("*.py")
    parts = {file.relative_to(ROOT).with_suffix("").parts[1] for file in files} - {"__init__"}
    assert named == {"opinfo", "subclasses", *(f"compliance.{part}" for part in parts)}
    assert "ignore_imports" not in contract


def test_no_files_import_each_other():
    grimp = pytest.importorskip("grimp", reason="it comes with import-linter")
    graph = grimp.build_graph("compliance", "opinfo", "subclasses", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
