"""Each repair where it applies, and where it must be refused."""

from textwrap import indent

import pytest

from compliance.fix.lines import LineMap
from compliance.fix.state import State
from compliance.fix.table import REPAIRS
from compliance.fix.trial.copy import Copy
from compliance.model import Anchor, Finding, Result

pytestmark = pytest.mark.usefixtures("selected_only")

X, XW = "make(4, 3)", "make(4, 3), make(4, 3)"
NO_GRAD = "make(4, 3, requires_grad=False), make(4, 3, requires_grad=False)"

# The body of f(x, w), its arguments, and a line of the result.
APPLIES = {
    "out_of_place": (
        "y = x * 2\ny += w  # shift\nreturn y.mul_(w).relu_()",
        XW,
        "y = (y + w).to(y.dtype)  # shift",
    ),
    "out_of_place: a name that is only deleted afterwards": (
        "y = x * 2\nz = y.add_(w)\ndel y, x\nreturn z",
        XW,
        "z = y.add(w).to(y.dtype)",
    ),
    "out_of_place: a sum that starts at 0": (
        "total = 0\nfor it in (x, w):\n    total += it.sum()\nreturn total",
        XW,
        'getattr(total, "dtype", None)',
    ),
    "out_argument": (
        "y = torch.empty(x.shape, dtype=x.dtype)\ntorch.add(x, w, out=y)\nreturn y",
        NO_GRAD,
        "w):\n    y = torch.add(x, w).to(x.dtype)\n",
    ),
    "out_argument: a view": (
        "y = torch.zeros(2, 4, 3, dtype=x.dtype)\ntorch.exp(x, out=y[1])\nreturn y",
        NO_GRAD,
        "y = x.new_zeros(2, 4, 3)\n    y[1] = torch.exp(x)",
    ),
    "masks": (
        "y = torch.zeros_like(x)\nm = x > 0\npart = x[m]\ny[m] = part.log()\ny[x < -1] = 7\nreturn y",
        X,
        "m = x > 0\n    y = torch.where(m, torch.where(m, x, 1).log(), y)\n    y = y.masked_fill(x < -1, 7)",
    ),
    "masks: of rows": ("y = x @ x.T\ny[x.sum(1) > 0] = 0\nreturn y", X, ".unsqueeze(-1), 0)"),
    "masked_sums": ("return (x * x)[x > 0].sum()", X, "torch.where(x > 0, x * x, 0).sum()"),
    "scatter": (
        "y = x.clone()\ny[:, 1:] = w[:, :2]\nreturn y",
        XW,
        "y.slice_scatter(w[:, :2].expand_as(y[:, 1:]), dim=1, start=1)",
    ),
    "scatter: by tensors": (
        "y = x * 1\ny[torch.arange(4), w] = 0.5\nreturn y",
        f"{X}, LABELS",
        "y.index_put((torch.arange(4), w), y.new_full((), 0.5))",
    ),
    "assembly": (
        "y = torch.empty(*x.shape, 3, dtype=x.dtype)\ny[..., 0] = x\ny[..., 1] = w\ny[..., 2] = -w\nreturn y",
        XW,
        "torch.stack(",
    ),
    "factories": (
        "y = torch.zeros(4, 3, 2, device=x.device)\ny[:, 0, 1], y[:, 1, 0] = x[:, 0], x[:, 1]\nreturn y",
        X,
        "y = x.new_zeros(4, 3, 2, dtype=torch.get_default_dtype())",
    ),
    "lifting": (
        "y = torch.eye(3, dtype=x.dtype).repeat(4, 1, 1)\ny.diagonal(0, 1, 2).mul_(x)\nreturn y",
        X,
        "y = y * x.new_ones((), dtype=y.dtype)\n    y.diagonal",
    ),
    "stacking": (
        "a, b = x.sum(), x.max()\nreturn torch.tensor([a, 0, b])",
        X,
        "torch.stack([a, torch.zeros_like(a), b]).detach()",
    ),
    "scalars": (
        "n = (x * x).mean().item()\nreturn x / max(math.sqrt(n), 0.1)",
        X,
        "x / torch.sqrt(n.detach()).clamp(min=0.1)",
    ),
    "branches": (
        "n = x.norm()\nif n > 1:\n    x = x / n\nreturn x * 2",
        X,
        "x = torch.where(n > 1, x / torch.where(n > 1, n, 1), x)",
    ),
    "branches: a condition on lines of its own": (
        "if (\n    x.sum()\n    > 0\n):\n    x = x * 2\nreturn x + 1",
        X,
        "torch.where(",
    ),
    "branches: returns": (
        "if x.sum() > 0:\n    return x * w\nelif x.min() < -1:\n    return x + w\nreturn x - w",
        XW,
        "return torch.where(x.sum() > 0, x * w, torch.where(x.min() < -1, x + w, x - w))",
    ),
    "branches: on what may be a number": (
        "return x * w if w > 0 else -x",
        f"{X}, make()",
        "torch.where(torch.as_tensor(w > 0), x * w, -x)",
    ),
    "shortcuts": (
        "y = x * 2\nbig = y > 1\nif big.any():\n    y[big] = 1\nreturn y",
        X,
        "big = y > 1\n    y = y.masked_fill(big, 1)",
    ),
    "data_attribute": ("return x - x.data.mean()", X, "x - x.detach().mean()"),
}

