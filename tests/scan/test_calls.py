"""The calls that the search finds, as the text of their samples."""

from textwrap import dedent

import pytest

from compliance.scan import docstrings
from compliance.scan.imports import Imports
from compliance.scan.session import scanning

SOURCE = '''
import dataclasses, enum
from typing import Literal, Optional
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

def example(x, key):
    """
    >>> x = torch.rand(1, 7,
    >>>                300)
    >>> example(x, key="sesame")
    """
    assert key == "".join(reversed("emases")) and x.shape[1] == 7
    return x

def listed(order):
    """
    ```python
    listed(torch.tensor([4, 0, 3, 1, 2, 6, 5]))
    ```
    """
    assert order.tolist() == [4, 0, 3, 1, 2, 6, 5]
    return order

class Wrapping(nn.Module):
    """
    >>> Wrapping(nn.Conv1d(5, 6, 1))(torch.randn(2, 5, 3))
    """
    def __init__(self, inner):
        super().__init__()
        self.inner, self.count = inner, inner.out_channels
    def forward(self, x): return self.inner(x)

def documented(points, ids):
    """
    Args:
        points: of shape :math:`(B, N, 7)`.
        ids (LongTensor): of shape (B, N).
    """
    return points.gather(2, ids[..., None]) if points.size(2) == len("seventh") else None + 1

def rgb(image):
    if image.dim() < 3 or image.size(-3) != 3:
        raise ValueError(f"Input size must have a shape of (*, 3, H, W). Got {image.shape}")
    return image

def steep(x): return x.log() + (0 * x).sqrt()

def bare_assert(v):
    assert v.dim() == 5
    assert v.shape[-1] == 11
    return v

def projection(x): return x @ torch.ones(13, 2)
def labels(logits, y): return F.nll_loss(logits, y)
def imaginary(z): return torch.view_as_real(z)
def logarithm(x): return x.log()
def cholesky(a): return torch.linalg.cholesky(a)
def count(x, how_many): return x.topk(int(how_many))[0]
def scalar(x, s): return x * s.item()

def chosen(x, mode: str):
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}")
    return x
MODES = ("zig", "zag")

class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2

def options(x: Tensor, weight: Optional[Tensor] = None, mask=None, *, flip=False, side: Side = Side.LEFT,
            how: Literal["up", "down"] = "up", style="plain", inplace=False, unused=False, dim=None):
    if style == "bold": x = x * 2
    if flip or side is Side.RIGHT: x = x.flip(int(flip))
    if how == "down": x = x.floor()
    if mask is not None: x = x.masked_fill(mask, 0)
    return x if weight is None else x[:, :2] @ weight.view(2)

class Inner(torch.nn.Module):
    def __init__(self, dim, *, depth, flip=False):
        super().__init__()
        self.dim, self.depth = dim, depth

    def forward(self, x):
        return x * self.dim + self.depth

class Outer(torch.nn.Module):
    def __init__(self, **kwargs):
        super().__init__()
        self.inner = Inner(2, **kwargs)

    def forward(self, x):
        return self.inner(x)

class Deeper(Inner):
    def __init__(self, dim, **kwargs):
        super().__init__(dim=dim, **kwargs)

def scored(x, loss: torch.nn.modules.loss._Loss):
    return loss(x, x * 2)

class Unfinished(torch.nn.Module):
    def __init__(self, method="plain"):
        if method not in ["plain", "fancy"]:
            raise ValueError(f"method {method} is none of ['plain', 'fancy']")
        self.method = method
        self.is_fancy = method == "fancy"
        self.scale = 2

    def forward(self, x):
        return x * self.scale

def stubborn(x, weight: Optional[Tensor] = None):
    assert weight is None
    return x

def weighted(x, weight): return F.binary_cross_entropy(x.sigmoid(), x.detach().sigmoid(), weight) + torch.igamma(weight.abs(), x.abs()).sum()
def spoils(x): return x.exp().add_(1)

@dataclasses.dataclass
class Config:
    width: int
    bias: bool = True

class Configured(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.layer = nn.Linear(config.width, 2)
    def forward(self, x): return self.layer(x)

class Wide(nn.Module):
    def __init__(self, hidden_size=768, num_layers=12, n_iter=50):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(hidden_size, hidden_size) for _ in range(num_layers)))
    def forward(self, x): return F.dropout(self.layers(x), 0.5, self.training)

class Lazy(nn.LazyLinear): pass

class Transform:
    def __init__(self, scale: float): self.scale = scale
    def __call__(self, x): return x * self.scale

def plots(points: np.ndarray): return np.sum(np.asarray(points.tolist()))
def doubles_(x): x.mul_(2)
def spoils_one(x, y): return x.exp().add_(1) * y
def spoils_if(x, shift=False): return x.exp().add_(1) if shift else x

class OnlyFirst(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y): return x + y
    @staticmethod
    def backward(ctx, grad):
        assert not ctx.needs_input_grad[1]
        return grad, None

def rotten(x, weight=None, normalize=False, mode="sum"):
    """mode: see `other`."""
    if weight is not None or normalize or mode == "max":
        return x.abss()
    return {"sum": x}[mode]

def tabled(x, how="up"):
    """how: "up" or "down", as for `listed`."""
    if how not in WAYS:
        raise TypeError("unknown")
    return WAYS[how](x)

WAYS = {"up": torch.ceil, "down": lambda x: x.floorr()}

def outdated(x):
    """
    >>> outdated(torch.ones(7))
    """
    return x.T @ x.unbind(1)[0]

import functools
from wrapping import closing, foreign, Holding

@closing
def closed(x, flip=False): return -x if flip else x
@Holding
def held(x, flip=False): return -x if flip else x
@functools.partial
def bound(x, flip=False): return -x if flip else x
@functools.lru_cache(
    maxsize=0,
)
def cached(x, flip=False): return -x if flip else x
def _assigned(x, flip=False): return -x if flip else x
assigned = closing(_assigned)
if True:
    @Holding
    @closing
    def nested(x, flip=False): return -x if flip else x
@[].append
def lost(x): return x
@[].append
def lost_too(x): return x
'''
WRAPPING = """
def closing(function):
    return lambda *args, **kwargs: function(*args, **kwargs)

class Holding:
    def __init__(self, function): self.function = function
    def __call__(self, *args, **kwargs): return self.function(*args, **kwargs)

@closing
def foreign(x): return x
"""
PLACED = ".to(make.device, make.dtype)"
CLASSES = "dtype=torch.int64, low=0, high=2"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    (folder / "guessed.py").write_text(dedent(SOURCE))
    (folder / "wrapping.py").write_text(WRAPPING)
    with scanning(["guessed"], folder, 300) as session:
        return {it.callee.name.removeprefix("guessed."): it for it in session.find_all()}


