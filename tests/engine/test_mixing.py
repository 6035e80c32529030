"""Guided mixing against two oracles, exhaustive mixing and vmap, on small random programs."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import compliance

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


def findings(source, mixing):
    args = [torch.rand(3) for _ in range(INPUTS)]
    report = compliance.check(compiled(source), args, checks=["forward"], mixing=mixing)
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


def test_runs_grow_linearly():
    def runs(count):
        args = [torch.rand(2, requires_grad=True) for _ in range(count)]
        return [result.runs for result in compliance.check(total, args).results]

    for few, many in zip(runs(8), runs(32), strict=True):
        assert 3 * few < many <= 4.2 * few


def test_exhaustive_refuses_many_tensors(verdict):
    result, _ = verdict(total, *torch.rand(13, 2), mixing="exhaustive")
    assert (result.status, result.runs) == ("error", 0)
    assert "at most 12 tensors" in result.reason


@pytest.mark.parametrize("mixing", ["guided", "exhaustive"])
def test_the_smallest_mix_is_named(mixing, verdict):
    def function(a, b, c, d):
        return torch.zeros(3).add_(c) + a + b + d

    assert verdict(function, mixing=mixing)[1] == [("mixed-inplace", "c")]
