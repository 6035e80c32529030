"""Any op with a user's subclass: the mixes, whose fault a failure is, and what to write next."""

import pytest
import torch
import torch.nn.functional as F
from faults import refuse
from styles import CORRECT, Bare, Corrected, Int8, Naive, Rounding, aten, described
from torch import nn

import compliance
from compliance.systems.subclass.blame import THE_OPS, THE_SUBCLASSES
from compliance.writers import markdown
from opinfo import OpInfo, SampleInput


def check(cls, op, *args, mutates=(), **options):
    args = args or [torch.tensor([[0.5, -1.0, 2.0]], requires_grad=True)]
    under = described(cls, **options)
    (result,) = compliance.check(op, args, checks="none", under=under, mutates=mutates).results
    return result


def lacking(*packets, how=refuse):
    class Lacking(Corrected):
        @staticmethod
        def compute(func, args, kwargs):
            return how(func) if func.overloadpacket in packets else func(*args, **kwargs)

    return Lacking


def is_weight(tensor):
    return isinstance(tensor, nn.Parameter) and tensor.dim() == 2


@pytest.mark.parametrize("style", CORRECT, ids=lambda style: style.__name__)
def test_a_model_works_with_a_correct_subclass(style):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    result = check(style, model, torch.randn(3, 4))
    assert (result.status, result.runs) == ("passed", 9), result


def test_a_fault_shows_in_the_one_mix_that_has_it():
    class LeftHanded(Naive):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            if func is aten.sub.Tensor and type(args[0]) is not cls:
                return cls(args[1].inner - args[0])
            return super().__torch_dispatch__(func, types, args, kwargs)

    (finding,) = check(LeftHanded, lambda x, y: x - y, torch.ones(2), torch.zeros(2)).findings
    assert (finding.rule, finding.operator, finding.wrapped) == (
        "wrong-result",
        "aten.sub.Tensor",
        ("y",),
    )
    assert finding.source.strip() == "return cls(args[1].inner - args[0])"
    assert finding.message == "aten.sub.Tensor goes wrong: its result is -1, not 1, at [0]"
    assert finding.notes[0] == THE_SUBCLASSES


def test_backward_runs_unless_it_is_for_inference_only():
    faulty = lacking(aten.tanh_backward)
    assert [it.operator for it in check(faulty, torch.tanh).findings] == [
        "aten.tanh_backward.default"
    ]
    assert check(faulty, torch.tanh, inference_only=True).status == "passed"


def test_a_plain_cotangent_is_tried_too():
    class NeedsCompany(Naive):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            if func is aten.tanh_backward.default:
                return cls(func(args[0].inner, args[1].inner))
            return super().__torch_dispatch__(func, types, args, kwargs)

    (finding,) = check(NeedsCompany, torch.tanh).findings
    assert (finding.rule, finding.operator) == ("subclass-error", "aten.tanh_backward.default")
    assert "the cotangent is plain" in finding.when


def test_a_function_subclass_is_blamed_by_function_and_line():
    class Halving(Bare):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            if func is torch.sin:
                result = result / 2
            return result

    (finding,) = check(Halving, lambda x: torch.sin(x.cos()) + 1).findings
    assert (finding.operator, finding.source.strip()) == ("torch.sin", "result = result / 2")


@pytest.mark.parametrize("style", [Corrected, lacking(aten.cos)])
def test_it_is_the_ops_fault_if_our_wrapper_fails_there_too(style):
    def op(x):
        return x * x.tolist()[0][0]

    (finding,) = check(style, op).findings
    assert (finding.rule, finding.notes[0]) == ("data-access", THE_OPS)
    assert finding.source.strip() == "return x * x.tolist()[0][0]"


def test_a_mixed_write_that_the_subclass_refuses_is_the_ops_fault():
    class Strict(Naive):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            if func._schema.is_mutable and type(args[0]) is not cls:
                raise RuntimeError("the target is plain")
            return super().__torch_dispatch__(func, types, args, kwargs)

    def op(x, y):
        return (x + 1).mul_(y)

    (finding,) = check(Strict, op, torch.ones(2), torch.ones(2)).findings
    assert (finding.rule, finding.wrapped, finding.notes[0]) == ("mixed-inplace", ("y",), THE_OPS)
    assert check(Corrected, op, torch.ones(2), torch.ones(2)).status == "passed"


def test_a_branch_on_the_type_is_the_ops_fault():
    (finding,) = check(Corrected, lambda x: x * (1 if type(x) is torch.Tensor else 2)).findings
    assert (finding.rule, finding.notes) == ("mismatch", (THE_OPS,))


