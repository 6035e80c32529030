"""What torch's operators are known to do. Of any other call, nothing is known."""

import functools
import inspect
import re
from dataclasses import dataclass

import libcst as cst
import numpy as np
import torch

from compliance.fix.syntax.helpers import AS_WRITTEN, READY_FOR, SPREAD, is_helper_in
from compliance.fix.syntax.nodes import code, keywords, method_of, name_called, positional
from compliance.fix.syntax.scope import Scope

_HOMES = ("torch", "torch.nn.functional", "torch.special", "torch.linalg", "torch.fft")
VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "data", "real", "imag", "values", "indices"}
CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "bool"}
# They always give a view, through which a write reaches the tensor and its graph.
VIEWS = {
    *("view", "view_as", "squeeze", "unsqueeze", "expand", "expand_as", "broadcast_to", "t"),
    *("transpose", "permute", "movedim", "moveaxis", "swapaxes", "swapdims", "adjoint"),
    *("narrow", "select", "diagonal", "unfold", "as_strided", "unflatten"),
}
SPLITS = {"split", "chunk", "unbind", "tensor_split", "broadcast_tensors", "meshgrid"}
# They return the tensor itself or a view of it, for some arguments at least.
MAY_SHARE = {
    *VIEWS,
    *CASTS,
    *SPLITS,
    *("reshape", "reshape_as", "flatten", "ravel", "contiguous", "detach", "cpu", "cuda", "conj"),
    *("conj_physical", "positive", "as_tensor", "asarray", "atleast_1d", "atleast_2d", "einsum"),
    *("atleast_3d", "view_as_real", "view_as_complex", "dropout", "from_numpy", "real", "imag"),
}
LIKES = {"zeros_like", "ones_like", "empty_like", "full_like", "rand_like", "randn_like"}
FACTORIES = {
    *("zeros", "ones", "empty", "full", "eye", "arange", "linspace", "logspace", "tensor"),
    *("rand", "randn", "randint", "randperm", "tril_indices", "triu_indices", "fftfreq"),
    *("hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window"),
    "rfftfreq",
}
PREDICATES = {
    *("isnan", "isinf", "isfinite", "isclose", "isneginf", "isposinf", "signbit", "bool"),
    *("eq", "ne", "lt", "le", "gt", "ge", "greater", "less", "greater_equal", "less_equal"),
    *("logical_and", "logical_or", "logical_not", "logical_xor"),
}
# With no argument but the tensor, each gives a tensor with no dimensions.
REDUCTIONS = {
    *("sum", "mean", "prod", "norm", "std", "var", "max", "min", "amax", "amin", "median"),
    *("any", "all", "argmax", "argmin", "nansum", "nanmean", "count_nonzero", "trace"),
}
PAIRS = {"sort", "topk", "kthvalue", "mode", "cummax", "cummin", "aminmax", "var_mean", "std_mean"}
# Elementwise too, though torch does not tag them so.
_UNTAGGED = {
    *("where", "multiply", "divide", "subtract", "negative", "absolute", "floor_divide"),
    *("logsigmoid", "hardswish", "softsign", "tanhshrink", "arctan2"),
    *("arccos", "arcsin", "arctan", "arccosh", "arcsinh", "arctanh"),
}
# Tagged, though some of their forms reduce, give several tensors, or drop the layout.
_NOT_QUITE = {"max", "min", "equal", "frexp", "masked_fill", "mvlgamma"}
_LAYERS = re.compile(r"\w+_loss|\w*pool[123]d|conv\w*[123]d|(layer|group|rms|batch|instance)_norm")
_OTHER_NEW = {
    *(AS_WRITTEN, READY_FOR, SPREAD),
    *("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor", "cat", "stack", "repeat"),
    *("matmul", "mm", "bmm", "mv", "dot", "outer", "addmm", "baddbmm", "linear", "cross", "cdist"),
    *("softmax", "log_softmax", "logsumexp", "cumsum", "cumprod", "logcumsumexp", "normalize"),
    *("vector_norm", "flip", "roll", "tril", "triu", "diag_embed"),
    *("gather", "index_select", "take_along_dim", "one_hot", "argsort", "repeat_interleave"),
    *("scatter", "scatter_add", "scatter_reduce", "index_add", "index_fill", "index_copy"),
    *("index_put", "masked_fill", "slice_scatter", "select_scatter", "pad", "interpolate", "tile"),
    *("cosine_similarity", "cross_entropy", "kl_div", "bernoulli", "diag", "inverse", "det"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "embedding", "grid_sample"),
    *("scaled_dot_product_attention", "glu", "prelu", "bilinear", "kron", "inner", "addmv"),
    *(
        "fliplr",
        "flipud",
        "rot90",
        "pairwise_distance",
        "quantile",
        "tensordot",
        "hstack",
        "vstack",
    ),
}
_RANDOM = re.compile(
    "rand|bernoulli|dropout|multinomial|normal_|^normal$|uniform|exponential_|poisson$|rrelu"
    "|gumbel|cauchy|geometric|^r?sample$|attention"
)
# torch takes two Python numbers for these.
_TAKE_NUMBERS = {"add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "pow"}
_TAKE_NUMBERS |= {"floor_divide", "remainder", "xlogy", "xlog1py", "float_power", "as_tensor"}
_TAKE_NUMBERS |= {"asarray", "from_numpy", "einsum", "cat", "stack", "meshgrid", "zeta"}
_ELSEWHERE = {name for kind in (np.ndarray, float, int, list, dict, set, str) for name in dir(kind)}
# Whatever has one of these attributes is taken to be a tensor.
ONLY_OF_TENSORS = (set(dir(torch.Tensor)) - _ELSEWHERE) | {"device"}


@dataclass(frozen=True)
class Operation:
    """A call of a function of torch's, or of a tensor's method."""

    call: cst.Call
    name: str
    operands: list[cst.BaseExpression]  # a method's tensor, and then every argument
    is_method: bool
    has_effect: bool  # it may have been given `out=`, `inplace=True` or `requires_grad=True`

    @classmethod
    def of(cls, scope: Scope, node: cst.CSTNode | None) -> "Operation | None":
        if not isinstance(node, cst.Call):
            return None
        name, method = name_called(node), method_of(node)
        operands = [arg.value for arg in node.args]
        if qualified := scope.source.qualified(node.func):
            home, _, name = qualified.rpartition(".")
            function = getattr(torch.nn.functional, name, None) if "nn" in home else None
            is_ours = home in _HOMES and name.islower()
            return (
                cls(node, name, operands, False, _has_effect(node, function)) if is_ours else None
            )
        if not method and is_helper_in(scope.source.text, name):  # of an earlier patch
            return cls(node, name, operands, False, False)
        if method and hasattr(torch.Tensor, name) and scope.is_tensor(method[0]):
            return cls(node, name, [method[0], *operands], True, _has_effect(node, None))
        return None

    @property
    def makes_new(self) -> bool:
        """Whether the result has memory of its own, for any arguments."""
        return gives_new(self.name) and not self.has_effect

    @property
    def changes_state(self) -> bool:
        """Whether it may draw numbers, or write running statistics or weights."""
        return is_random(self.name) or self.name in ("batch_norm", "instance_norm", "embedding")

    @property
    def needs_a_tensor_first(self) -> bool:
        is_known = gives_new(self.name) or self.name in MAY_SHARE
        return is_known and self.name not in _TAKE_NUMBERS | FACTORIES


def _has_effect(call: cst.Call, function: object) -> bool:
    given = keywords(call)
    if inspect.isfunction(function):  # `F.relu(x, True)`
        given |= dict(zip(inspect.signature(function).parameters, positional(call), strict=False))
    flags = (given[it] for it in ("inplace", "out", "requires_grad") if it in given)
    is_open = any(arg.star == "**" or (arg.star and function) for arg in call.args)
    return is_open or any(code(it) not in ("False", "None") for it in flags)


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def is_random(name: str) -> bool:
    return bool(_RANDOM.search(name))


@functools.cache
def is_elementwise(name: str) -> bool:
    """Whether each element of the result comes from the same place in the operands."""
    packet = None if name.startswith("_") else getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, it) for it in getattr(packet, "overloads", list)()]
    is_tagged = any(torch.Tag.pointwise in overload.tags for overload in overloads)
    is_known = name in CASTS | PREDICATES | _UNTAGGED | LIKES or name == "detach"
    return (is_tagged or is_known) and not (
        is_in_place(name) or is_random(name) or name in _NOT_QUITE
    )


def gives_new(name: str) -> bool:
    is_listed = any(name in it for it in (FACTORIES, LIKES, REDUCTIONS, PAIRS, _OTHER_NEW))
    is_listed = is_listed or bool(_LAYERS.fullmatch(name))
    return (is_listed or is_elementwise(name)) and name not in MAY_SHARE
