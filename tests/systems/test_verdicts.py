"""What fails, what must not, and where."""

import functools
import inspect

import pytest
import torch
from torch import Tensor, nn

import compliance

ALL = ("vmap", "grad", "jvp", "fake", "meta", "dtensor", "compile")


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if words in line)


def causes(result):
    return [(finding.rule, finding.line) for finding in result.findings]


def statuses(op, *args, **options):
    report = compliance.check(op, args, checks="none", under="all", **options)
    return {result.check: result.status for result in report.results}


def matrix(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def positive_definite():
    root = matrix(3, 3).detach()
    return (root @ root.T + torch.eye(3)).requires_grad_()


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.ones(3)

    def forward(self, x):
        return x + self.shift


class MovedByApply(Shifted):
    def _apply(self, fn, recurse=True):
        self.shift = fn(self.shift)
        return super()._apply(fn, recurse)


class MovedByTo(Shifted):
    def to(self, device):
        self.shift = self.shift.to(device)
        return super().to(device)


@pytest.mark.parametrize(
    ("module", "rules"),
    [
        (Shifted(), ["wrong-device"]),
        (MovedByApply(), []),
        (nn.Sequential(MovedByApply(), nn.Linear(3, 2)), []),
        (MovedByTo(), []),
        (nn.Sequential(MovedByTo()), ["wrong-device"]),  # torch never calls a part's `to`
    ],
)
def test_meta_moves_what_the_modules_own_to_would(under, module, rules):
    result = under("meta", module)
    assert [finding.rule for finding in result.findings] == rules
    assert result.status == ("failed" if rules else "passed")
    assert not any(it.shift.is_meta for it in module.modules() if isinstance(it, Shifted))


class Remembering(nn.Module):
    """It stores its output, but never reads that."""

    def forward(self, x):
        self.latest = x.sin()
        return self.latest


SOUND = {
    "module": (nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU()), matrix(2, 3)),
    "structured": (lambda x: {"y": x.sum(), "rest": (x * 2, 3, None)}, matrix(3)),
    "stored": (Remembering(), matrix(3)),
    "integers": (lambda x, n: x * n, matrix(2), torch.tensor([2, 0])),
    "random": (lambda x: x * torch.rand_like(x), matrix(3)),
    "nan": (lambda x: x.sqrt(), matrix(4)),
    "empty": (lambda x: x * 2, matrix(0, 3)),
    "complex": (lambda x: x * 2j, torch.tensor([1 + 2j, 0.5j], requires_grad=True)),
    "half": (lambda x: x.softmax(0), matrix(5).detach().bfloat16().requires_grad_()),
}


@pytest.mark.parametrize("call", SOUND.values(), ids=SOUND)
def test_a_sound_op_passes_everywhere(call):
    assert statuses(*call) == dict.fromkeys(ALL, "passed")


@pytest.mark.parametrize("system", ["vmap", "grad", "jvp"])
def test_a_symmetric_input_gets_rows_and_tangents_that_fit(under, system):
    assert under(system, torch.linalg.cholesky, positive_definite()).status == "passed"


def test_a_declared_write_is_no_fault():
    found = statuses(lambda total, x: total.add_(x), torch.zeros(3), matrix(3), mutates="total")
    assert found == dict.fromkeys(ALL, "passed")


def test_what_does_not_apply_is_skipped_with_its_reason(under):
    for system in ("grad", "jvp"):
        assert "nothing to differentiate" in under(system, torch.sin, torch.ones(2)).reason
    assert statuses(torch.ones, 3) == {
        system: "passed" if system in ("fake", "compile") else "skipped" for system in ALL
    }
    assert "`x`" in under("vmap", lambda x: x * 2, torch.eye(2).to_sparse()).reason


def test_an_op_that_fails_on_plain_tensors_gets_no_verdict():
    assert set(statuses(lambda x: x.view(7), matrix(3)).values()) == {"error"}


def test_each_tensor_is_batched_alone(under):
    (finding,) = under("vmap", lambda x, w: (x + 1).mul_(w), matrix(3), matrix(3)).findings
    assert (finding.rule, finding.wrapped, finding.severity) == ("mixed-inplace", ("w",), "error")


def test_a_warning_of_the_wrapper_is_an_error_under_a_system(under):
    (finding,) = under("vmap", lambda x: x[x > 0].sum()).findings
    assert (finding.rule, finding.severity) == ("data-dependent", "error")


