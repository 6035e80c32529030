"""Each repair through the command. properties/ has their conditions, without the runs."""

from textwrap import indent

import pytest
import torch

from compliance.fix.table import REPAIRS
from tests.versions import needs_masked_write_fault

pytestmark = pytest.mark.usefixtures("selected_only")

X, XW = "make(4, 3)", "make(4, 3), make(4, 3)"
NO_GRAD = "make(4, 3, requires_grad=False), make(4, 3, requires_grad=False)"
UNSAFE = "--unsafe-fixes"

# The body of f(x, w), its arguments, and a part of the result.
SAFE = {
    "out_of_place": (
        "y = x * 2\ny += w  # shift\nreturn y.mul_(w).relu_()",
        XW,
        "y = _as_written(y + w, y)  # shift",
    ),
    "out_of_place: a sum that starts at 0": (
        "total = 0\nfor it in (x, w):\n    total += it.sum()\nreturn total",
        XW,
        "if isinstance(total, torch.Tensor):",
    ),
    "out_argument": (
        "y = torch.empty(x.shape, dtype=x.dtype)\ntorch.add(x, w, out=y)\nreturn y",
        NO_GRAD,
        "Tensor):\n    y = torch.add(x, w).to(x.dtype).contiguous()\n",
    ),
    "masks": (
        "y = torch.zeros_like(x)\nm = x > 0\npart = x[m]\ny[m] = part.log()\nreturn y",
        X,
        "part = x.masked_fill(~m, 1)\n    y = torch.where(m, part.log().to(y.dtype), y)",
    ),
    "masks: of rows": ("y = x @ x.T\ny[x.sum(1) > 0] = 0\nreturn y", X, "_spread(x.sum(1) > 0, y)"),
    "masks: of columns": ("y = x * 2\ny[:, x[0] > 0] = 0\nreturn y", X, "_spread(x[0] > 0, y, 1)"),
    "masks: a sum": ("return (x * x)[x > 0].sum()", X, "torch.where(x > 0, x * x, 0).sum()"),
    "factories": (
        "y = torch.zeros(4, 3, 2, device=x.device)\ny[:, 0, 1], y[:, 1, 0] = x[:, 0], x[:, 1]\nreturn y",
        X,
        "y = x.new_zeros(4, 3, 2, dtype=torch.empty(0).dtype)",
    ),
    "lifting: a loop": (
        "y = torch.zeros_like(x)\nfor i in range(len(x)):\n    y[i] = x[i] * w[i]\nreturn y",
        XW,
        "y = _ready_for(y, w.detach())\n",
    ),
    "lifting: a tensor with no name": (
        "return torch.zeros_like(x).scatter_(1, w.argmax(1, True), 1)",
        XW,
        "result = _ready_for(result, value)",
    ),
    "synonyms": ("return x.moveaxis(0, 1) * 2", X, "x.movedim(0, 1)"),
    "copies": ("return torch.tensor(x) * x", X, "x.detach().clone() * x"),
    "stacking": (
        "return x.new_tensor([x.sum(), x.max()])",
        X,
        "x.max().to(device=x.device, dtype=x.dtype)",
    ),
    "scalars": ("return x / x.abs().max().item()", X, "x / x.abs().max().detach()"),
    "shortcuts": (
        "y = x * 2\nbig = y > 1\nif big.any():\n    y[big] = 0\nreturn y",
        X,
        "big = y > 1\n    y = torch.where(big, y.new_zeros(()), y)",
    ),
    "data_attribute": ("return x - x.data.mean()", X, "x - x.detach().mean()"),
}
ONLY_UNSAFE = {
    "out_argument: a view": (
        "y = torch.zeros(2, 4, 3, dtype=x.dtype)\ntorch.exp(x, out=y[1])\nreturn y",
        NO_GRAD,
        "y = x.new_zeros(2, 4, 3)\n    y[1] = torch.exp(x)",
    ),
    "stacking: with numbers": (
        "a, b = x.sum(), x.max()\nreturn torch.tensor([a, 0, b])",
        X,
        "torch.stack([a, torch.zeros_like(a), b]).detach()",
    ),
    "scalars: in more arithmetic": (
        "n = (x * x).mean().item()\nreturn x / max(math.sqrt(n), 0.1)",
        X,
        ".clamp(min=0.1)",
    ),
    "branches": (
        "n = x.norm()\nif n > 1:\n    x = x / n\nreturn x * 2",
        X,
        "safe_n = torch.where(condition, n, 1)\n    x = torch.where(condition, x / safe_n, x)",
    ),
    "branches: a condition on lines of its own": (
        "if (\n    x.sum()\n    > 0\n):\n    x = x * 2\nreturn x + 1",
        X,
        "torch.where(",
    ),
    "branches: returns": (
        "if x.sum() > 0:\n    return x * w\nelif x.min() < -1:\n    return x + w\nreturn x - w",
        XW,
        "x + w, x - w)\n    return torch.where(x.sum() > 0, x * w, otherwise)",
    ),
    "branches: on what may be a number": (
        "return x * w if w > 0 else -x",
        f"{X}, make()",
        "torch.where(torch.as_tensor(w > 0), x * w, -x)",
    ),
}
# Even with unsafe repairs. The body, its arguments, and a part of the reason.
REFUSED = {
    "an argument": ("x += w\nreturn x * 2", NO_GRAD, "caller may see the write into `x`"),
    "an argument, behind a call": (
        "y = (lambda: x)()\ny.add_(w)\nreturn y * 2",
        NO_GRAD,
        "would behave differently: on sample 1, `x` is",
    ),
    "an item of a list": (
        "ys = [x * 2, x * 3]\nfor y, v in zip(ys, w):\n    y += v\nreturn ys[0]",
        XW,
        "`y` is an item of `ys`",
    ),
    "a view that is read later": (
        "y = x * 2\nfirst = y[0]\ny.addcmul_(x, w)\nreturn first, keep(y)",
        XW,
        "may share the memory",
    ),
    "a division by zero": ("return x * (1 / x.sum().item())", X, "ZeroDivisionError"),
    "NaN gradients": (
        "n = (x * x).sum().sqrt()\nreturn x / n if n > 0 else x * 0",
        X,
        "with zeros, the gradient of `x` is nan",
    ),
    "an alias": ("return x / 2 if x.max() > 1 else x", X, "not that of `x`"),
    "a side that is not tried": (
        "return x * 3 if x.sum() == 12.75 else -x",
        X,
        "the condition is always False",
    ),
    "a side with an effect": (
        "big = x > 1\nif big.any():\n    print('big')\nreturn x * 2",
        X,
        "does more than compute values",
    ),
}
ELSEWHERE = {"scatter", "devices", "views", "validations", "setup_context", "vmap_rule"}
NEEDS_DEBUG_UNWRAP = pytest.mark.skipif(
    not hasattr(torch.func, "debug_unwrap"), reason="the helper needs torch 2.7"
)


