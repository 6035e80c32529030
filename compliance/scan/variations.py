"""More calls from one that works: each optional tensor passed, and each option flipped."""

import functools
import re
from collections.abc import Iterator

from compliance.scan import changes, docstrings, guesses, values
from compliance.scan.callee import Arguments, Signature
from compliance.scan.frontier import Attempt
from compliance.scan.parameters import Parameter
from compliance.scan.search import Search
from compliance.scan.sources import source_of
from compliance.scan.values import Constant, Ref, Value

_TRIALS_FOR_A_TENSOR = 60
_TRIALS_FOR_AN_OPTION = 36
_MOST_CHOICES = 6
_OFTEN_A_TENSOR = r"(.*_)?(weights?|bias|scale|alpha|beta|gamma)"
# These are passed only where a branch asks for them.
WRITING = ("inplace", "in_place", "out")


def with_optional_tensors(search: Search, base: Attempt) -> Iterator[tuple[int, Attempt]]:
    """Each alone, with the index of its parameter. An attempt may have failed."""
    shapes = [it.shape for it in changes.tensors_among(base.arguments)]
    shapes += [part for shape in shapes for part in parts_of(shape)]
    for index, parameter in _options(search):
        found = [it for it in search.moves.guesses[index] if values.tensors_of(it)]
        if (
            found
            and not values.tensors_of(base.arguments[index])
            and _takes_tensor(parameter, search.moves.guesses[index])
        ):
            alike = (
                values.mapped(
                    found[0], values.Tensor, functools.partial(values.Tensor.shaped, shape=shape)
                )
                for shape in shapes
            )
            starts = [changes.put(base.arguments, index, it) for it in (found[0], *alike)]
            attempt = search.best(
                starts, _TRIALS_FOR_A_TENSOR, functools.partial(_adds_tensor, base.arguments, index)
            )
            yield index, attempt


def with_options_flipped(search: Search, base: Attempt) -> Iterator[tuple[str, Attempt]]:
    """Each as it would be written. An attempt may have failed, but wrong guesses are dropped."""
    for index, parameter in _options(search):
        now = base.arguments[index] or guesses.constant_of(parameter.default)
        stated, likely = _choices(search, index, now)
        tested = _compared_with(parameter.name, search.signature) if likely else []
        for choice in [it for it in (*stated, *likely) if repr(it) != repr(now)][:_MOST_CHOICES]:
            attempt = search.attempt(changes.put(base.arguments, index, choice))
            if attempt.outcome.raised and choice in stated:  # the shapes may have to follow
                others = search.best(
                    [attempt.arguments],
                    _TRIALS_FOR_AN_OPTION,
                    functools.partial(holds, index, choice),
                )
                attempt = attempt if others.outcome.error else others
            # An op refuses a word that it does not know on purpose, or in an error that quotes it.
            word, outcome = str(getattr(choice, "value", "")), attempt.outcome
            is_refused = outcome.is_meant or (outcome.raised and word in str(outcome.error))
            if choice in stated or word in tested or not is_refused:
                yield f"{parameter.name}={values.source(choice, lambda ref: ref.path)}", attempt


def parts_of(shape: values.Shape) -> list[values.Shape]:
    """The shapes that weights, masks and positions have beside a tensor of this one."""
    return [shape[-1:], shape[1:2], shape[:1], shape[:2], shape[-2:-1] * 2, shape[:1] + shape[2:]]


def _adds_tensor(base: Arguments, index: int, moved: Arguments) -> bool:
    kept = (
        old == new for old, new in zip(changes.put(base, index, None), moved, strict=True) if old
    )
    return bool(values.tensors_of(moved[index])) and all(kept)


def holds(index: int, value: Value | None, moved: Arguments) -> bool:
    return moved[index] == value


def _options(search: Search) -> list[tuple[int, Parameter]]:
    found = enumerate(search.signature.parameters)
    options = ((i, it) for i, it in found if it.role != "sets-mode" and not it.is_variadic)
    return [(index, it) for index, it in options if it.name not in WRITING]


def _takes_tensor(parameter: Parameter, likely: list[Value]) -> bool:
    """With no annotation, only if its name or its docstring does not point elsewhere."""
    if parameter.annotation:
        return not {"tensor", "tensors"}.isdisjoint(guesses.kinds_of(parameter))
    return bool(values.tensors_of(likely[0]) or re.fullmatch(_OFTEN_A_TENSOR, parameter.name))


def _choices(search: Search, index: int, now: Value | None) -> tuple[list[Value], list[Value]]:
    """The values that its type states, and the words that it may take."""
    parameter, value = search.signature.parameters[index], getattr(now, "value", None)
    kinds = guesses.kinds_of(parameter)
    if isinstance(value, bool) or kinds in (["bool"], ["bool", "none"]):
        return [Constant(not value)], []
    stated = [it for it in guesses.stated_for(parameter) if isinstance(it, Constant | Ref)]
    if stated or not (isinstance(value, str) or "str" in kinds):
        return list(stated), []
    words = [
        *_compared_with(parameter.name, search.signature),
        *docstrings.words_in(parameter.doc),
    ]
    if parameter.name == "reduction":
        words += ["mean", "sum", "none"]
    names = {it.name for it in search.signature.parameters} | {"None", "True", "False"}
    return [], [Constant(word) for word in dict.fromkeys(words) if word not in names]


def _compared_with(name: str, signature: Signature) -> list[str]:
    """The words on the lines of its source that test this name."""
    owner = getattr(signature.value, "__self__", None) or signature.body
    pattern = rf"\b{name}(?:\.lower\(\))? +(?:==|!=|in|not in) +(.*)|^ *case (.*)"
    tests = re.findall(pattern, source_of(owner), re.MULTILINE)
    return docstrings.words_in(" ".join(map("".join, tests)))
