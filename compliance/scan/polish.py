"""Makes a call that works into a good one: small, finite, differentiable, and with no size of 1."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from compliance.scan import changes, values
from compliance.scan.callee import Arguments
from compliance.scan.frontier import Attempt
from compliance.scan.search import Search
from compliance.scan.values import Constant, Tensor

_SMALL = (4, 8, 16, 32, 64)
_LARGEST_KEPT = 16
WIDTH = r".*(size|features|channels|dims?|width|embeddings|classes)|(d|dim)_.*"
_DEPTH = r".*(layers|blocks|depth)"


def polished(search: Search, best: Attempt, starts: Sequence[Arguments]) -> Attempt:
    if best.arguments not in starts:
        best = _plainer(search, best, search.moves.start())
    best = _shrunk(search, _with_small_stages(search, best))
    for dim in range(max(map(len, _shapes(best.arguments)), default=0)):
        if any(shape[dim : dim + 1] == (1,) for shape in _shapes(best.arguments)):
            best = first_as_good(search, best, _widened(best.arguments, dim))
    return best


def is_a_count(name: str) -> bool:
    """Whether a parameter says how many there are of something, and is no axis."""
    return bool(re.fullmatch(f"{WIDTH}|{_DEPTH}|.*heads", name)) and name not in ("dim", "dims")


def with_outputs_fitted(search: Search, best: Attempt) -> Attempt:
    """torch resizes an `out=` of the wrong shape, which no subclass can follow."""
    shapes = dict(best.outcome.resized)
    pairs = zip(search.signature.parameters, best.arguments, strict=True)
    fitted = tuple(
        it.shaped(shapes[p.name]) if p.name in shapes and isinstance(it, Tensor) else it
        for p, it in pairs
    )
    return first_as_good(search, best, [fitted]) if shapes else best


def mended(search: Search, best: Attempt, indices: Iterable[int]) -> Attempt:
    """With other values, or no gradient, for those of these arguments that need it.

    Some tensor goes on requiring grad, so a backward that always raises is left for the checks.
    """
    order = list(indices)[::-1]

    def tried(change: changes.Change) -> Iterator[Arguments]:
        everywhere, *each = changes.each_and_all(best.arguments, change, order)
        return iter([*each, everywhere] if change is changes.frozen else [everywhere, *each])

    if best.outcome.backward_error:
        *each, _ = tried(changes.frozen)
        options = [*each, *_only_one_with_grad(best.arguments)]
        options = [
            it
            for it in options
            if any(t.is_inexact and t.requires_grad for t in changes.tensors_among(it))
        ]
        works = (
            it for it in search.each(options) if not (it.outcome.error or it.outcome.backward_error)
        )
        best = next(works, best)
    if not best.outcome.is_sound:
        options = [it for change in changes.RANGES for it in tried(change)]
        best = first_as_good(search, best, options, sound=True)
        if not best.outcome.has_finite_outputs:  # its gradients may never be, as for sqrt(0)
            finite = (it for it in search.each(options) if it.outcome.has_finite_outputs)
            best = first_as_good(search, best, (it.arguments for it in finite))
    return best


def first_as_good(
    search: Search, best: Attempt, options: Iterable[Arguments], sound: bool = False
) -> Attempt:
    """The first option that runs and loses no finite values or working backward, or else `best`."""
    for attempt in search.each(options):
        outcome = attempt.outcome
        is_finite = outcome.is_sound or not (sound or best.outcome.is_sound)
        if (
            not outcome.error
            and is_finite
            and (best.outcome.backward_error or not outcome.backward_error)
        ):
            return attempt
    return best


def _plainer(search: Search, best: Attempt, start: Arguments) -> Attempt:
    """Takes back what the search changed on its way and did not need to.

    A tensor of one element often works where a number is meant, and would give false alarms.
    """
    guesses = search.moves.guesses
    if any(it.is_inexact for it in changes.tensors_among(start)) and not any(
        it.is_inexact for it in changes.tensors_among(best.arguments)
    ):
        best = first_as_good(search, best, [changes.changed(best.arguments, _inexact)])
    for index, first in reversed(list(enumerate(start))):
        now = best.arguments[index]
        if now == first:
            continue
        options = [first]
        if isinstance(now, Tensor) and isinstance(first, Tensor):
            options.append(now.shaped(first.shape))
        if isinstance(now, Tensor) and math.prod(now.shape) == 1:
            options += (it for it in guesses[index] if isinstance(it, Constant) and it.value)
        if all(it.dtype is None for it in values.tensors_of(first)):
            options.append(values.mapped(now, Tensor, _inexact))
        best = first_as_good(
            search, best, (changes.put(best.arguments, index, it) for it in options)
        )
    if () in _shapes(best.arguments) and () not in _shapes(start):
        rows = changes.each_and_all(
            best.arguments, lambda it: it.shaped(it.shape or (4,)), range(len(start))
        )
        best = first_as_good(search, best, rows)
    return best


def _inexact(tensor: Tensor) -> Tensor:
    return tensor.typed(None) if tensor.dtype else tensor


def _shapes(arguments: Arguments) -> list[values.Shape]:
    return [tensor.shape for tensor in changes.tensors_among(arguments)]


def _only_one_with_grad(arguments: Arguments) -> Iterator[Arguments]:
    none = changes.changed(arguments, changes.frozen)
    return (changes.put(none, index, value) for index, value in enumerate(arguments))


def _widened(arguments: Arguments, dim: int) -> Iterator[Arguments]:
    def widen(size: int, tensor: Tensor) -> Tensor:
        if tensor.shape[dim : dim + 1] != (1,):
            return tensor
        wider = changes.with_size(dim, size, tensor)
        if dim == 0 and isinstance(tensor.exactly, list):
            return replace(wider, exactly=tensor.exactly * size)
        return wider

    everywhere = [changes.changed(arguments, functools.partial(widen, size)) for size in (2, 3)]
    each = changes.each_and_all(arguments, functools.partial(widen, 2), range(len(arguments)))
    return iter([*everywhere, *each])


def _with_small_stages(search: Search, best: Attempt) -> Attempt:
    """For a constructor's defaults such as `channels=(64, 128, 256)` and `blocks=(3, 3, 3)`."""
    for index, parameter in enumerate(search.signature.parameters):
        stages = parameter.default if parameter.builds and not best.arguments[index] else None
        if not (isinstance(stages, list | tuple) and {*map(type, stages)} == {int}):
            continue
        options = []
        if re.fullmatch(f"{_DEPTH}s?", parameter.name) and max(stages) > 1:
            options = [[min(it, 1) for it in stages]]
        elif re.fullmatch(f"({WIDTH})s?", parameter.name) and min(stages) > _LARGEST_KEPT:
            least = min(stages)
            options = [[it * new // least for it in stages] for new in _SMALL if new < least]
        smaller = (values.of(it if isinstance(stages, list) else tuple(it)) for it in options)
        calls = (changes.put(best.arguments, index, it) for it in smaller)
        best = first_as_good(search, best, calls)
    return best


def _shrunk(search: Search, best: Attempt) -> Attempt:
    """Examples and defaults are of real sizes, and a check runs a call hundreds of times."""
    parameters = search.signature.parameters

    def numbers(pattern: str) -> dict[int, int]:
        """By the parameter's index, the whole number that it has now."""
        rows = enumerate(zip(parameters, best.arguments, strict=True))
        held = {
            i: getattr(it, "value", None) if it else p.default
            for i, (p, it) in rows
            if re.fullmatch(pattern, p.name) and (it or p.builds)
        }
        return {index: number for index, number in held.items() if type(number) is int}

    for index, depth in numbers(_DEPTH).items():
        if depth > 2:
            best = first_as_good(search, best, [changes.put(best.arguments, index, Constant(2))])
    sizes = {n for shape in _shapes(best.arguments) for n in shape} | {*numbers(WIDTH).values()}
    for old in sorted((n for n in sizes if n > _LARGEST_KEPT), reverse=True):
        alike = [index for index, number in numbers(WIDTH).items() if number == old]
        options = (changes.scaled(best.arguments, old, new, alike) for new in _SMALL if new < old)
        best = first_as_good(search, best, options)
    return best
