"""The catalog's ops in NumPy, from their definitions. Half types are computed in double."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
_LOWEST_LOG = -100  # where binary_cross_entropy clamps its logarithms
# Where torch gives 0.0 or -0.0 by kernel and release. It is within tolerance of both, while an
# exact zero would pin the sign.
_EITHER_ZERO = math.ulp(0)
_erfc: Callable[[Array], Array] = np.vectorize(math.erfc, otypes=[np.float64])


def in_double(ref: Callable[..., object]) -> Callable[..., object]:
    def widen(value: object) -> object:
        return value.astype(np.float64) if isinstance(value, np.ndarray) else value

    return lambda *args, **named: ref(*map(widen, args), **{k: widen(named[k]) for k in named})


def logsigmoid(x: Array) -> Array:
    return -np.logaddexp(0, -x)


def _sigmoid(x: Array) -> Array:
    return np.exp(logsigmoid(x))


def _normal_cdf(x: Array) -> Array:
    return _erfc(-x / math.sqrt(2)) / 2


def _reduce(losses: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    return np.asarray(losses.sum() / (losses.size if reduction == "mean" else 1))


def binary_cross_entropy(
    x: Array, target: Array, weight: Array | float = 1, reduction: str = "mean"
) -> Array:
    log_yes, log_no = np.maximum(np.log(x), _LOWEST_LOG), np.maximum(np.log1p(-x), _LOWEST_LOG)
    return _reduce(-weight * (target * log_yes + (1 - target) * log_no), reduction)


def binary_cross_entropy_with_logits(
    x: Array,
    target: Array,
    weight: Array | float = 1,
    reduction: str = "mean",
    pos_weight: Array | float = 1,
) -> Array:
    likelihood = pos_weight * target * logsigmoid(x) + (1 - target) * logsigmoid(-x)
    return _reduce(-weight * likelihood, reduction)


def copysign(a: Array, b: Array | float) -> Array:
    # Integers and bools promote to float before the sign is set.
    return np.copysign(np.asarray(a, np.float64), np.asarray(b, np.float64))


def threshold(x: Array, threshold: float, value: float) -> Array:
    return np.where(x <= threshold, value, x)


def relu(x: Array) -> Array:
    return np.where(x < 0, 0, x)


def hardtanh(x: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return np.where(x < min_val, min_val, np.where(x > max_val, max_val, x))


def relu6(x: Array) -> Array:
    return hardtanh(x, 0, 6)


def leaky_relu(x: Array, negative_slope: Array | float = 0.01) -> Array:
    return np.where(x > 0, x, x * negative_slope)


def rrelu(x: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> object:
    if training and lower != upper:
        return NotImplemented  # the slopes are random
    return leaky_relu(x, (lower + upper) / 2)


def rrelu_with_noise(x: Array, noise: Array, generator: object = None, **options: Any) -> object:
    return rrelu(x, **options)


def prelu(x: Array, weight: Array) -> Array:
    by_channel = (-1, *[1] * (x.ndim - 2)) if x.ndim > 1 else ()
    return leaky_relu(x, weight.reshape(by_channel))


def elu(x: Array, alpha: float = 1) -> Array:
    return np.select([x > 0, x == 0], [x, _EITHER_ZERO], alpha * np.expm1(x))


def selu(x: Array) -> Array:
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def celu(x: Array, alpha: float = 1) -> Array:
    return np.select([x > 0, x == 0], [x, _EITHER_ZERO], alpha * np.expm1(x / alpha))


def gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return np.where(x == 0, _EITHER_ZERO, x * _normal_cdf(x))


def gelu_backward(grad: Array, x: Array) -> Array:
    return grad * (_normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def silu(x: Array) -> Array:
    return x * _sigmoid(x)


def mish(x: Array) -> Array:
    return x * np.tanh(np.logaddexp(0, x))


def softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def hardsigmoid(x: Array) -> Array:
    return np.clip(x + 3, 0, 6) / 6


def hardswish(x: Array) -> Array:
    return x * hardsigmoid(x)


def hardshrink(x: Array, lambd: float = 0.5) -> Array:
    return np.where(np.abs(x) <= lambd, 0, x)


def softshrink(x: Array, lambd: float = 0.5) -> Array:
    return np.where(np.abs(x) <= lambd, _EITHER_ZERO, x - np.copysign(lambd, x))
