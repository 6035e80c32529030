"""Small changes to a tensor, and the ways to apply one to a call's arguments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from compliance.scan import docstrings, values
from compliance.scan.callee import Arguments
from compliance.scan.values import DEFINITE, Constant, Items, Tensor, Value

Change = Callable[[Tensor], Tensor]


def followed_by(method: str) -> Change:
    return lambda it: replace(it, then=method) if it.is_inexact else it


def _within(low: float, high: float, *, inexact: bool = True) -> Change:
    def change(it: Tensor) -> Tensor:
        return it.within(low, high) if it.is_inexact == inexact and it.dtype != "bool" else it

    return change


def definite(tensor: Tensor) -> Tensor:
    return replace(tensor, exactly=DEFINITE) if tensor.is_inexact and tensor.shape[1:] else tensor


def frozen(tensor: Tensor) -> Tensor:
    return replace(tensor, requires_grad=False)


POSITIVE, SIMPLEX = _within(0.1, 0.9), followed_by(".softmax(-1)")
RANGES = (POSITIVE, _within(1.5, 2.5), _within(-0.9, 0.9), SIMPLEX, definite, _within(-2.5, -1.5))
WHOLE_RANGES = [_within(*it, inexact=False) for it in ((0, 2), (1, 3), (0, 1), (1, 2), (4, 5))]


def tensors_among(arguments: Arguments) -> list[Tensor]:
    return [tensor for value in arguments for tensor in values.tensors_of(value)]


def put(now: Arguments, index: int, value: Value | None) -> Arguments:
    return (*now[:index], value, *now[index + 1 :])


def together(now: Arguments, others: Sequence[Arguments]) -> Arguments:
    """With what each of the others has changed."""
    columns = zip(now, *others, strict=True)
    return tuple(next((it for it in rest if it != old), old) for old, *rest in columns)


def changed(now: Arguments, change: Change) -> Arguments:
    return tuple(values.mapped(value, Tensor, change) for value in now)


def each_and_all(now: Arguments, change: Change, order: Iterable[int]) -> Iterator[Arguments]:
    """With every tensor changed, then those of each argument, and last each of a list alone."""
    yield changed(now, change)
    held = [(index, now[index]) for index in order if values.tensors_of(now[index])]
    for index, value in held:
        yield put(now, index, values.mapped(value, Tensor, change))
    for index, value in held:
        if isinstance(value, Items) and len(value.items) > 1:
            for place, item in enumerate(value.items):
                items = list(value.items)
                items[place] = values.mapped(item, Tensor, change)
                yield put(now, index, replace(value, items=tuple(items)))


def resized(now: Arguments, old: int, new: int) -> Arguments:
    """With one size in place of another, in every tensor."""
    return changed(now, lambda it: it.shaped(tuple(new if n == old else n for n in it.shape)))


def with_size(dim: int, size: int, tensor: Tensor) -> Tensor:
    shape = list(tensor.shape)
    if -len(shape) <= dim < len(shape):
        shape[dim] = size
    return tensor.shaped(tuple(shape))


def ranked(rank: int, tensor: Tensor) -> Tensor:
    shape = tensor.shape or (docstrings.SIZE,)
    return tensor.shaped((shape[:1] * rank + shape)[-rank:] if rank else ())


def ranked_at_the_end(rank: int, tensor: Tensor) -> Tensor:
    """It keeps the leading dimensions, as a batch and its channels."""
    shape = tensor.shape or (docstrings.SIZE,)
    return tensor.shaped((shape + shape[-1:] * rank)[:rank])


def counted(value: Value | None, count: int) -> Value | None:
    """That number in place of a whole one, or a list of that length."""
    if isinstance(value, Items) and value.keys is None and count <= 8:
        return replace(value, items=(value.items[:1] * count + value.items)[-count:])
    return Constant(count) if type(getattr(value, "value", None)) is int else value


def scaled(arguments: Arguments, old: int, new: int, also: Sequence[int] = ()) -> Arguments:
    """With one size for another in tensors and numbers alike, and in the arguments `also`."""

    def number(constant: Constant) -> Constant:
        return Constant(new) if repr(constant.value) == repr(old) else constant

    def indices(tensor: Tensor) -> Tensor:
        is_index = not tensor.is_inexact and tensor.bounds and new < tensor.bounds[1] <= old
        return tensor.within(0, new) if is_index else tensor

    arguments = changed(resized(arguments, old, new), indices)
    return tuple(
        Constant(new) if i in also else values.mapped(it, Constant, number)
        for i, it in enumerate(arguments)
    )
