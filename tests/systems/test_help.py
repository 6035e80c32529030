"""Each help that depends on the construct is applied, and judged by the real system.

docs/causes.md holds the repairs that a rule's own help gives, and tests/docs runs those.
"""

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint

import compliance

ALL = ("vmap", "grad", "jvp", "fake", "meta", "dtensor", "compile")


def raising(x):
    if (x > 9).any():
        raise ValueError("too large")
    return x * 2


def checking(x):
    torch._check_tensor_all(x <= 9)
    return x * 2


def asserting(x):
    torch._assert_async((x <= 9).all())
    return x * 2


def branching(x):
    return x if x.sum() > 0 else -x


def masked_write(x):
    y = x * 2
    y[y < 0] = 0
    return y


def packed(a, b):
    out = a.new_zeros(2, 3)
    out[0] = a
    out[1] = b
    return out


def into_a_row(x):
    result = torch.empty_like(x).repeat(2, 1)
    torch.neg(x, out=result[0])
    torch.abs(x, out=result[1])
    return result


def through_numpy(x):
    return torch.from_numpy(np.cbrt(x.detach().numpy()))


class Cbrt(torch.autograd.Function):
    forward = staticmethod(through_numpy)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info, in_dims, x):
        return Cbrt.apply(x), in_dims[0]


@torch.library.custom_op("help::cbrt", mutates_args=())
def cbrt(x: Tensor) -> Tensor:
    return through_numpy(x)


cbrt.register_fake(torch.empty_like)


@torch.library.custom_op("help::double", mutates_args=())
def double(x: Tensor) -> Tensor:
    return x * 2


double.register_autograd(lambda ctx, grad: grad * 2)


class Double(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class AroundOperator(Double):
    @staticmethod
    def forward(x):
        return double(x)


class BothModes(Double):
    @staticmethod
    def jvp(ctx, tangent):
        return tangent * 2


def choosing(x):
    return (Double if torch.compiler.is_compiling() else BothModes).apply(x)


class Scaled(nn.Module):
    def __init__(self, as_buffer):
        super().__init__()
        (self.register_buffer if as_buffer else self.__setattr__)("scale", torch.arange(3.0))

    def forward(self, x):
        return x * self.scale


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.calls += 1
        return x * 2


def autocasting(x):
    kind = x.device.type
    return x * (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind))


def vector(requires_grad=True):
    return torch.tensor([0.5, -1.0, 2.0], requires_grad=requires_grad)


ROWS = [torch.arange(12.0).view(4, 3).sin().requires_grad_()]
WITHOUT_STATISTICS = nn.BatchNorm1d(3, track_running_stats=False)
# The systems, what the help says, the fault, its repair, and the arguments.
REPAIRS = [
    ("vmap", "_check_tensor_all", raising, checking, []),
    ("fake meta compile", "_assert_async", raising, asserting, []),
    ("vmap fake meta compile", "torch.where", branching, lambda x: torch.where(x.sum() > 0, x, -x), []),
    ("vmap", "masked_fill(mask", masked_write, lambda x: (x * 2).masked_fill(x < 0, 0), []),
    ("vmap fake meta", "shapes fixed", lambda x: x[x > 0].sum(), lambda x: torch.where(x > 0, x, 0).sum(), []),
    ("vmap", "`stack`", packed, lambda a, b: torch.stack([a, b]), [vector(), vector()]),
    ("vmap", "out-of-place", lambda a, b: (a + 1).mul_(b), lambda a, b: (a + 1) * b, [vector(), vector()]),
    ("vmap", "view of the result", into_a_row, lambda x: torch.stack([-x, x.abs()]), [vector(False)]),
    ("vmap", "`vmap` staticmethod", through_numpy, Cbrt.apply, []),
    ("fake meta", "register_fake", through_numpy, lambda x: cbrt(x.detach()), []),
    ("dtensor", "full_tensor", through_numpy, lambda x: through_numpy(x.full_tensor() if isinstance(x, DTensor) else x), []),
    ("grad", "call the operator from", double, AroundOperator.apply, []),
    ("compile", "subclass", lambda x: BothModes.apply(x), choosing, []),
    ("grad", "directly", lambda x: checkpoint(torch.sin, x, use_reentrant=False), torch.sin, []),
    ("vmap grad", "track_running_stats", nn.BatchNorm1d(3), WITHOUT_STATISTICS, ROWS),
    ("meta", "is_autocast_available", lambda x: x * torch.is_autocast_enabled(x.device.type), autocasting, []),
    ("meta", "to(x.dtype)", lambda x: (x * 2).type(x.type()), lambda x: (x * 2).to(x.dtype), []),
    ("grad", "leave the write out", Counting().train(), Counting().eval(), []),
    ("vmap", "detach()", lambda x: x / x.data.norm(), lambda x: x / x.detach().norm(), []),
    ("vmap", "num_classes", nn.functional.one_hot, lambda at: nn.functional.one_hot(at, 3), [torch.arange(3)]),
    ("meta dtensor", "register_buffer", Scaled(as_buffer=False), Scaled(as_buffer=True), []),
]  # fmt: skip


@pytest.mark.parametrize(
    ("system", "words", "fault", "repair", "args"),
    [(system, *rest) for systems, *rest in REPAIRS for system in systems.split()],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_help_works(under, system, words, fault, repair, args):
    result = under(system, fault, *args)
    if fault is masked_write and result.ok:
        assert torch.func.vmap(fault)(vector()[None]).shape == (1, 3)
        assert compliance.check(fault, [vector()], checks="forward").findings == ()
        pytest.skip("this torch's vmap fills through a mask")
    assert result.status == "failed"
    assert words in result.findings[0].help
    assert under(system, repair, *args).status == "passed"
    torch.testing.assert_close(repair(*args or [vector()]), fault(*args or [vector()]))


@pytest.mark.parametrize(
    ("op", "fails_under"),
    [
        (raising, {"vmap", "fake", "meta", "compile"}),
        (checking, {"fake", "meta", "dtensor"}),
        (asserting, {"vmap", "dtensor"}),
        (choosing, set()),
    ],
)
def test_the_conflicts_that_the_help_names_are_real(under, op, fails_under):
    systems = ALL[:-1] if op is checking else ALL  # only newer compilers trace that
    assert {system for system in systems if under(system, op).status == "failed"} == fails_under


def test_the_validation_for_vmap_still_raises():
    with pytest.raises(RuntimeError):
        torch.func.vmap(checking)(torch.tensor([[1.0], [10.0]]))


def test_a_gap_in_torch_is_called_that(under):
    (finding,) = under("jvp", lambda x: torch.pdist(x.view(3, 1))).findings
    assert (finding.rule, finding.operator) == ("no-jvp", "aten._pdist_forward")
    assert "gap in torch" in " ".join(finding.notes)
    assert under("jvp", lambda x: (x[[0, 0, 1]] - x[[1, 2, 2]]).abs()).status == "passed"
    assert "gap in torch" not in " ".join(under("jvp", Double.apply).findings[0].notes)
