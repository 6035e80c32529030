"""What `fix` says of its patches, and of what it leaves."""

import re
import tempfile

import pytest

from tests.versions import HAS_TORCHSCRIPT

pytestmark = pytest.mark.usefixtures("selected_only")

XW = "make(4, 3), make(4, 3)"
PLAIN = "def f(x: torch.Tensor, w: torch.Tensor):\n    y = x * 2\n    y += w\n    return y\n"
RIGHT = "y = (y + w.expand_as(y)).to(y.dtype)"
IN_TWO_LINES = "wide = w.expand_as(y)\ny = (y + wide).to(y.dtype)"


def test_it_says_why_what_was_compared_and_what_is_stale(project, plant):
    project.write(PLAIN, XW)
    plant("y += w", RIGHT)
    entry = 'op = "f"\ncheck = "vmap"\nrule = "mixed-inplace"\nreason = "old"\n'
    (project.root / "expected-failures.toml").write_text(f"format = 1\n[[expected]]\n{entry}")
    scripted = ", TorchScript" if HAS_TORCHSCRIPT else ""
    assert re.sub(r"\d+ (calls|more)", r"N \1", project.fix().output).startswith(f"""\
repaired[mixed-inplace]: planted
  --> lib.py:8 in f
   = why: `f` failed vmap; now passing
   = compared: values, dtypes, shapes, the arguments' contents, strides, aliasing, gradients, tangents, errors{scripted}
   = on: N calls of `f`, and N more that must raise
   = varied: values, extreme values, NaN and infinity, float64, float16, bfloat16, uint8, autocast, sizes, ranks, layouts, two calls before one backward
   = passes: vmap

stale: f, vmap: mixed-inplace no longer happens: delete entry 1""")


def test_it_claims_no_derivatives_of_an_op_that_has_none(project, plant):
    project.write(PLAIN.replace("x * 2", "x.long() * 2"), "LABELS, LABELS + 1")
    plant("y += w", RIGHT)
    assert "not compared, as no call gave any: gradients, tangents" in project.fix().output


def test_a_cost_comes_with_when_the_fault_shows(project, plant):
    project.write(PLAIN, XW)
    plant("y += w", RIGHT, cost="one more copy of `y`")
    output = project.fix().output
    assert "= cost: one more copy of `y`\n   = the fault shows when: " in output


def test_what_is_left_follows_its_lines(project, plant):
    rest = "\ndef g(x):\n    return x * x.sum().item()\n\ndef h(x, w):\n    return g({})\n"
    project.write(PLAIN + rest.format("x"), XW, f"h = op('h', {XW!r})")
    plant("y += w", IN_TWO_LINES)
    first = project.fix().output
    assert "reached from lib.py:16 in h" in first and "--> lib.py:13 in g" in first
    left = [it[it.index("error[item]") :].split("\n\n")[0] for it in (first, project.fix().output)]
    assert left[0] == left[1]


def test_a_system_that_still_fails_is_not_said_to_pass(project, plant):
    project.write(PLAIN.replace("return y", "return y * x.sum().item()"), XW)
    plant("y += w", RIGHT)
    output = project.fix().output
    assert "why: `f` failed vmap; still failing, for another finding" in output
    assert "passes:" not in output


def test_a_long_line_is_wrapped(project, plant):
    project.write(PLAIN, XW)
    (project.root / "pyproject.toml").write_text("[tool.ruff]\nline-length = 36\n")
    plant("y += w", RIGHT)
    assert "    y = (y + w.expand_as(y)).to(\n        y.dtype\n    )\n" in project.repaired()


def test_a_scan_says_what_it_never_called_and_names_no_temporary_path(project, plant):
    more = """
class M(torch.nn.Module):
    def forward(self, x):
        return x * x.sum().item()

def never(x):
    raise ValueError

def where(x):
    if not isinstance(x, torch.Tensor) or torch._C._functorch.is_batchedtensor(x):
        raise OSError(__import__("os").getcwd())
    return x * 2
"""
    project.write(PLAIN + more)
    plant("y += w", RIGHT)
    output = project.run("fix", "--scan", "lib", "--checks", "none", "--under", "vmap").output
    assert "called 3 of 4 public callables\nnever called: lib.never;" in output
    assert "OSError: <scratch>" in output
    assert tempfile.gettempdir() not in output and "scanned_ops" not in output


def test_the_options_of_a_scanned_module_are_varied(project, plant):
    source = """
    class M(torch.nn.Module):
        def __init__(self, inplace: bool = False):
            super().__init__()
            self.inplace = inplace

        def forward(self, x: torch.Tensor, w: torch.Tensor, scale: float = 2.0):
            y = x * scale
            y += w
            return y
    """
    project.write(source)
    plant("y += w", RIGHT)
    output = project.run("fix", "--scan", "lib", "--checks", "none", "--under", "vmap").output
    assert "options, inplace, training" in output, output


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (f"z = {' + '.join(['1'] * 400)}", "nested too deeply"),
        ("(z): int = 1", "the file cannot be parsed"),
    ],
    ids=["a long sum", "libcst refuses it"],
)
def test_a_file_that_cannot_be_rewritten_costs_no_other(project, odd, reason):
    (project.root / "odd.py").write_text(f"import torch\n{odd}\n{PLAIN}")
    project.write(f"from odd import f as g\n{PLAIN}", XW, f"g = op('g', {XW!r})")
    output = project.fix().output
    assert reason in output and "2 findings: 1 repaired" in output, output
