"""Backward on a thread of autograd's own, as on a GPU.

Past 60 nested backward calls the engine hands the work to another thread, on the CPU too.
"""

import threading

import pytest
import torch

import compliance
from compliance.numerics import gradients as reverse_mode

DEEPEST_ON_ONE_THREAD = 60


class Nested(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, work):
        ctx.work = work
        return x

    @staticmethod
    def backward(ctx, grad):
        with torch.enable_grad():
            ctx.work()
        return None, None


@pytest.fixture(autouse=True)
def backward_on_another_thread(monkeypatch):
    gradients = reverse_mode.pull_back

    def handed_over(*args, **kwargs):
        found = []

        def descend(depth):
            if not depth:
                return found.append(gradients(*args, **kwargs))
            start = torch.zeros((), requires_grad=True)
            return gradients([Nested.apply(start, lambda: descend(depth - 1))], [start], [start])

        descend(DEEPEST_ON_ONE_THREAD + 1)
        return found[0]

    monkeypatch.setattr(reverse_mode, "pull_back", handed_over)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        (lambda g: torch.ones(3).mul_(g), "mixed-inplace"),
        (lambda g: g.sum().item(), "item"),
        (lambda g: g.data_ptr(), "data-access"),
        (lambda g: torch.empty(0).resize_(3), "resize"),
        (lambda g: setattr(torch.ones(3), "data", g), "metadata"),
        (lambda g: torch.ones(3).mul(g), None),
    ],
)
def test_faults_there_are_found_at_their_line(fault, rule, doubling):
    threads = set()
    x = torch.rand(3, requires_grad=True)
    op = doubling(lambda g: (threads.add(threading.get_ident()), fault(g)))
    report = compliance.check(op, (x,), checks=["backward"])
    assert threads
    assert threading.get_ident() not in threads
    expected = [(rule, fault.__code__.co_firstlineno)] if rule else []
    assert [(f.rule, f.line) for f in report.findings] == expected
    assert (report.ok, report.results[0].reason) == (rule is None, None)


def test_a_fault_in_a_formula_of_torchs_points_at_its_forward_line():
    def op(x, y):
        out = x * y
        out[:2].mul_(y[:2].clone())
        return out

    args = [torch.rand(3, requires_grad=True) for _ in range(2)]
    (finding, *_) = compliance.check(op, args, checks=["backward"]).findings
    assert (finding.rule, finding.line) == ("mixed-inplace", op.__code__.co_firstlineno + 2)
    assert "in the autograd node" in finding.notes[0]