def function(body, arguments):
    parameters = "x: torch.Tensor" + ", w: torch.Tensor" * (arguments != X)
    return f"def f({parameters}):\n{indent(body, '    ')}\n"


MASKED_WRITES = ("masks: of rows", "masks: of columns", "shortcuts")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(it, marks=[needs_masked_write_fault] if it in MASKED_WRITES else [])
        for it in SAFE
    ],
)
def test_it_is_written_by_default(project, name):
    body, arguments, line = SAFE[name]
    project.write(function(body, arguments), arguments)
    assert line in project.repaired()
    project.assert_vmap_is_the_old_loop()


@pytest.mark.parametrize("name", ONLY_UNSAFE)
def test_it_is_written_only_when_asked(project, name):
    body, arguments, line = ONLY_UNSAFE[name]
    project.write(function(body, arguments), arguments)
    assert "assumes that" in project.refusal()
    assert line in project.repaired(UNSAFE)
    project.assert_vmap_is_the_old_loop()


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(project, name):
    body, arguments, reason = REFUSED[name]
    project.write("keep = lambda it: it\n" + function(body, arguments), arguments)
    assert reason in project.refusal(UNSAFE)


def test_every_repair_has_a_case():
    names = {name.partition(":")[0] for name in (*SAFE, *ONLY_UNSAFE)}
    assert names | ELSEWHERE == {it.name for it in REPAIRS}