def test_every_cause_shows_in_one_run(under):
    def op(x, w):
        scale = x.abs().max().item()
        y = (x + 1).mul_(w)
        return y[y < 0].sum() * scale

    assert set(causes(under("vmap", op, matrix(3), matrix(3)))) == {
        ("item", line_of(op, ".item")),
        ("mixed-inplace", line_of(op, ".mul_")),
        ("data-dependent", line_of(op, "y < 0")),
    }
    faked = under("fake", op, matrix(3), matrix(3))
    assert [finding.rule for finding in faked.findings] == ["item", "data-dependent"]


@pytest.mark.parametrize(
    ("system", "rule"), [("meta", "wrong-device"), ("dtensor", "mixed-operands")]
)
def test_every_plain_constant_is_found_with_the_line_that_made_it(under, system, rule):
    def op(x):
        ramp = torch.arange(3.0)
        y = x * ramp
        return y + torch.ones(3)

    result = under(system, op)
    assert causes(result) == [(rule, line_of(op, "x * ramp")), (rule, line_of(op, "ones"))]
    assert "`ramp` was made at" in result.findings[0].notes[0]
    assert f":{line_of(op, 'arange')} " in result.findings[0].notes[0]


class Sorted(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return torch.from_numpy(x.numpy(force=True).argsort(-1))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info, in_dims, x):
        return Sorted.apply(x.movedim(in_dims[0], 0)), 0


def test_a_function_with_its_own_rule_may_call_numpy(under):
    def op(x):
        order = Sorted.apply(x)
        return order * x.sum().item()

    assert under("vmap", Sorted.apply).status == "passed"
    assert causes(under("vmap", op)) == [("item", line_of(op, ".item"))]