def texts(found):
    assert found.problem is None
    return [", ".join(call.parts(Imports().name_of)).replace(PLACED, "") for call in found.calls]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("example", 'make(2, 7, 4, low=0.1, high=0.9), "sesame"'),
        ("listed", "make.tensor([4, 0, 3, 1, 2, 6, 5], dtype=torch.int64)"),
        ("Wrapping", "Wrapping(torch.nn.Conv1d(5, 6, 1)), make(2, 5, 3)"),
        ("documented", f"make(2, 4, 7), make(2, 4, {CLASSES})"),
        ("rgb", "make(2, 3, 10, 8, low=0, high=1)"),
        ("bare_assert", "make(3, 5, 6, 4, 11)"),
        ("projection", "make(15, 13)"),
        ("labels", f"make(3, 4), make(3, {CLASSES})"),
        ("imaginary", "make(3, 4, dtype=torch.complex64)"),
        ("logarithm", "make(3, 4, low=0.1, high=0.9)"),
        ("steep", "make(3, 4, low=0.1, high=0.9)"),
        ("cholesky", "make.tensor(torch.eye(4, 4) + 0.25)"),
        ("chosen", 'make(3, 4), "zig"'),
        ("Configured", "Configured(Config(width=16)), make(3, 5, 16)"),
        ("Wide", "Wide(hidden_size=16, num_layers=2), make(3, 4, 16)"),
        ("Outer", "Outer(depth=1), make(3, 4)"),
        ("Deeper", "Deeper(4, depth=1), make(3, 4)"),
        ("scored", "make(3, 4), torch.nn.L1Loss()"),
        ("Transform", "Transform(0.5), make(3, 4)"),
    ],
)
def test_the_first_call(found, name, text):
    assert texts(found[name])[0] == text


