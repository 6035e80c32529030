import inspect
import subprocess
from textwrap import dedent

import libcst as cst
import pytest
import torch
from click.testing import CliRunner

from compliance.cli import main
from compliance.fix.proposing import Proposals
from compliance.fix.syntax.edits import Edit

IMPORTS = "import math\n\nimport torch\n\n\n"
DESCRIPTORS = """\
import torch
import lib
from opinfo import ErrorInput, OpInfo, SampleInput

LABELS = torch.tensor([1, 0, 2, 1])

def op(name, arguments, **fields):
    samples = lambda make: [SampleInput(*eval(f"[{arguments}]", {**globals(), "make": make}))]
    return OpInfo(name, eval(name, vars(lib)), samples, **fields)

"""


class Project:
    """A folder with the library `lib.py`, and descriptors for its `f`."""

    def __init__(self, root):
        self.root, self.lib = root, root / "lib.py"

    def write(self, source, arguments="make(4, 3)", more=""):
        self.before = source if isinstance(source, bytes) else (IMPORTS + dedent(source)).encode()
        self.lib.write_bytes(self.before)
        self.arguments = arguments
        (self.root / "ops.py").write_text(f"{DESCRIPTORS}f = op('f', {arguments!r})\n{more}")

    def run(self, *words):
        """In this process, which never imports the project."""
        # Before 8.2, click gives stderr apart only if asked, and then not in `output`.
        must_ask = "--diff" in words and "mix_stderr" in inspect.signature(CliRunner).parameters
        runner = CliRunner(mix_stderr=False) if must_ask else CliRunner()
        return runner.invoke(main, words, catch_exceptions=False)

    def fix(self, *words, under="vmap"):
        return self.run("fix", "ops.py", "--checks", "none", "--under", under, *words)

    def repaired(self, *words, **options):
        outcome = self.fix(*words, **options)
        assert outcome.exit_code == 0, outcome.output
        assert self.lib.read_bytes() != self.before
        return self.lib.read_text()

    def refusal(self, *words, **options):
        outcome = self.fix(*words, **options)
        assert outcome.exit_code == 1, outcome.output
        assert self.lib.read_bytes() == self.before
        return "\n".join(line for line in outcome.output.splitlines() if "not repaired" in line)

    def functions(self):
        """The old `f` and the new."""
        modules = [{}, {}]
        for names, text in zip(modules, (self.before, self.lib.read_bytes()), strict=True):
            exec(text, names)
        return [names["f"] for names in modules]

    def assert_vmap_is_the_old_loop(self):
        """Without our checks: the new code under the real vmap, against the old on each row."""
        old, new = self.functions()
        torch.manual_seed(0)
        names = {"make": lambda *shape, **_: torch.randn(shape), "torch": torch}
        names["LABELS"] = torch.tensor([2, 2, 0, 1])
        rows = [eval(f"[{self.arguments}]", names) for _ in range(3)]
        batched = [torch.stack(column) for column in zip(*rows, strict=True)]
        expected = torch.stack([old(*row) for row in rows])
        torch.testing.assert_close(torch.vmap(new)(*batched), expected)

    def git(self, *words, stdin=None):
        subprocess.run(["git", *words], input=stdin, check=True, capture_output=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return Project(tmp_path.resolve())


@pytest.fixture
def plant(monkeypatch):
    """`plant(old, new, **fields)` offers `new` for the statement `old`, in place of the real repairs.

    For a compound statement, `old` is its first line.
    """
    planted = []

    def proposals_for(spot):
        source, edits = spot.source, []
        for node in spot.nodes(cst.BaseSmallStatement) + spot.nodes(cst.If):
            text = source.module.code_for_node(node).strip()
            for old, new, fields in planted:
                if text.splitlines()[0] == old:
                    lines = list(cst.parse_module(f"{new}\n").body)
                    # One simple statement keeps the line's comment and ending.
                    changes = (
                        {source.line_of(node): lines} if "\n" in new else {node: lines[0].body[0]}
                    )
                    edits.append(Edit(source, "planted", changes, **fields))
        return Proposals(edits, [])

    monkeypatch.setattr("compliance.fix.drafting.proposals_for", proposals_for)
    return lambda old, new, **fields: planted.append((old, new, fields))


@pytest.fixture
def selected_only(monkeypatch):
    """A patch is guarded by no check or system but the selected ones, which saves most of the time."""
    monkeypatch.setattr("compliance.fix.verifying._GUARDS", ())
