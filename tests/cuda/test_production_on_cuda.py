"""Each production system on CUDA: it passes a sound module, and finds a fault at its line."""

import functools
import importlib.util
import inspect

import pytest
import torch
from torch import nn

import compliance
from compliance.checklist import TIERS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def under(system, op):
    if system == "sharded" and not importlib.util.find_spec("torch.distributed._local_tensor"):
        pytest.skip("this torch cannot simulate ranks")
    x = torch.randn(5, 4, generator=torch.Generator().manual_seed(0)).cuda().requires_grad_()
    (result,) = compliance.check(op, (x,), checks="none", under=system).results
    assert result.device == "cuda"
    return result


def sharded(x):
    scores = x.detach().clone()
    scores[:, :2].fill_(-30.0)  # here
    return scores * x


def dynamic(x):
    if x.shape[0] % 2:  # here
        return x * 2
    return x * 3


export = dynamic


def inductor(x):
    y = x.detach().sin()
    return y - y.bfloat16().float()  # here


def autocast(x):
    """Only float16 ends below this."""
    large = x * 1e6  # here
    return large / 1e6


def checkpoint(x):
    noise = torch.rand(x.shape, device=x.device, generator=generator())  # here
    return x * noise


def inference(x):
    return x * window(x.shape[-1])  # here


generator = functools.cache(lambda: torch.Generator("cuda"))
window = functools.cache(lambda size: torch.hann_window(size, device="cuda"))


@pytest.mark.parametrize("system", TIERS["production"])
def test_a_sound_module_passes(system):
    torch.manual_seed(0)
    result = under(system, nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).cuda())
    assert (result.status, result.reason) == ("passed", None)


@pytest.mark.parametrize("system", TIERS["production"])
def test_a_fault_is_found_at_its_line(system):
    generator()
    op = globals()[system]
    lines, first = inspect.getsourcelines(op)
    (marked,) = (first + at for at, line in enumerate(lines) if "# here" in line)
    result = under(system, op)
    shown = {it.line for finding in result.findings for it in (finding, *finding.related)}
    assert result.status == "failed" and marked in shown, result


def test_autocast_means_float16_too():
    (finding,) = under("autocast", autocast).findings
    assert finding.rule == "overflow" and " float16" in finding.when
