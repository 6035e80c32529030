"""Guided mixing against two oracles, exhaustive mixing and vmap, on small random programs."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import compliance
from compliance.engine import mixing
from opinfo import OpInfo, SampleInput

INPUTS = 3
STEPS = {
    "add": "{a} + {b}",
    "sin": "{a}.sin()",
    "view": "{a}[:]",
    "constant": "torch.ones(3)",
    "like": "torch.ones_like({a})",
    "write": "({a} * 2).mul_({b})",
    "write two": "({a} * 2).addcmul_({b}, {c})",
    "write a view": "({a} * 2)[:].add_({b})",
    "item": "{a} * {b}.sum().item()",
}
GUARDED_STEPS = {
    "guard": "{a} * {b} if is_subclass({c}) else ({a} * 1).mul_({b})",
    "reverse guard": "({a} * 1).mul_({b}) if is_subclass({b}) else {a} * {b}",
}
OWN_GUARDS = [
    "{a} * {b} if is_subclass({a}) else ({a} * 1).mul_({b})",
    GUARDED_STEPS["reverse guard"],
]
quick = settings(max_examples=80, derandomize=True, database=None, deadline=None)


@st.composite
def programs(draw, steps):
    """The source of a function with one step to a line."""
    lines = [f"def program({', '.join(f'v{i}' for i in range(INPUTS))}):"]
    count = INPUTS + draw(st.integers(1, 4))
    for made in range(INPUTS, count):
        operands = {name: f"v{draw(st.integers(0, made - 1))}" for name in "abc"}
        lines.append(f"    v{made} = {draw(st.sampled_from(steps)).format(**operands)}")
    return "\n".join([*lines, f"    return {', '.join(f'v{i}' for i in range(count))}"])


def compiled(source):
    namespace = {"torch": torch, "is_subclass": lambda t: type(t) is not torch.Tensor}
    exec(source, namespace)
    return namespace["program"]


def findings(source, how):
    args = [torch.rand(3) for _ in range(INPUTS)]
    report = compliance.check(compiled(source), args, checks=["forward"], mixing=how)
    assert report.results[0].status in ("passed", "failed")
    return {(finding.rule, finding.operator, finding.line) for finding in report.findings}


@quick
@given(programs([*STEPS.values(), *GUARDED_STEPS.values()]))
def test_guided_finds_what_exhaustive_finds(source):
    assert findings(source, "guided") == findings(source, "exhaustive")


@quick
@given(programs([step for name, step in STEPS.items() if name not in ("item", "write two")]))
def test_mixed_writes_agree_with_vmap(source):
    def vmap_refuses(batched):
        dims = tuple(0 if i == batched else None for i in range(INPUTS))
        args = [torch.rand(3) if dim is None else torch.rand(2, 3) for dim in dims]
        try:
            torch.vmap(compiled(source), dims)(*args)
        except RuntimeError as error:
            assert "inplace arithmetic" in str(error) or "broadcast shape" in str(error)
            return True
        return False

    assert bool(findings(source, "guided")) == any(map(vmap_refuses, range(INPUTS)))


def total(*tensors):
    return torch.stack(tensors).sin().sum(0)


def test_runs_do_not_grow_with_the_tensors():
    def runs(count):
        args = [torch.rand(2, requires_grad=True) for _ in range(count)]
        return [result.runs for result in compliance.check(total, args).results]

    assert runs(16) == runs(128)


@quick
@given(programs([*STEPS.values(), *OWN_GUARDS]))
def test_representatives_find_what_exhaustive_finds(source):
    with mock.patch.object(mixing, "FEW", 0):
        assert findings(source, "guided") == findings(source, "exhaustive")


class Block(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.linear, self.gain, self.write = nn.Linear(3, 3), nn.Parameter(torch.ones(3)), write

    def forward(self, x):
        y = self.linear(x).tanh() * 1
        if self.write == "always" or (self.write == "if plain" and type(y) is torch.Tensor):
            return y.mul_(self.gain)
        if self.write:
            return y * self.gain
        return self.gain * y


def stack(*writes):
    return nn.Sequential(*map(Block, writes)), [torch.rand(2, 3, requires_grad=True)]


@pytest.mark.parametrize("write", ["always", "if plain"])
@pytest.mark.parametrize("check", [{"checks": "forward"}, {"checks": "none", "under": "vmap"}])
def test_a_write_in_one_deep_layer_is_blamed_on_its_parameter(write, check):
    model, args = stack(*[None] * 7, write, *[None] * 4)
    report = compliance.check(model, args, **check)
    (finding,) = report.findings
    assert (finding.rule, finding.wrapped) == ("mixed-inplace", ("7.gain",))
    assert "in the submodule `7`" in finding.notes
    assert report.results[0].runs < 60


@pytest.mark.parametrize("check", [{"checks": "forward"}, {"checks": "none", "under": "vmap"}])
def test_one_line_in_many_layers_is_one_finding_with_a_count(check):
    (finding,) = compliance.check(*stack(*["always"] * 12), **check).findings
    assert [note[-25:] for note in finding.notes if "submodule" in note] == [
        "it shows in 12 submodules"
    ]


def test_a_fault_that_needs_two_of_many_tensors_names_just_those():
    def op(*tensors):
        if type(tensors[5]) is type(tensors[17]) is not torch.Tensor:
            tensors[5].sum().item()
        return total(*tensors)

    (finding,) = compliance.check(op, [*torch.rand(24, 2)], checks="forward").findings
    assert finding.wrapped == ("tensors[5]", "tensors[17]")


def test_a_later_sample_is_mixed_in_full_though_its_wrapped_run_is_no_news():
    def op(x, y):
        if type(x) is torch.Tensor and len(x) > 4:
            return (x * 2).mul_(y)
        return x * 2 * y

    info = OpInfo("op", op, lambda make: [SampleInput(make(n), make(n)) for n in range(2, 7)])
    (finding,) = compliance.run(info, checks="forward").findings
    assert (finding.rule, finding.sample) == ("mixed-inplace", 4)


def test_exhaustive_refuses_many_tensors(verdict):
    result, _ = verdict(total, *torch.rand(13, 2), mixing="exhaustive")
    assert (result.status, result.runs) == ("error", 0)
    assert "at most 12 tensors" in result.reason


@pytest.mark.parametrize("how", ["guided", "exhaustive"])
def test_the_smallest_mix_is_named(how, verdict):
    def function(a, b, c, d):
        return torch.zeros(3).add_(c) + a + b + d

    assert verdict(function, mixing=how)[1] == [("mixed-inplace", "c")]


def test_only_torchs_own_ops_get_fewer_runs_for_samples_that_repeat():
    def runs(function, count):
        info = OpInfo("op", function, lambda make: [SampleInput(make(2), make(2))] * count)
        return compliance.run(info, checks="backward").results[0].runs

    assert runs(torch.mul, 2) - runs(torch.mul, 1) == 2
    assert runs(total, 2) - runs(total, 1) > 6