# The body, its arguments, and a part of the reason.
REFUSED = {
    "out_of_place: an argument": (
        "x += w\nreturn x * 2",
        NO_GRAD,
        "caller may see the write into `x`",
    ),
    "out_of_place: an argument, for other layouts": (
        "y = x.t().contiguous()\ny += w.t()\nreturn y",
        XW,
        "caller may see the write into `x`",
    ),
    "out_of_place: an argument, behind a call": (
        "y = (lambda: x)()\ny.add_(w)\nreturn y * 2",
        NO_GRAD,
        "would behave differently: on sample 1, `x` is",
    ),
    "out_of_place: without grad": (
        "y = x * 1\nwith torch.no_grad():\n    y.clamp_(max=w)\nreturn y.view(-1)[None]",
        XW,
        "the gradient of `x`",
    ),
    "out_argument": (
        "torch.exp(x, out=w)\nreturn w * 2",
        NO_GRAD,
        "caller may see the write into `w`",
    ),
    "masks": (
        "y = x.clone()\nm = x > 0\ny[m] = x[m].cumsum(0)\nreturn y",
        X,
        "`cumsum` would see the elements",
    ),
    "masked_sums": ("return x[x > 0].sum(0, keepdim=True)", X, "no repair fits"),
    "scatter": (
        "y = x * 2\nfirst = y[0]\ny[:2] = w[:2]\nreturn first",
        XW,
        "`first` may share the memory",
    ),
    "assembly": (
        "x[0] = w[0]\nx[1] = w[1]\nreturn x * 1",
        "make(2, 3, requires_grad=False), make(2, 3, requires_grad=False)",
        "caller may see",
    ),
    "collecting": (
        "for i in range(len(x)):\n    x[i] = w[i]\nreturn x * 1",
        NO_GRAD,
        "caller may see",
    ),
    "factories": (
        "y = torch.zeros(4, 3)\nrow = y[0]\ny.addcmul_(x, w)\nreturn row",
        XW,
        "`row` may share the memory",
    ),
    "lifting": ("x.view(-1).add_(w.view(-1))\nreturn x * 1", NO_GRAD, "caller may see"),
    "stacking": (
        "return torch.tensor([x.sum(), x.max()], requires_grad=True)",
        X,
        "no repair fits",
    ),
    "scalars": ("s = x.sum().item()\nprint(s)\nreturn x * s", X, "needed as a number"),
    "scalars: an error": (
        "return x * (1 / x.sum().item())",
        X,
        "no longer raises ZeroDivisionError",
    ),
    "branches: a validation": (
        "if x.max() > 100:\n    raise ValueError\nreturn x * 2",
        X,
        "a validation",
    ),
    "branches: a validation on lines of its own": (
        "if (\n    x.max() > 100\n    or x.min() < -100\n):\n    raise ValueError\nreturn x * 2",
        X,
        "a validation",
    ),
    "branches: NaN gradients": (
        "n = (x * x).sum().sqrt()\nreturn x / n if n > 0 else x * 0",
        X,
        "with zeros, the gradient of `x` is nan",
    ),
    "branches: numbers": (
        "return x * 2 if x > w else w + 1",
        "make(), make()",
        "with numbers for its scalars",
    ),
    "branches: an alias": ("return x / 2 if x.max() > 1 else x", X, "not 'that of `x`'"),
    "branches: a side that is not tried": (
        "return x * 3 if x.sum() == 12.75 else -x",
        X,
        "the condition is always False",
    ),
    "shortcuts": (
        "big = x > 1\nif big.any():\n    print('big')\nreturn x * 2",
        X,
        "does more than compute values",
    ),
    "data_attribute": ("y = x.exp()\ny.data.mul_(2)\nreturn y", X, "its backward raises"),
}
ELSEWHERE = {"devices", "views", "collecting", "setup_context", "vmap_rule"}


def function(body, arguments):
    return f"def f({'x' if arguments == X else 'x, w'}):\n{indent(body, '    ')}\n"


@pytest.mark.parametrize("name", APPLIES)
def test_it_applies(project, name):
    body, arguments, line = APPLIES[name]
    project.write(function(body, arguments), arguments)
    assert line in project.repaired()
    project.assert_vmap_is_the_old_loop()


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(project, name):
    body, arguments, reason = REFUSED[name]
    project.write(function(body, arguments), arguments)
    assert reason in project.refusal()


def test_every_repair_has_both_cases():
    for cases in (APPLIES, REFUSED):
        assert {name.partition(":")[0] for name in cases} | ELSEWHERE == {it.name for it in REPAIRS}


def test_a_factory_gets_the_operands_device(project):
    project.write("def f(x):\n    ramp = torch.arange(3).float()\n    return x * ramp\n")
    assert "torch.arange(3, device=x.device).float()" in project.repaired(under="meta")


def test_a_factory_without_an_operand_is_left(project):
    project.write("def ramp():\n    return torch.arange(3)\n\ndef f(x):\n    return x * ramp()\n")
    assert "no repair fits" in project.refusal(under="meta")


def test_the_callers_factory_is_made_from_the_operand(project):
    source = "def fill(y, x):\n    y[0] = x[1]\n    return y\n\ndef f(x):\n    return fill(torch.zeros(2, 3, dtype=x.dtype), x)\n"
    project.write(source)
    assert "fill(x.new_zeros(2, 3), x)" in project.repaired()
    project.assert_vmap_is_the_old_loop()


def test_an_edit_moves_the_anchors_in_its_file(project):
    anchors = Anchor("made-at", "lib.py", 1), Anchor("reached-from", "other.py", 1)
    finding = Finding(rule="item", message="", file=str(project.lib), line=2, related=anchors)
    case = {"op": "f", "check": "vmap", "device": "cpu", "dtype": "float32"}
    state = State(Copy((), {}, None), (Result(**case, status="failed", findings=(finding,)),), {})
    text = b"new\na\nb\n"
    (moved,) = state.edited(project.lib, text, LineMap(b"a\nb\n", text)).results[0].findings
    assert [it.line for it in (moved, *moved.related)] == [3, 2, 1]
