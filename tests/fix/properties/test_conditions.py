"""Programs that just miss a repair's conditions get no safe edit, and their twins get one."""

from textwrap import indent

import pytest
import torch

from compliance.fix.syntax.helpers import AS_WRITTEN, HELPERS
from compliance.fix.syntax.source import Refusal
from compliance.fix.table import REPAIRS

BEFORE = """
KEPT = []

def same(x):
    return x

def keep(x):
    KEPT.append(x)

""" + HELPERS[AS_WRITTEN].format(torch="torch")
X, XW = "x: Tensor", "x: Tensor, w: Tensor"

# The repair, the parameters of `f`, its body, and a part of the assumption or of the refusal.
NOT_SAFE = [
    ("out_of_place", XW, "x += w  # here", "caller may see the write into `x`"),
    ("out_of_place", XW, "y = x.t().contiguous()\ny += w  # here", "caller may see"),
    ("out_of_place", XW, "y = +x\ny += w  # here", "caller may see"),
    ("out_of_place", XW, "y = torch.einsum('ij->ji', x)\ny += w  # here", "caller may see"),
    ("out_of_place", XW, "y = F.relu(x, True)\ny += w  # here", "caller may see"),
    ("out_of_place", f"{XW}, i=False", "y = F.elu(x, inplace=i)\ny += w  # here", "caller may see"),
    ("out_of_place", XW, "y = F.dropout(x, 0.1, False)\ny += w  # here", "caller may see"),
    ("out_of_place", XW, "y = x\nfor y in []:\n    pass\ny += w  # here", "caller may see"),
    ("out_of_place", XW, "s = [x for x in [w * 2]]\nx += w  # here", "caller may see"),
    ("out_of_place", XW, "y = same(x)\ny += w  # here", "`same` returns a new tensor"),
    ("out_of_place", XW, "y = x * 2\nkeep(y)\ny += w  # here", "`keep` neither keeps"),
    ("out_of_place", XW, "y = x * 2\nKEPT.append(y)\ny += w  # here", "`KEPT` may hold"),
    ("out_of_place", XW, "y = x * 2\nl = []\nl += [y]\ny += w  # here\nreturn l[0]", "may hold"),
    ("out_of_place", XW, "y = x * 2\nl = [] + [y]\ny += w  # here\nreturn l[0]", "may hold"),
    ("out_of_place", XW, "y = x * 2\nd = {0: y}\ny += w  # here\nreturn d[0]", "may hold"),
    ("out_of_place", XW, "y = z = x * 2\ny += w  # here\nreturn z", "`z` may share"),
    ("out_of_place", XW, "y = x * 2\nz = y[0]\ny += w  # here\nreturn z", "`z` may share"),
    ("out_of_place", XW, "y = x * 2\nz = y.T\ng = lambda: z\ny += w  # here\nreturn g()", "may"),
    (
        "out_of_place",
        XW,
        "ys = [x * 2]\nfor y, v in zip(ys, [w]):\n    y += v  # here",
        "is an item of `ys`",
    ),
    ("out_of_place", XW, "y = x * 2\nwith torch.no_grad():\n    y += w  # here", "made outside"),
    ("out_of_place", XW, "y = x * 2\ny.mul_(w).add_(y)  # here", "a later step reads `y`"),
    ("out_of_place", XW, "y = x * 2\ny.masked_fill_(w > 0, 1)  # here", "memory layout"),
    ("out_of_place", XW, "y = x * 2\ny.addmm_(w, w)  # here", "`addmm` gives what"),
    (
        "lifting",
        XW,
        "y = x.detach().clone()\ny.requires_grad = True\nfor i in range(3):\n    with torch.no_grad():\n        y[i] = w[i]  # here",
        "made outside",
    ),
    ("lifting", XW, "x[0] = w[0]  # here", "caller may see"),
    ("lifting", XW, "y = same(x)\ny[0] = w[0]  # here", "`same` returns a new tensor"),
    ("factories", X, "y = torch.zeros(3, 3)\ny[0] = x[0]  # here\nreturn y", "where `x` is"),
    ("factories", "x", "y = torch.zeros(3, 3)\ny += x  # here\nreturn y", "`x` is always a tensor"),
    ("factories", f"{X}, t=None", "y = torch.ones(3, 3, dtype=t)\ny += x  # here", "never None"),
    ("devices", X, "return torch.arange(3), x  # here", "where `x` is"),
    ("devices", X, "return torch.arange(3).expand_as(x) * 2  # here", "where `x` is"),
    ("devices", X, "return x.cpu() + torch.arange(3)  # here", "where `x` is"),
    ("devices", X, "return x[torch.randperm(3)]  # here", "where `x` is"),
    ("devices", "x", "return x + torch.arange(3)  # here", "`x` is always a tensor"),
    ("masks", "x", "return x[x > 0].sum()  # here", "always a tensor"),
    ("masks", XW, "m = same(w > 0)\nreturn x[m].sum()  # here", "of dtype bool"),
    ("masks", X, "return x[x > 0].max()  # here", "selects something"),
    ("masks", X, "return x[x > 0].max(0)[0].sum()  # here", "needs just the elements"),
    ("masks", X, "return x[x > 0].var()  # here", "needs just the elements"),
    ("masks", X, "v = x[x > 0]  # here\nreturn v.sum() / len(v)", "needs just the elements"),
    ("masks", X, "y = x * 1\ny[x > 0] = x[x > 0].cumsum(0)  # here", "needs just the elements"),
    ("masks", XW, "return (x[x > 0] * w.sum()).sum()  # here", "is a number"),
    ("masks", XW, "return (x[x < 9] * w[w < 9]).sum()  # here", "what another does"),
    ("masks", X, "m = x > 0\nv = x[m]  # here\nm = ~m\nreturn v.sum()", "same elements"),
    ("masks", X, "m = x > 0\nv = x[m]  # here\nm[0] = True\nreturn v.sum()", "same elements"),
    ("masks", X, "i = x.long()\nreturn (7 // i[i != 0]).sum()  # here", "needs just the elements"),
    ("shortcuts", X, "m = x > 0\nif m.any():  # here\n    x[m] = 0", "stay untouched"),
    (
        "shortcuts",
        X,
        "m = x > 0\nif m.any():  # here\n    x = x.masked_fill(m, 0)\nreturn x",
        "stay untouched",
    ),
    (
        "shortcuts",
        X,
        "m = x > 0\ny = x * 1\nif m.any():  # here\n    y[m] = -1e9",
        "raises nothing",
    ),
    ("out_argument", XW, "torch.exp(x, out=w)  # here", "caller may see"),
    ("out_argument", XW, "y = torch.empty_like(w)\ntorch.exp(x, out=y)  # here", "memory layout"),
    ("out_argument", XW, "y = torch.empty(3, 3)\ntorch.mm(x, w, out=y)  # here", "autocast"),
    ("scalars", X, "return x * (2 / x.max().item())  # here", "fits the dtype"),
    ("scalars", XW, "return x * w.max().item()  # here", "fits the dtype"),
    ("scalars", X, "s = x.max().item()  # here\nreturn x * s * s", "fits the dtype"),
    ("scalars", X, "s = x.max().item()  # here\nprint(s)", "needed as a number"),
    ("stacking", X, "return torch.tensor([x.sum(), x.max()])  # here", "device of its parts"),
    ("stacking", X, "return x.new_tensor([x[0, 0], 0.5])  # here", "of one dtype"),
    ("data_attribute", XW, "return x * w.data  # here", "nothing writes `w`"),
    ("data_attribute", X, "return x.data  # here", "nothing writes `x`"),
    ("data_attribute", X, "d = x.data  # here\nd[0].clamp_(0)", "hidden from autograd"),
    ("views", X, "x.view(-1)[0] = 1  # here", "the view is written"),
    ("views", f"{X}, t=torch.int32", "return x.view(t)  # here", "no dtype"),
]
SAFE = [
    ("out_of_place", XW, "y = F.relu(x, inplace=False)\ny += w  # here"),
    ("out_of_place", XW, "y = x * 2\nz = y.add_(w)  # here\ndel y\nreturn z"),
    ("out_of_place", XW, "y = x * 2\ny += w  # here\nkeep(y)"),
    ("out_of_place", XW, "y = x * 2\ny = _as_written(y + w, y)\ny *= w  # here"),
    ("out_of_place", XW, "with torch.no_grad():\n    y = x * 2\n    y += w  # here"),
    ("out_of_place", XW, "y = torch.einsum('ij,jk->ik', x, w)\ny += w  # here"),
    ("lifting", XW, "y = x * 2\nfor row, v in zip(y, w):\n    row += v  # here\nreturn y"),
    ("lifting", XW, "keep.y = torch.zeros_like(x).scatter_(1, w.argmax(1, True), 1)  # here"),
    ("factories", X, "y = torch.zeros(3, 3)\ny += x  # here\nreturn y"),
    ("factories", "x", "d = x.device\ny = torch.zeros(3, 3, device=d)\ny[0] = x[0]  # here"),
    ("devices", "x", "return x.abs() + torch.arange(3)  # here"),
    ("masks", "x", "return x[x > 0].sum() / x.dim()  # here"),
    ("masks", f"{X}, a: float = 2", "return (x[x > 0] * a).sum()  # here"),
    ("masks", X, "x[x < 0] = 0  # here"),
    ("masks", X, "x = x[x > 0]  # here\nreturn x.sum()"),
    ("masks", X, "y = same(x)\ny[y.isnan()] = 0  # here"),
]