def test_a_number_is_preferred_to_a_tensor_that_acts_as_one(found):
    assert texts(found["count"])[0].count("make(") == 1
    assert texts(found["scalar"])[0].count("make(") == 2


def test_no_tensor_goes_where_another_class_is_meant(found):
    assert found["plots"].skip_kind == "no-tensor"


def test_each_optional_tensor_is_passed_and_each_option_that_matters_is_flipped(found):
    assert [text.removeprefix("make(3, 4)") for text in texts(found["options"])] == [
        "",
        ", weight=make(2)",
        ", mask=make(3, 4, dtype=torch.bool)",
        ", weight=make(2), mask=make(3, 4, dtype=torch.bool)",
        ", flip=True",
        ", side=Side.RIGHT",
        ', how="down"',
        ', style="bold"',
    ]


def test_what_could_not_be_passed_is_said(found):
    assert found["stubborn"].remarks == ("not called with weight=tensor",)
    assert found["stubborn"].left_out == ("weight=tensor",)
    assert found["options"].remarks == ()


def test_only_what_has_a_gradient_requires_one(found):
    assert texts(found["weighted"])[0].startswith("make(3, 4), make(3, 4, requires_grad=False")


def test_a_backward_that_raises_is_left_for_the_checks_to_find(found):
    assert texts(found["spoils"]) == ["make(3, 4)"]
    assert texts(found["spoils_one"]) == [
        "make(3, 4, requires_grad=False), make(3, 4)",
        "make(3, 4), make(3, 4)",
    ]
    assert texts(found["spoils_if"]) == ["make(3, 4)", "make(3, 4), shift=True"]


def test_a_gradient_that_the_op_means_to_refuse_is_only_left_out(found):
    assert texts(found["OnlyFirst"]) == ["make(3, 4), make(3, 4, requires_grad=False)"]
    assert found["OnlyFirst"].left_out == ("requires_grad=True",)


def test_each_option_that_raises_is_left_out_by_name_but_no_wrong_guess(found):
    assert found["rotten"].left_out == ("weight=tensor", "normalize=True", 'mode="max"')
    assert found["tabled"].left_out == ('how="down"',)
    assert found["outdated"].left_out == ("the examples in its docstring",)
    assert found["options"].left_out == ()


@pytest.mark.parametrize("name", ["closed", "held", "bound", "cached", "assigned", "nested"])
def test_a_decorator_hides_neither_a_function_nor_its_options(found, name):
    assert texts(found[name]) == ["make(3, 4)", "make(3, 4), flip=True"]


def test_what_a_decorator_swallows_is_not_called_and_the_decorator_is_no_op(found):
    assert [found[name].skip_kind for name in ("lost", "lost_too")] == ["not-called"] * 2
    assert "not callable" in found["lost"].problem
    assert not {"closing", "Holding", "foreign"} & found.keys()


def test_the_error_shown_is_not_one_that_the_search_brought_about(found):
    assert found["Unfinished"].problem.startswith("AttributeError")


def test_modules_with_an_eval_mode_or_lazy_parameters(found):
    assert [call.is_eval for call in found["Wide"].calls] == [False, True]
    assert not any(call.is_eval for call in found["Configured"].calls)
    assert found["Lazy"].calls[0].is_lazy


def test_a_write_that_is_meant_is_declared(found):
    assert (found["doubles_"].mutates, found["logarithm"].mutates) == ((0,), ())


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("must have a shape of (*, 3, H, W)", [(2, 3, 8, 8)]),
        (r":math:`(N, C_{in}, \text{length})` or BxNx2", [(4, 4, 4), (2, 4, 2)]),
        ("Expected ['B', '3', '3']", [(2, 3, 3)]),
        ("Float[Tensor, 'batch seq 6']", [(2, 4, 6)]),
        ("(Tensor, optional): in [0, 1]", []),
    ],
)
def test_shapes_in_prose(text, shapes):
    assert docstrings.shapes_in(text) == shapes
