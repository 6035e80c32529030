"""The changes to try on a call that failed: first those that its error asks for."""

import functools
import inspect
import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from compliance.scan import configs, demands, docstrings, mismatches, values
from compliance.scan.callee import Arguments
from compliance.scan.changes import (
    POSITIVE,
    RANGES,
    SIMPLEX,
    WHOLE_RANGES,
    Change,
    changed,
    counted,
    definite,
    each_and_all,
    followed_by,
    frozen,
    put,
    ranked,
    resized,
    scaled,
    tensors_among,
    together,
    with_size,
)
from compliance.scan.parameters import Parameter
from compliance.scan.trials import CallOutcome
from compliance.scan.values import COUNTING, Built, Constant, Items, Shape, Tensor, Value

_SHAPES: tuple[Shape, ...] = (
    *((4, 4), (2, 3, 8, 8), (4, 4, 4), (4, 4, 4, 4), (4,), (4, 4, 4, 4, 4), (2, 3, 3), (4, 3)),
    *((2, 4, 16, 16), (2, 3, 32, 32), (2, 1, 8, 8), (2, 4, 2), (2, 3, 8, 8, 8), (2, 64), (2, 1024)),
    *((2, 2), (2,), (1,), ()),
)
MOST_ELEMENTS = 1 << 20
_RANKS = (
    r"\b(\d)[ -]?(?:d\b|dim)|(?:n?dim\w*|rank|len\(\S+\))(?:\(\))?\W{1,5}(?:of |be |is )?(\d)\b"
    r"|unpack \(expected (?:at least )?(\d)"
)


_ASKED_FOR: dict[str, Sequence[Change]] = {
    r"requires?.grad|differentia": [frozen],
    r"positive|negative|between|range|bounds|greater|less|\bmin|\bmax|[<>]|valid|nan": (
        *(POSITIVE, *WHOLE_RANGES, *RANGES[1:3]),
    ),
    r"sum\w* (up )?to|probabilit|simplex|normali[sz]ed": [SIMPLEX, followed_by(".softmax(1)")],
    r"definite|singular|symmetric|invertible": [definite],
    r"sorted|increasing|ascending|monoton|unique|offsets": [
        lambda it: replace(it, exactly=COUNTING)
    ],
    r"binary|0 (and|or) 1": [followed_by(".gt(0.5).to(make.dtype)")],
    r"sparse|coalesce": [followed_by(".to_sparse()"), followed_by(".to_sparse_csr()")],
    r"float": [lambda it: it.typed(None)],
}


