"""The share of a corpus of faulty functions that `compliance fix` repairs.

    python benchmarks/repairs.py pairs.py systems.py

A file has the dict `CASES`. Each has `inputs`, and either `faulty` and `check`, or `build` and
`under`. `fix` runs on a copy of it. A case is repaired if its check or system then has no finding.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DESCRIPTORS = """
import torch
from corpus import CASES
from opinfo import OpInfo, SampleInput

def described(name, case):
    def samples(make):
        torch.manual_seed(1)
        given = case.inputs()
        args, kwargs = given if hasattr(case, "faulty") else (given, {})
        yield SampleInput(*args, **kwargs)

    op = case.faulty if hasattr(case, "faulty") else case.build()[0]
    variant = {"inplace_variant": op.inplace} if hasattr(op, "inplace") else {}
    return OpInfo(name, getattr(op, "out_of_place", op), samples, **variant)

OPS = [described(*item) for item in CASES.items()]
"""
LISTING = """
import json
from corpus import CASES
print(json.dumps({k: getattr(c, "check", None) or c.under for k, c in CASES.items()}))
"""
SYSTEMS = ("vmap", "grad", "jvp", "fake", "meta", "dtensor", "compile")


def flags_for(check: str) -> list[str]:
    if check in SYSTEMS:
        return ["--checks", "none", "--under", check]
    return [] if check == "subclass" else ["--checks", check]


def share_of(corpus: Path, folder: Path) -> str:
    def run(*words: str) -> str:
        command = [sys.executable, *words]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    (folder / "pyproject.toml").touch()
    (folder / "ops.py").write_text(DESCRIPTORS)
    shutil.copyfile(corpus, folder / "corpus.py")
    checks, repaired = json.loads(run("-B", "-c", LISTING)), 0
    for name, check in checks.items():
        shutil.copyfile(corpus, folder / "corpus.py")
        lines = run("-m", "compliance", "fix", f"ops.py:{name}", *flags_for(check)).splitlines()
        counts = lines[-1] if lines else "no verdict"
        repaired += counts.endswith("; 0 left") and not counts.startswith("0 findings")
        reasons = [line.partition("not repaired: ")[2] for line in lines if "not repaired" in line]
        print(f"{name} [{check}]: {counts}", *reasons[:1], sep="\n    ", flush=True)
    return f"{corpus.name}: {repaired} of {len(checks)} repaired"


def main(paths: list[str]) -> None:
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            print(share_of(Path(path), Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:])