def with_backward(formula, jvp=None):
    class Product(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return formula(grad, *ctx.saved_tensors)

    return (type("Both", (Product,), {"jvp": staticmethod(jvp)}) if jvp else Product).apply


@pytest.mark.parametrize(
    ("formula", "when"),
    [
        (lambda grad, x: (2 * x).mul_(grad), "as in jacrev"),
        (lambda grad, x: (2 * grad).mul_(x), "per-sample gradients"),
    ],
)
def test_a_fault_in_backward_is_at_its_line(under, formula, when):
    (finding,) = under("grad", with_backward(formula)).findings
    assert (finding.rule, finding.line) == ("mixed-inplace", formula.__code__.co_firstlineno)
    assert when in finding.when


def test_a_fault_in_a_backward_of_torchs_is_at_the_forward_line(under):
    def op(x):
        total = x.view(2, 2).trace()
        return total * 2

    (finding,) = under("dtensor", op, matrix(4)).findings
    assert finding.line == line_of(op, "trace")
    if finding.rule != "no-sharding-strategy":  # older releases lack one for the forward
        assert "the backward of this line" in " ".join(finding.notes)
    assert "gap in torch" in " ".join(finding.notes)


def test_per_sample_gradients_are_not_asked_of_an_op_that_fails_vmap(under):
    assert under("grad", lambda x: x * x.detach().sum().item()).status == "passed"


def test_a_wrong_jvp_is_found_and_a_right_one_passes(under):
    def wrong(ctx, tangent):
        return 2.02 * tangent * ctx.saved_tensors[0]

    def formula(grad, x):
        return 2 * grad * x

    result = under("jvp", with_backward(formula, wrong))
    assert causes(result) == [("wrong-gradient", line_of(wrong, "return"))]
    right = with_backward(formula, lambda ctx, tangent: formula(tangent, *ctx.saved_tensors))
    assert under("jvp", right).status == "passed"


def test_a_branch_on_the_system_is_found(under):
    def op(x):
        if torch.compiler.is_compiling() or x.is_meta:
            return x[:2]
        return x * 1

    for system in ("compile", "meta"):
        assert causes(under(system, op)) == [("mismatch", line_of(op, "is_compiling"))]


def test_a_wrong_fake_kernel_is_found_behind_the_error_that_it_causes(under):
    @torch.library.custom_op("verdicts::pad", mutates_args=())
    def pad(x: Tensor) -> Tensor:
        return torch.cat([x, x[:1]])

    @pad.register_fake
    def fake(x):
        return torch.empty_like(x)

    for system in ("fake", "meta", "compile"):
        result = under(system, lambda x: pad(x).view(2, 2), torch.ones(3))
        assert causes(result) == [("wrong-fake-kernel", line_of(fake, "return"))]


def cached_in_a_dict():
    cache = {}
    return lambda x: x * cache.setdefault(len(x), x.new_ones(3))


def cached_by_functools():
    ones = functools.cache(lambda size: torch.ones(size))
    return lambda x: x * ones(len(x))


def cached_in_a_closure():
    ones, size = None, 0

    def op(x):
        nonlocal ones, size
        if size != len(x):
            ones, size = x.new_ones(3), len(x)
        return x * ones

    return op


class CachedInAModule(nn.Module):
    ones = None

    def forward(self, x):
        if self.ones is None:
            self.ones = x.new_ones(3)
        return x * self.ones


_ONES = None


def cached_in_a_global():
    def op(x):
        global _ONES
        if _ONES is None:
            _ONES = x.new_ones(3)
        return x * _ONES

    return op


CACHES = [cached_in_a_dict, cached_in_a_closure, CachedInAModule, cached_in_a_global]


@pytest.mark.parametrize("make", [*CACHES, cached_by_functools])
def test_a_spoiled_cache_fails_whatever_ran_first_and_the_caller_is_spared(make, monkeypatch):
    monkeypatch.setitem(globals(), "_ONES", None)
    op = make()
    for checks in ("forward,backward", "none"):
        report = compliance.check(op, [matrix(3)], checks=checks, under="grad,fake")
        grad, fake = report.results[-2:]
        assert (grad.status, [f.rule for f in fake.findings]) == ("passed", ["escaped-tensor"])
    assert type(op(torch.ones(3))) is Tensor


@pytest.mark.parametrize("make", CACHES)
def test_the_default_checks_warn_of_an_escape(make, monkeypatch):
    monkeypatch.setitem(globals(), "_ONES", None)
    report = compliance.check(make(), [matrix(3)])
    assert report.ok
    assert [(f.rule, "new_ones" in f.source) for f in report.findings] == [("escaped-tensor", True)]


@pytest.mark.parametrize("make", [cached_by_functools, Remembering])
def test_a_constant_or_an_unread_value_is_no_escape(make):
    assert compliance.check(make(), [matrix(3)]).findings == ()


def test_a_backward_that_misreads_a_strided_cotangent_is_a_warning():
    def formula(grad, x):
        return 2 * x * grad.as_strided(grad.shape, (3, 1))

    report = compliance.check(with_backward(formula), [matrix(2, 3)], checks="backward")
    assert (report.ok, [f.rule for f in report.findings]) == (True, ["strided-cotangent"])
    sound = with_backward(lambda grad, x: formula(grad.contiguous(), x))
    assert compliance.check(sound, [matrix(2, 3)], checks="backward").findings == ()


def test_control_flow_runs_as_it_does_by_hand(under):
    def op(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    assert [under(system, op).status for system in ("compile", "fake")] == ["passed"] * 2


def test_a_vmap_rule_that_raises_is_named(under):
    class Product(Sorted):
        @staticmethod
        def forward(x, y):
            return x * y

        @staticmethod
        def vmap(info, in_dims, x, y):
            return x.movedim(in_dims[0], 0) * y.movedim(in_dims[1], 0), 0

    result = under("vmap", Product.apply, torch.ones(3), torch.ones(3))
    assert causes(result) == [("wrong-vmap-rule", line_of(Product.vmap, "return"))]


def test_the_wrapper_warns_of_a_masked_write_exactly_if_vmap_refuses_it(under):
    def clip(x):
        y = x * 2
        y[y < 0] = 0
        return y

    def by_index(x):
        y = x * 2
        y[torch.tensor([True, False, True])] = 0
        return y

    for op in (clip, by_index):
        warned = [
            finding.rule for finding in compliance.check(op, [matrix(3)], checks="forward").findings
        ]
        assert warned == [finding.rule for finding in under("vmap", op).findings]


def test_rounding_is_no_wrong_answer_but_a_small_error_is(under):
    def cancelling(x):
        return (x + 1e4) - 1e4 if torch.compiler.is_compiling() else x * 1

    def scaled(x):
        return x * (1.001 if torch.compiler.is_compiling() else 1)

    result = under("compile", cancelling, matrix(8))
    assert (result.status, result.reason) == (
        "passed",
        "it differs from the plain run only by rounding",
    )
    assert under("compile", scaled, matrix(8)).status == "failed"