def edits_of(program, repair, parameters, body):
    old = program(f"{BEFORE}\ndef f({parameters}):\n{indent(body, '    ')}")
    generator = torch.Generator().manual_seed(0)
    given = [torch.randn(3, 3, generator=generator) * 2 for _ in range(1 + ("w" in parameters))]
    return old.edits(repair, given)


@pytest.mark.parametrize(("repair", "parameters", "body", "reason"), NOT_SAFE)
def test_it_is_not_safe(program, repair, parameters, body, reason):
    try:
        edits = edits_of(program, repair, parameters, body)
    except Refusal as refusal:
        assert reason in str(refusal)
        return
    assert edits
    for edit in edits:
        assert reason in " ".join(it.text for it in edit.assumptions)


@pytest.mark.parametrize(("repair", "parameters", "body"), SAFE)
def test_it_is_safe(program, repair, parameters, body):
    assert any(not it.assumptions for it in edits_of(program, repair, parameters, body))


def test_a_long_chain_of_variables_is_worked_out_once(program):
    """Each is read twice, so that a search without memory would never end."""
    chain = "".join(f"v{n + 1} = v{n} * 0.5 + v{n} * 0.5\n" for n in range(40))
    body = f"v0 = x * 1\n{chain}return (v40[v40 > 0] * v40[v40 > 0]).sum()  # here"
    assert not edits_of(program, "masks", X, body)[0].assumptions