@pytest.mark.parametrize(
    "write", ["y.diagonal().add_(w[0])", "y.narrow(0, 1, 2).copy_(w[:2])", "y[1:] *= w[0]"]
)
def test_a_write_through_a_view_passes_forward_ad_afterwards_too(project, write):
    project.write(function(f"y = x.clone()\n{write}\nreturn y", XW), XW)
    assert project.run("fix", "ops.py", "--under", "vmap").exit_code == 0
    assert "y = _ready_for(y, " in project.lib.read_text()
    project.assert_vmap_is_the_old_loop()


def test_a_tensor_that_stays_on_the_cpu_is_lifted_though_meta_still_fails(project):
    project.write(function("y = torch.zeros(4, 3)\ny[1:] = x[:-1]\nreturn y", X))
    project.fix(under="vmap,meta")
    assert "y = torch.zeros(4, 3)" in project.lib.read_text()
    project.assert_vmap_is_the_old_loop()


def test_an_index_with_no_dimensions_is_not_read(project):
    project.write(function("y = x * 1\ny[w[0]] = 0.5\nreturn y", XW), f"{X}, LABELS")
    assert "y.index_put([w[0]], y.new_full((), 0.5))" in project.repaired(UNSAFE, under="meta")
    project.assert_vmap_is_the_old_loop()


def test_a_factory_gets_the_operands_device(project):
    project.write(function("ramp = torch.arange(3).float()\nreturn x * ramp", X))
    assert "torch.arange(3, device=x.device).float()" in project.repaired(under="meta")


def test_a_factory_that_meets_a_dtensor_is_made_from_it(project):
    project.write(function("return x * torch.arange(3, device=x.device)", X))
    if torch.__version__ < "2.7":  # where the real system would still fail, nothing is written
        assert "would be left" in project.refusal(under="dtensor")
    else:
        assert "x.new_ones(3, dtype=torch.long).cumsum(0) - 1" in project.repaired(under="dtensor")


def test_a_factory_without_an_operand_is_left(project):
    project.write("def ramp():\n    return torch.arange(3)\n\ndef f(x):\n    return x * ramp()\n")
    assert "no repair fits" in project.refusal(under="meta")


def test_the_callers_factory_is_made_from_the_operand(project):
    body = "return fill(torch.zeros(2, 3, dtype=x.dtype, device=x.device), x)"
    project.write("def fill(y, x):\n    y[0] = x[1]\n    return y\n\n" + function(body, X))
    assert "fill(x.new_zeros(2, 3), x)" in project.repaired()
    project.assert_vmap_is_the_old_loop()


@NEEDS_DEBUG_UNWRAP
def test_a_validation_passes_every_system_and_a_second_run_leaves_it(project):
    project.write(function("if (x > 100).any():\n    raise ValueError('large')\nreturn x * 2", X))
    assert "may be skipped under torch.compile" in project.refusal()
    text = project.repaired(UNSAFE, under="all")
    assert "if _is_ever((x > 100).any(), True):" in text
    project.run("fix", "ops.py", UNSAFE)
    assert project.lib.read_text() == text


def test_a_helper_is_added_once_and_never_takes_a_name_in_use(project):
    twice = function("y = x * 2\ny += w\nz = w * 2\nz -= x\nreturn y * z", XW)
    project.write("# About f.\n" + twice, XW)
    text = project.repaired()
    assert text.count("def _as_written(") == 1 and "\n\n\n# About f.\ndef f(" in text
    project.write(f"_as_written = _ready_for = None\n{twice}", XW)
    assert "which the file has in use" in project.refusal()


def test_the_why_names_the_system_that_failed_and_not_the_check_that_warned(project):
    project.write(function("return x[x > 0].sum()", X))
    output = project.run("fix", "ops.py", "--under", "vmap").output
    assert "why: `f` failed vmap; now passing" in output
