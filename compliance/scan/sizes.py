"""Makes the sizes in a call differ from each other, so that swapped axes can show."""

import itertools
import re
from collections.abc import Iterator

from compliance.scan import changes, polish
from compliance.scan.callee import Arguments
from compliance.scan.frontier import Attempt
from compliance.scan.search import Search
from compliance.scan.values import Constant, Tensor

Place = tuple[int, int]  # a tensor's number among the call's, and one of its dimensions
_MOST_TRIALS = 60
_MOST_PARTNERS = 6


def distinct(search: Search, best: Attempt) -> Attempt:
    """As far as the op allows, and takes the same path. Leading dimensions change first."""
    last_trial = search.trials.count + _MOST_TRIALS

    def takes_the_same_path(arguments: Arguments) -> bool:
        outcome = search.attempt(arguments).outcome
        return outcome.lines == best.outcome.lines and not outcome.resized

    def tried(options: Iterator[Arguments]) -> Attempt:
        within = itertools.takewhile(lambda _: search.trials.count < last_trial, options)
        return polish.first_as_good(search, best, filter(takes_the_same_path, within))

    for number, tensor in enumerate(changes.tensors_among(best.arguments)):
        for dim in range(len(tensor.shape)):
            shape = changes.tensors_among(best.arguments)[number].shape
            if shape.count(shape[dim]) > 1 and shape[dim] > 1:
                best = tried(_with_another_size(best.arguments, (number, dim)))
    widths = [
        index
        for index, it in enumerate(search.signature.parameters)
        if it.builds
        and it.is_required
        and re.fullmatch(polish.WIDTH, it.name)
        and _is_whole(best.arguments[index])
    ]
    for place, index in enumerate(widths):  # the first is the input's, and stays
        if best.arguments[index] in [best.arguments[it] for it in widths[:place]]:
            sizes = _unused(best.arguments, getattr(best.arguments[index], "value", 0))
            best = tried(changes.put(best.arguments, index, Constant(it)) for it in sizes)
    return best


def _is_whole(value: object) -> bool:
    return isinstance(value, Constant) and type(value.value) is int


def _with_another_size(now: Arguments, place: Place) -> Iterator[Arguments]:
    """There, and in the places of other tensors that may have to follow."""
    shapes = [it.shape for it in changes.tensors_among(now)]
    own, dim = shapes[place[0]], place[1]
    alike = [(n, d) for n, it in enumerate(shapes) for d, size in enumerate(it) if size == own[dim]]
    from_the_end = dim - len(own)
    groups = [
        [(n, d) for n, d in alike if d == dim and len(shapes[n]) >= len(own)],
        [(n, d) for n, d in alike if d == dim],
        [(n, d) for n, d in alike if d - len(shapes[n]) == from_the_end],
        [(n, d) for n, d in alike if d == dim and shapes[n] == own],
        [place],
        *([place, it] for it in [it for it in alike if it[0] != place[0]][:_MOST_PARTNERS]),
    ]
    for size in _unused(now, own[dim]):
        for group in dict.fromkeys(map(frozenset, groups)):
            yield _resized(now, group, size)


def _unused(now: Arguments, old: int) -> list[int]:
    """An odd or small one, and an even one for an op that halves it."""
    taken = {size for it in changes.tensors_among(now) for size in it.shape}
    taken |= {it.value for it in now if isinstance(it, Constant) and type(it.value) is int}
    nearby = range(old + 2, old + 12, 2) if old >= 8 else (3, 5, 6, 7, 9, 10)
    rows = (nearby, range(old * 2, old * 6, old))
    return list(dict.fromkeys(n for row in rows for n in [it for it in row if it not in taken][:1]))


def _resized(now: Arguments, places: frozenset[Place], size: int) -> Arguments:
    numbers = itertools.count()

    def change(tensor: Tensor) -> Tensor:
        number, sizes = next(numbers), enumerate(tensor.shape)
        return tensor.shaped(tuple(size if (number, dim) in places else n for dim, n in sizes))

    return changes.changed(now, change)