def test_the_users_own_function_is_not_taken_for_a_helper_of_that_name(program):
    source = "def _spread(x):\n    return x\n\ndef f(x: Tensor, w):\n    y = _spread(x)\n    y += w  # here"
    assert not program(source).safe_edits("out_of_place", [torch.ones(2), torch.ones(2)])


def test_a_later_use_does_not_show_that_a_sum_began_as_a_tensor(program):
    old = program("def f(x, w):\n    y = x * 2\n    y += w  # here\n    return y.square()")
    (edit,) = old.safe_edits("out_of_place", [torch.ones(2), torch.ones(2)])
    old.assert_same(edit, [(1.5, torch.ones(2))])


FUNCTION = """
STATE = {{"calls": 0}}

def noisy(x):
    return x + torch.rand_like(x)

def centred(x):
    y = x - 1
    y -= y.mean()
    return y

class Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor):
{forward}
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * {factor}

f = Step.apply
"""
SAVED, ATTRIBUTE = "ctx.saved_tensors[0]", "ctx.factor"


def safe_splits(program, forward, factor):
    old = program(FUNCTION.format(forward=indent(forward, " " * 8), factor=factor))
    given = [torch.ones(3, requires_grad=True)]
    return [it.new_code for it in old.safe_edits("setup_context", given, function_class="Step")]


@pytest.mark.parametrize(
    ("forward", "factor"),
    [
        ("ctx.save_for_backward(noisy(x))", SAVED),
        ("ctx.save_for_backward(torch.rand_like(x))\nx = x + torch.randn_like(x)", SAVED),
        ('ctx.factor = STATE["calls"]\nSTATE["calls"] += 1', ATTRIBUTE),
        ("ctx.save_for_backward(x + 1)\nx.detach().mul_(2)", SAVED),
    ],
)
def test_setup_context_cannot_repeat_what_has_an_effect(program, forward, factor):
    assert not safe_splits(program, forward, factor)


def test_setup_context_can_repeat_a_helper_that_has_none(program):
    assert safe_splits(program, "ctx.save_for_backward(centred(x))", SAVED)


def test_only_the_functions_own_tensor_moves_from_an_attribute_to_the_saved_ones(program):
    assert "save_for_backward" in safe_splits(program, "ctx.factor = x > 0", ATTRIBUTE)[0]
    assert "save_for_backward" not in "".join(safe_splits(program, "ctx.factor = x", ATTRIBUTE))


def test_every_repair_has_a_property_test(request):
    text = "".join(it.read_text() for it in request.path.parent.glob("test_*safe.py"))
    assert [it.name for it in REPAIRS if f"def test_{it.name}" not in text] == []
