"""The calls that a search tries first."""

import functools
import re
from collections.abc import Iterator

from compliance.scan import changes, configs, examples, values
from compliance.scan.callee import Arguments
from compliance.scan.moves import fits
from compliance.scan.search import Search
from compliance.scan.values import Shape, Tensor

EXAMPLES = "the examples in its docstring"
_CHANNELS = r"(in|input|num|n)?_?(channels?|chans|ch)"
_SIDE = r"(img|image|input|sample)_size|resolution"
_WIDTH = r".*(features|dim|size|d_model|embd|width)"


@functools.cache
def starts_of(search: Search) -> list[Arguments]:
    """From the examples, with the width that a config gives, and from the plain guesses."""
    start = search.moves.start()
    others = (
        changes.put(start, index, guess)
        for index, parameter in enumerate(search.signature.parameters)
        if configs.takes_config(parameter)
        for guess in search.moves.guesses[index][1:]
    )
    wide = (
        changes.changed(arguments, functools.partial(_as_input, (*leading, width)))
        for arguments in (start, *others)
        for width in filter(None, map(configs.width_of, arguments))
        for leading in ((3, 5), (3,))
    )
    documented = [it for row in from_examples(search) for it in row]
    fitted = (it for base in (*documented[-1:], start) for it in _as_built(search, base))
    return [*documented, *wide, start, *filter(fits, fitted)]


@functools.cache
def from_examples(search: Search) -> examples.Recorded:
    trials, statements = search.trials, examples.statements_of(search.signature)
    is_full_size = any(map(configs.takes_config, search.signature.parameters))
    if not statements or is_full_size or trials.is_fatal(EXAMPLES):
        return examples.Recorded([], [])
    with trials.watched(EXAMPLES):
        rows = examples.recorded(search.signature, statements)
    return examples.Recorded(*(list(map(search.moves.start, row)) for row in rows))


def _as_built(search: Search, start: Arguments) -> Iterator[Arguments]:
    """With an input of the sizes that the constructor has, and then with all tensors like that."""
    parameters = search.signature.parameters
    numbers = {
        parameter.name: getattr(it, "value", None) if it else parameter.default
        for parameter, it in zip(parameters, start, strict=True)
        if parameter.builds
    }

    def first(pattern: str) -> int:
        sizes = (it for name, it in numbers.items() if re.fullmatch(pattern, name))
        return next((it for it in sizes if type(it) is int and it > 0), 0)

    channels, side, width = first(_CHANNELS), first(_SIDE), first(_WIDTH)
    shapes = [(4, channels, side or 8, side or 8), (4, 4, width), (4, width), (4, channels, 16)]
    shapes.append((4, 3, side, side))
    passed = [i for i, it in enumerate(start) if values.tensors_of(it) and not parameters[i].builds]
    for shape in filter(all, shapes) if passed else ():
        change = functools.partial(_as_input, shape)
        yield changes.put(start, passed[0], values.mapped(start[passed[0]], Tensor, change))
        yield changes.changed(start, change)


def _as_input(shape: Shape, tensor: Tensor) -> Tensor:
    """Whole numbers are ids or masks, which have no width."""
    return tensor.shaped(shape if tensor.is_inexact else shape[:-1])