class Moves:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = parameters
        self.guesses = [_guesses(parameter) for parameter in parameters]

    @functools.cached_property
    def may_take_tensor(self) -> bool:
        rows = zip(self.parameters, self.guesses, strict=True)
        return any(values.tensors_of(it) for p, row in rows if p.role == "calls" for it in row)

    def start(self, given: Arguments | None = None) -> Arguments:
        """What is given, and the first guess for what else is needed."""
        needed = [it.is_required for it in self.parameters]
        # A method that is called first needs its first argument, and a config must be shrunk.
        preparing = [it for it in self.parameters if it.role == "prepares"][:1]
        for index, it in enumerate(self.parameters):
            is_wanted = (it in preparing and it.default is None) or configs.takes_config(it)
            is_wanted |= it.builds and it.names_its_items
            needed[index] |= is_wanted and bool(self.guesses[index])
        passed = [it for it in self.parameters if it.role == "calls"]
        if given is None and not any(it.is_required for it in passed):
            is_first = (
                it in passed[:1] and bool(g and values.tensors_of(g[0]))
                for it, g in zip(self.parameters, self.guesses, strict=True)
            )
            needed = [a or b for a, b in zip(needed, is_first, strict=True)]
        given = given or tuple(configs.small_defaults(self.parameters))
        rows = zip(given, needed, self.guesses, strict=True)
        return tuple(it or (guesses[0] if is_needed else None) for it, is_needed, guesses in rows)

    def after(
        self, now: Arguments, outcome: CallOutcome, rng: random.Random
    ) -> Iterator[Arguments]:
        """Endless, unless there is nothing to change."""
        text = f"{str(outcome.error).partition(': ')[2]}\n{outcome.code}"
        order = self._by_blame(now, text)
        blamed = [index for index in order if self._blame(now, index, text)]
        asked = (
            demands.met(self.parameters, now, outcome, order),
            self._hinted(now, text, order),
            self._guessed_again(now, blamed),
            self._sized(now, text, order),
            mismatches.closed(now, str(outcome.error), order),
        )
        tried = []
        for moved in itertools.chain(_in_turn(*asked), self._blind(now, order)):
            if moved != now and fits(moved):
                tried.append(moved)
                yield moved
        while tried:  # some errors go only if several things change at once
            yield together(now, rng.choices(tried, k=rng.choice((2, 2, 3, 4))))

    def _blame(self, now: Arguments, index: int, text: str) -> int:
        named = re.search(
            rf"(?<![\w.]){self.parameters[index].name}\b(?![.]\w+\(\w)", text, re.IGNORECASE
        )
        kinds = (it.kind.path for it in values.parts_of(now[index]) if isinstance(it, Built))
        held = rf"self\._?{self.parameters[index].name}\b"
        if any(re.search(rf"{held}|\b{re.escape(kind)}\b", text) for kind in kinds):
            return 2  # an object that the error is about
        shapes = (", ".join(map(str, it.shape)) for it in values.tensors_of(now[index]))
        shown = any(f"[{shape}]" in text or f"({shape})" in text for shape in shapes)
        is_of_its_type = f"'{demands.type_name(now[index])}' object" in text
        return 2 * bool(named) + shown + is_of_its_type

    def _by_blame(self, now: Arguments, text: str) -> list[int]:
        """Of equals the last, as the first argument is mostly what the others must fit."""
        return sorted(range(len(now)), key=lambda index: (-self._blame(now, index, text), -index))

    def _hinted(self, now: Arguments, text: str, order: list[int]) -> Iterator[Arguments]:
        lower, held = text.lower(), {it.shape for it in tensors_among(now)}
        shapes = [shape for shape in docstrings.shapes_in(text) if shape not in held][:4]
        ranks = dict.fromkeys(int("".join(found)) for found in re.findall(_RANKS, lower))
        changes: list[Change] = [functools.partial(Tensor.shaped, shape=shape) for shape in shapes]
        changes += (functools.partial(ranked, rank) for rank in ranks)
        retyped = [functools.partial(Tensor.typed, dtype=it) for it in docstrings.dtypes_in(text)]
        changes += retyped + [_both(a, b) for a in changes[:1] for b in retyped[:1]]
        changes += (it for key, row in _ASKED_FOR.items() if re.search(key, lower) for it in row)
        yield from _in_turn(*(each_and_all(now, change, order) for change in changes))
        for index in order:
            is_quoted = f"'{self.parameters[index].name}'" in text.partition("\n")[0]
            kinds = {type(getattr(it, "value", None)) for it in self.guesses[index]}
            if str in kinds or is_quoted:
                listed = re.findall(r"[\w-]+", text.partition("\n")[0].rpartition(":")[2])
                for word in [*docstrings.words_in(text), *listed[-6:]] if now[index] else ():
                    yield put(now, index, Constant(word))

    def _guessed_again(self, now: Arguments, indices: Iterable[int]) -> Iterator[Arguments]:
        """With another guess for one of these."""
        rows = ([put(now, index, guess) for guess in self.guesses[index]] for index in indices)
        return _in_turn(*rows)

    def _sized(self, now: Arguments, text: str, order: list[int]) -> Iterator[Arguments]:
        numbers = [n for n in docstrings.numbers_in(text) if n][:6]
        held = {n for it in tensors_among(now) for n in it.shape}
        numbers.sort(key=held.__contains__)
        for new in numbers:
            yield from (resized(now, old, new) for old in numbers if old in held)
            for dim in (-1, 1, 0, -2):
                yield from each_and_all(now, functools.partial(with_size, dim, new), order)
            for index in order:
                yield put(now, index, counted(now[index], new))

    def _blind(self, now: Arguments, order: list[int]) -> Iterator[Arguments]:
        given = [index for index in order if now[index]]
        shapes = dict.fromkeys(it.shape for it in tensors_among(now))
        near = [(*s[:i], *s[i + 1 :]) for s in shapes for i in range(len(s))]
        near += [(*s[:i], 1, *s[i + 1 :]) for s in shapes for i in range(len(s))]
        near += [more for s in shapes for more in ((*s[:1], *s), (*s, 2), (*s[:1], 1, *s[1:]))]

        def reshaped(shapes: Iterable[Shape]) -> Iterator[Arguments]:
            for shape in shapes:
                yield from each_and_all(now, functools.partial(Tensor.shaped, shape=shape), given)

        doubled = (
            resized(now, n, n * k) for k in (2, 4) for n in sorted({*itertools.chain(*shapes)})
        )
        retyped: list[Change] = [
            functools.partial(Tensor.typed, dtype=it) for it in (None, "int64", "bool")
        ]
        yield from _in_turn(
            (changed(now, functools.partial(Tensor.shaped, shape=shape)) for shape in _SHAPES),
            reshaped([*shapes, *near]),
            self._guessed_again(now, given),
            doubled,
            (scaled(now, docstrings.SIZE, size) for size in (8, 16, 32, 2, 3, 64)),
            (put(now, i, None) for i in given if not self.parameters[i].is_required),
            (
                it
                for change in (*retyped, *RANGES, *WHOLE_RANGES)
                for it in each_and_all(now, change, given)
            ),
            (put(now, i, counted(now[i], n)) for n in (1, 2, 3, 4, 6) for i in given),
            (put(now, i, it) for i in reversed(order) if not now[i] for it in self.guesses[i][:2]),
            reshaped(_SHAPES),
        )


def _guesses(parameter: Parameter) -> list[Value]:
    if parameter.kind is inspect.Parameter.VAR_KEYWORD or parameter.role == "sets-mode":
        return []
    found = configs.guesses_for(parameter)
    if parameter.is_variadic:
        return [Items((guess,) * count) for guess in found[:4] for count in (2, 1, 3)]
    return found


def _both(first: Change, second: Change) -> Change:
    return lambda it: second(first(it))


def fits(arguments: Arguments) -> bool:
    return all(math.prod(it.shape) <= MOST_ELEMENTS for it in tensors_among(arguments))


def _in_turn(*sources: Iterable[Arguments]) -> Iterator[Arguments]:
    return (it for row in itertools.zip_longest(*sources) for it in row if it is not None)