def test_a_fault_of_the_op_elsewhere_does_not_excuse_the_subclass():
    (finding,) = check(lacking(aten.cos), lambda x: x.cos() * x.max().item()).findings
    assert (finding.rule, finding.notes[0]) == ("missing-operator", THE_SUBCLASSES)


def test_a_view_that_is_a_copy_is_the_subclasses_fault():
    class Copies(Naive):
        @staticmethod
        def compute(func, args, kwargs):
            result = func(*args, **kwargs)
            return result.clone() if func.is_view else result

    def op(x):
        y = x + 1
        y[0] = 0
        return y

    (finding,) = check(Copies, op, torch.ones(2)).findings
    assert (finding.rule, finding.notes[0]) == ("wrong-result", THE_SUBCLASSES)


def test_stale_sizes_are_found_in_a_result():
    (finding,) = check(Naive, lambda x: (x + 1).t_(), torch.ones(2, 3)).findings
    assert (finding.rule, finding.operator) == ("subclass-error", "aten.t_.default")
    assert "has shape [2, 3], but wraps one of shape [3, 2]" in finding.message


def not_supported(func):
    raise RuntimeError(f"{func} is not supported")


@pytest.mark.parametrize("how", [refuse, not_supported, lambda func: {}[func]])
def test_one_run_finds_every_missing_operator(how):
    result = check(lacking(aten.silu, aten.mm, how=how), lambda x: F.silu(x) @ x.t())
    assert [(it.rule, it.operator) for it in result.findings] == [
        ("missing-operator", "aten.silu.default"),
        ("missing-operator", "aten.mm.default"),
    ]


def test_returning_not_implemented_is_a_missing_operator():
    class Declining(Naive):
        @classmethod
        def knows(cls, func, types):
            return func is not aten.mul.Tensor

    (finding,) = check(Declining, lambda x: x * 2).findings
    assert (finding.operator, finding.source.strip()) == (
        "aten.mul.Tensor",
        "return NotImplemented",
    )


def test_the_report_ranks_the_missing_operators():
    functions = {
        "a": F.silu,
        "b": lambda x: F.silu(x) @ x,
        "c": lambda x: F.silu(x).sin(),
        "d": torch.sin,
        "e": torch.neg,
    }
    ops = [
        OpInfo(name, it, lambda make: [SampleInput(make(2, 2))]) for name, it in functions.items()
    ]
    under = described(lacking(aten.silu, aten.mm, aten.sin))
    report = compliance.run(ops, checks="none", under=under)
    assert str(report).split("\n\n")[-2].splitlines() == [
        "mine: what to write next",
        "missing operator   ops blocked  torch can decompose it  such as",
        "aten.silu.default            3  yes                     a, b",
        "aten.sin.default             2  no                      c, d",
        "aten.mm.default              1  no                      b",
    ]
    assert "| aten.silu.default | 3 | yes | a, b |" in markdown.render(report)


def test_a_lossy_subclass_is_compared_on_its_round_trip():
    torch.manual_seed(0)
    options = {"takes": is_weight, "inference_only": True, "tolerance": 0}
    result = check(Int8, nn.Linear(16, 4), torch.randn(3, 16), **options)
    assert (result.status, result.reason, result.runs) == ("passed", None, 1)


def test_the_author_sets_the_tolerance():
    assert "tolerance of 0.01" in check(Rounding, torch.sin).reason
    assert check(Rounding, torch.sin, tolerance=0.01).reason is None
    (finding,) = check(Rounding, torch.sin, tolerance=1e-5).findings
    assert finding.message.endswith("(the tolerance is 1e-05)")


def test_tensors_that_it_does_not_take_stay_plain():
    result = check(Int8, torch.sin, takes=is_weight)
    assert (result.status, result.reason) == ("skipped", "the subclass takes none of the tensors")


def test_a_tensor_that_wrap_refuses_stays_plain_with_a_note():
    class Floats(Corrected):
        @classmethod
        def wrap(cls, tensor):
            if not tensor.is_floating_point():
                raise TypeError("floats only")
            return cls(tensor)

    result = check(Floats, F.embedding, torch.tensor([1]), torch.ones(2, 2))
    assert result.status == "passed"
    assert result.reason.startswith(
        "some tensors stayed plain: `wrap` raises TypeError: floats only"
    )


@pytest.mark.parametrize("op", [F.dropout, torch.empty_like])
def test_chance_is_no_fault(op):
    class Twice(Corrected):
        @staticmethod
        def compute(func, args, kwargs):
            torch.rand(1)
            return func(*args, **kwargs)

    assert check(Twice, op, torch.ones(64)).status == "passed"
