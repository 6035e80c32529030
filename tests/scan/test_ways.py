"""Calls that no first guess finds: from what an error asks for, from callers, and from far files."""

import pytest

from compliance.scan.imports import Imports
from compliance.scan.session import scanning
from compliance.scan.values import PLACED

ERRORS = """
import torch
from torch import nn

class Inverse(nn.Module):
    def forward(self, x):
        if self.training:
            raise RuntimeError("only in eval mode")
        return -x

class Buffered(nn.Module):
    def __init__(self, a=False, b=False, c=False, keeps=False):
        super().__init__()
        self.mode = keeps
    def forward(self, x):
        if not self.mode:
            raise RuntimeError("it needs keeps=True")
        return -x

class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(9 + 37, 3)
    def forward(self, x): return self.linear(torch.cat([x, x.new_ones(len(x), 37)], 1))

class Keyed(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.linear = nn.Linear(options.copy()["in_features"], 3)
    def forward(self, x): return self.linear(x)

class Only(Embedded):
    def __init__(self, width):
        nn.Module.__init__(self)
        self.linear = nn.Linear(width + 37, 3)

class Passing(Only):
    def __init__(self, **kwargs): super().__init__(**kwargs)

def _activation(name):
    if name == "swirl":
        return torch.tanh
    raise NotImplementedError
def activated(x, activation): return _activation(str(activation))(x)

class Scheduler:
    def __init__(self): self.timesteps = torch.tensor([0.8125, 0.3])
    def step(self, sample, timestep):
        return sample * (self.timesteps == timestep).nonzero()[0].item()
    def validate(self, sample: torch.Tensor): assert sample.ndim == 2

class Sized:
    def __init__(self): self.shape, self.extent = (4,), 4
def like(x, other=None): return x.new_ones(other.shape) if "Sized" in str(type(other)) else other.shape.fail
def _extent(thing): return thing.extent
def stretched(x, by): return x * _extent(by)

def layer(wide): return nn.Linear(wide, wide)

def prefixed(x, key): return x * key.startswith("a")
def sliced(x, spans: list[tuple[int, int]]): return sum(x[a:b].sum() for a, b in spans + [])

class Moved(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
    def forward(self, x): return x * self.weight.data

class Large(nn.Module):
    def __init__(self, hidden_size=1 << 20, num_layers=48):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(hidden_size, hidden_size) for _ in range(num_layers)))
    def forward(self, x): return self.layers(x)
    def broken(self): return self.layers[0].wieght * 2
"""
CALLERS = '''
import torch
from torch import nn

def _key(x): return 7001 * x.shape[-1] + 13

def rotated(x, key):
    if key != _key(x):
        raise ValueError
    return x.flip(0)

class Inner(nn.Module):
    def __init__(self, table):
        super().__init__()
        assert table == {"b": 7001}
    def forward(self, x): return x.sin()

class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner({"b": 7001})
    def forward(self, x): return self.part(self.inner(rotated(x, _key(x))), _key(x))
    def part(self, x, key):
        assert key == _key(x)
        return x.cos()

def lonely(x, key):
    assert key == _key(x)
    return x

class Mixin:
    def twice(self, x): return self(self(x))

class Mixed(Mixin, nn.Module):
    def forward(self, x): return x.tanh()

class Template(nn.Module):
    def forward(self, x): return self._inner(x)
    def _inner(self, x): raise NotImplementedError

class Filled(Template):
    def _inner(self, x): return x.exp()

class Rotten(nn.Module):
    def forward(self, x): return x.expp()

class Sound(Rotten):
    def forward(self, x): return x.exp()

class Estimator:
    def __call__(self, times): self.times = times.sort().values
    def predict(self, x): return x + self.times.mean()

class Documented:
    """
    >>> Documented(7001)
    """
    def __init__(self, key): assert key == _key(torch.ones(1)) - 13
    def apply(self, x): return x.exp()
    def shifted(self, x): return x.permute(4, 3, 2, 1, 0)
'''
BASES = """
import abc, torch
from torch import nn

class Noise(abc.ABC):
    @abc.abstractmethod
    def level(self, x): ...

def noised(x, noise: Noise): return x + noise.level(x)

class Tower(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.act = getattr(torch, cfg.gate)
        self.linear = nn.Linear(cfg.d_model, 3)
        self.check = cfg.checked()
    def forward(self, x): return self.act(self.linear(x))

def filtered(x, wavelet: str): return x * len(__import__("outside").FILTERS[wavelet])
"""
# Nothing imports it, so only its text can speak for it.
FAR = '''
from dataclasses import dataclass
from hardlib.bases import Noise

class Cosine(Noise):
    def level(self, x): return x.cos()

@dataclass
class TowerConfig:
    """As in `TowerConfig(gate="sigmoid")`, or `filtered(x, wavelet="coif2")`."""
    d_model: int = 512
    gate: str | None = None
    def checked(self): return True
'''
ARRAYS = """
import numpy as np
def peak(signal): return np.asarray(signal).max()
def turned(x): return x * np.pi
"""
FILES = {
    "hardlib/arrays.py": ARRAYS,
    "hardlib/exits.py": "import numpy as np\ndef as_array(x): return np.sort(x.detach().numpy())",
    "hardlib/__init__.py": "",
    "hardlib/errors.py": ERRORS,
    "hardlib/callers.py": CALLERS,
    "hardlib/bases.py": BASES,
    "hardlib/far/kinds.py": FAR,
    "outside.py": 'FILTERS = {"coif2": [1, 2]}',
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def found(folder):
    targets = [f"hardlib.{it}" for it in ("errors", "callers", "bases", "arrays", "exits")]
    with scanning(targets, folder, 300) as session:
        return {it.callee.name.split(".", 2)[2]: it for it in session.find_all()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Inverse", "Inverse().eval(), make(3, 4)"),
        ("Buffered", "Buffered(keeps=True), make(3, 4)"),
        ("Embedded", "Embedded(), make(4, 9)"),
        ("Keyed", "Keyed(in_features=4), make(3, 4)"),
        ("Passing", "Passing(width=4), make(3, 4)"),
        ("activated", 'make(3, 4), "swirl"'),
        (
            "Scheduler.step",
            "Scheduler(), make(3, 4), make.tensor(0.8125, requires_grad=False)",
        ),
        ("prefixed", 'make(3, 4), "mean"'),
        ("sliced", "make(3, 4), [(2, 2), (2, 2)]"),
        ("Moved", "Moved(), make(3, 4)"),
        ("Large", "Large(hidden_size=16, num_layers=2), make(3, 4, 16)"),
        ("rotated", "make(3, 4), 28017"),
        ("Inner", 'Inner({"b": 7001}), make(3, 4)'),
        ("Outer.part", "Outer(), make(3, 4), 28017"),
        ("Mixin.twice", "Mixed(), make(3, 4)"),
        ("Documented.apply", "Documented(7001), make(3, 4)"),
        (
            "Estimator.predict",
            'prepared(Estimator(), "__call__", make(4, low=0.1, high=0.9, requires_grad=False)), make(3, 4)',
        ),
        ("turned", "make(3, 4)"),
        ("as_array", "make(3, 4)"),
        ("stretched", "make(3, 4), Sized()"),
        ("noised", "make(3, 4), Cosine()"),
        ("Tower", 'Tower(TowerConfig(d_model=16, gate="sigmoid")), make(3, 5, 16)'),
        ("filtered", 'make(3, 4), "coif2"'),
    ],
)
def test_the_first_call(found, name, text):
    assert found[name].problem is None
    assert ", ".join(found[name].calls[0].parts(Imports().name_of)).replace(PLACED, "") == text


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("lonely", "not-called"),
        ("peak", "not-called"),
        ("like", "not-called"),  # what has a `shape` is a tensor
        ("Template", "abstract"),
        ("Rotten", "not-called"),  # though a subclass works
        ("Large.broken", "not-called"),  # it would compute from its parameters
        ("layer", "no-tensor"),
        ("Scheduler.validate", "no-tensor"),
    ],
)
def test_why_there_is_no_call(found, name, kind):
    assert (found[name].skip_kind, bool(found[name].problem)) == (kind, True)


def test_a_call_on_a_subclass_says_so(found):
    assert found["Mixin.twice"].remarks == ("called on an instance of Mixed, which inherits it",)
    assert found["Documented.apply"].remarks == ()


def test_an_example_that_only_builds_the_instance_is_not_blamed_for_a_guess(found):
    assert (found["Documented.shifted"].problem, found["Documented.shifted"].left_out) == (None, ())


def test_emitted_descriptors_import_a_class_from_a_far_file(folder):
    with scanning(["hardlib.bases:noised"], folder, 300) as session:
        session.find_all()
        assert "from hardlib.far.kinds import Cosine\n" in session.file_text("", folder)
