"""Arguments that only their use shows, such as other objects of the scanned package."""

import pytest

from compliance.scan.imports import Imports
from compliance.scan.session import scanning
from compliance.scan.values import PLACED

PARTS = '''
import torch
from torch import nn

class Prior(nn.Module):
    def log_prob(self, z):
        """For subclasses."""
        raise NotImplementedError

class Wide(Prior):
    def __init__(self, dim):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(dim))
    def log_prob(self, z): return -(z * self.scale).square().sum(-1)

class Metric:
    def distance(self, a): return a.norm()

class Flow(nn.Module):
    def forward(self, z): raise NotImplementedError

class Doubling(Flow):
    def forward(self, z): return 2 * z, z.sum(-1)
    def undo(self, z): raise NotImplementedError("it has no inverse")
'''
MODELS = '''
import enum
from collections.abc import Sequence
from dataclasses import dataclass
import torch
from torch import nn
import flowlib

def likelihood(z, q): return q.log_prob(z).mean()

def annotated(z, steps: Sequence[flowlib.parts.Flow]):
    return sum(step(z)[1] for step in steps)

def _length(of, z): return of.distance(z)
def measured(z, metric): return _length(metric, z)

@dataclass
class PartConfig:
    embedding_dim: int = -1

@dataclass
class BlockConfig:
    attention: PartConfig | None = None
    recurrence: PartConfig | None = None

class Block(nn.Module):
    def __init__(self, config: BlockConfig):
        super().__init__()
        assert not (config.attention and config.recurrence)
        self.linear = nn.Linear(config.attention.embedding_dim, 3)
    def forward(self, x): return self.linear(x)

POOLS = {"widest": torch.amax}
def pooled(x, how): return POOLS[how](x, 0)

class Switched(nn.Module):
    def __init__(self, gated, kind):
        super().__init__()
        self.gated, self.kind = gated, kind
        self.act = nn.Tanh() if gated else nn.ReLU()
        assert kind in ("slim", "bulky")
    def forward(self, x): return self.act(x)

def guided(x, t, net): return net(x=x.flip(0, 1), time=t) - x

class Staged(nn.Module):
    def __init__(self, channels=(64, 128), depths=(3, 3), kernel=(3, 3)):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, channels[0]), nn.Linear(*channels))
    def forward(self, x): return self.layers(x)

class Stage(enum.Enum):
    EARLY = 1

def staged(x, stages: tuple[Stage, ...]): return x * len([it.value for it in stages])

def paired(z, part: tuple[flowlib.parts.Metric, int]): return part[0].distance(z) * part[1]

def keyed(state: dict[str, torch.Tensor]): return state["position"] + state["momentum"]

class Manifold(nn.Module):
    forward = NotImplemented

def cast(x, to: torch.dtype): return x.to(to)

def grid(corners):
    """
    Args:
        corners (`Tuple[int]`): where it starts and stops.
    """
    start, stop = corners
    return torch.linspace(0, 1, 3) * start * stop

def recurrent(x, state):
    hidden, cell = state
    assert isinstance(state, tuple)
    return x + hidden.tanh() * cell.exp()

def shadowed(x, weight):
    """weight.log_prob(x) is only prose."""
    return x * weight

class Model(nn.Module):
    def __init__(self, base, flows):
        super().__init__()
        self.start = base
        self.flows = nn.ModuleList(flows)
    def forward(self, z):
        for flow in self.flows:
            z, change = flow(z)
        return self.start.log_prob(z) + change

class Tempered(Model):
    def __init__(self, base): super().__init__(base, [flowlib.parts.Doubling()])

class Chain(nn.Module):
    def __init__(self, *flows: flowlib.parts.Flow, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = flows
    def forward(self, z): return self.second(self.first(z)[0])

class Stepped(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step.detach().clone()
    def forward(self, z): return z * self.step
'''
# The scan imports it, but a scan of one op would not, and must find the same calls.
UNRELATED = """
class Normal:
    def __init__(self): pass
    def log_prob(self, z): return z
"""
FILES = {
    "flowlib/__init__.py": "from flowlib import parts\n",
    "flowlib/parts/__init__.py": PARTS,
    "flowlib/models.py": MODELS,
    "flowlib/unrelated.py": UNRELATED,
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collaborators")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with scanning(["flowlib"], folder, 300) as session:
        return {it.callee.name.split(".", 2)[2]: it for it in session.find_all()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("likelihood", "make(3, 4), Wide(dim=4)"),
        ("annotated", "make(3, 4), [Doubling(), Doubling()]"),
        ("recurrent", "make(3, 4), (make(3, 4), make(3, 4))"),
        ("shadowed", "make(3, 4), make(3, 4)"),
        ("Model", "Model(Wide(dim=4), [Doubling(), Doubling()]), make(3, 4)"),
        ("Tempered", "Tempered(Wide(dim=4)), make(3, 4)"),
        ("measured", "make(3, 4), Metric()"),
        ("Block", "Block(BlockConfig(attention=PartConfig(embedding_dim=16))), make(3, 5, 16)"),
        ("pooled", 'make(3, 4), "widest"'),
        ("Switched", 'Switched(False, "slim"), make(3, 4)'),
        ("guided", "make(3, 4), make(4, low=0.1, high=0.9), StandIn()"),
        ("Staged", "Staged(channels=(4, 8), depths=(1, 1)), make(3, 4)"),
        ("staged", "make(3, 4), [Stage.EARLY, Stage.EARLY]"),
        ("paired", "make(3, 4), (Metric(), 4)"),
        ("keyed", '{"position": make(3, 4), "momentum": make(3, 4)}'),
        ("cast", "make(3, 4), make.dtype"),
        ("Chain", "Chain(Doubling(), Doubling()), make(3, 4)"),
        ("Stepped", "Stepped(make(4, requires_grad=False)), make(3, 4)"),
    ],
)
def test_the_first_call(found, name, text):
    assert found[name].problem is None
    assert ", ".join(found[name].calls[0].parts(Imports().name_of)).replace(PLACED, "") == text


def test_a_method_that_is_left_to_subclasses_is_abstract_but_one_that_refuses_is_not_called(found):
    assert found["Prior.log_prob"].skip_kind == found["Flow"].skip_kind == "abstract"
    assert found["Doubling.undo"].skip_kind == "not-called"


def test_a_forward_that_cannot_be_called_is_none(found):
    assert found["Manifold"].problem == "it has no `forward`"


def test_no_tensors_are_unpacked_from_what_is_documented_as_numbers(found):
    assert found["grid"].skip_kind == "no-tensor"
