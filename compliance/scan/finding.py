"""The first call that works for one callee, from the best source that gives one."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from compliance.model import SkipKind
from compliance.running import confinement
from compliance.scan import changes, configs, examples, members, polish, private, values
from compliance.scan.callee import Arguments, Signature
from compliance.scan.keeping import Samples
from compliance.scan.records import Callee, Found
from compliance.scan.search import Attempt, Search
from compliance.scan.sources import is_stub, source_of
from compliance.scan.trials import NO_TENSOR

_TRIALS = 800
_TRIALS_FOR_AN_OPERATOR = 4000  # which takes microseconds, and has no lines to measure progress by
_TRIALS_FOR_FINITE_RESULTS = 60
_TRIALS_BEFORE_A_METHOD = 40  # after which the error may name one that must be called first
_MOST_FIRST_METHODS = 2
_EXAMPLES = "the examples in its docstring"
_ASKS_FOR = r"(?i)\b(call|run|after|before|first|requires?|needs?)\b"


def find_calls(callee: Callee, search_for: Callable[[Signature], Search]) -> Found:
    search = search_for(Signature(callee))
    if problem := _why_abstract(search.signature):
        return Found(callee, problem=problem, skip_kind="abstract")
    if not _may_have_tensors(search):
        return Found(callee, problem=NO_TENSOR, skip_kind="no-tensor")
    documented = _from_examples(search)
    confinement.refusals.clear()  # the examples' own
    search, first = _first_call(search, search_for)
    if error := first.outcome.error:
        kind: SkipKind = "no-tensor" if first.outcome.lacks_tensors else "not-called"
        if error == AssertionError.__name__ and (line := first.outcome.code.partition("\n")[0]):
            error += f": {line.strip()}"  # it has no message
        guess, problem = search.call_of(first), [*confinement.refusals, error][0]
        return Found(callee, (guess,), problem=problem, skip_kind=kind)
    first = polish.polished(search, _finite_if_possible(search, first), _starts(search))
    samples = Samples(search, first)
    examples_apply = documented and not search.signature.first
    if examples_apply and all(search.attempt(it).outcome.raised for it in documented):
        samples.left_out.append(_EXAMPLES)
    return samples.found()


def _why_abstract(signature: Signature) -> str | None:
    method, value = signature.callee.method, signature.value
    if signature.is_module_class and not (method or private.has_forward(value)):
        return "it has no `forward`"
    if inspect.isabstract(value) or (signature.is_class and _is_left_to_subclasses(signature)):
        return "it is abstract"
    return None


def _may_have_tensors(search: Search) -> bool:
    signature = search.signature
    method, value = signature.callee.method, signature.value
    if method:  # a module's method may compute from its parameters alone
        source = source_of(signature.entry)
        returns = re.search(r"\breturn (?!self\b$|None)", source, re.MULTILINE)
        result = str(getattr(signature.entry, "__annotations__", {}).get("return", "Tensor"))
        has_tensors = signature.is_module_class and bool(returns) and "Tensor" in result
    else:
        has_tensors = signature.is_class or isinstance(value, torch.nn.Module)
    return has_tensors or _may_take_tensor(search)


def _is_left_to_subclasses(signature: Signature) -> bool:
    """Whether the method only raises NotImplementedError, and a subclass has one of its own."""
    entry = signature.entry
    subclasses: list[type] = type.__subclasses__(signature.value)
    return is_stub(entry) and any(entry.__name__ in vars(it) for it in subclasses)


def _may_take_tensor(search: Search) -> bool:
    rows = zip(search.signature.parameters, search.moves.guesses, strict=True)
    return any(values.tensors_of(it) for p, row in rows if p.role == "calls" for it in row)


def _first_call(
    search: Search, search_for: Callable[[Signature], Search]
) -> tuple[Search, Attempt]:
    """With another method called first, where the docstring or the error asks for that."""
    signature = search.signature
    budget = _TRIALS_FOR_AN_OPERATOR if signature.is_operator else _TRIALS
    others = members.methods_in(signature.value) if signature.is_class else []
    others = [it for it in others if it != signature.callee.method]
    tried: list[str] = []
    best = search.best(_starts(search), _TRIALS_BEFORE_A_METHOD if others else budget)
    for has_failed_for_good in (False, True) if others else ():
        if has_failed_for_good and best.outcome.error:
            best = search.best(_starts(search), budget)
        for method in _asked_for(signature, others, best):
            if method not in tried and len(tried) < _MOST_FIRST_METHODS:
                tried.append(method)
                prepared = search_for(Signature(signature.callee, method))
                if not (attempt := prepared.best(_starts(prepared), budget)).outcome.error:
                    return prepared, attempt
    return search, best


def _asked_for(signature: Signature, methods: list[str], best: Attempt) -> Iterator[str]:
    """Those that its docstring or its error names, then those that set what the error is about."""
    sentences = re.split(r"\.\s", inspect.getdoc(signature.entry) or "")
    said = " ".join(it for it in sentences if re.search(_ASKS_FOR, it))
    error = f"{best.outcome.error} {best.outcome.code}" if best.outcome.error else ""
    for text in (error, said):
        yield from (
            it
            for it in methods
            if re.search(rf"(?<!self\.)\b{it}(\(|['`\"]| first)", text)
            or ("_" in it and re.search(rf"(?<!self\.)\b{it}\b", text))
        )
    for name in re.findall(r"self\.(\w+)|attribute '(\w+)'", error):
        sets = rf"self\.{''.join(name)} = (?!None)"
        yield from (
            it for it in methods if re.search(sets, source_of(getattr(signature.value, it)))
        )


@functools.cache
def _starts(search: Search) -> list[Arguments]:
    """From the examples, then with the width that a config gives, and last the plain guesses."""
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
    return [*_from_examples(search), *wide, start]


def _as_input(shape: values.Shape, tensor: values.Tensor) -> values.Tensor:
    """Whole numbers are ids or masks, which have no width."""
    return tensor.shaped(shape if tensor.is_inexact else shape[:-1])


@functools.cache
def _from_examples(search: Search) -> list[Arguments]:
    trials, statements = search.trials, examples.statements_of(search.signature)
    is_full_size = any(map(configs.takes_config, search.signature.parameters))
    if not statements or is_full_size or trials.is_fatal(_EXAMPLES):
        return []
    with trials.watched(_EXAMPLES):
        return list(map(search.moves.start, examples.recorded(search.signature, statements)))


def _finite_if_possible(search: Search, first: Attempt) -> Attempt:
    """A call with empty or non-finite results is the last resort."""
    if polish.mended(search, first, range(len(first.arguments))).outcome.is_sound:
        return first
    outcome = replace(first.outcome, error="")
    for attempt in search.nearby(Attempt(first.arguments, outcome), _TRIALS_FOR_FINITE_RESULTS):
        if not attempt.outcome.error and attempt.outcome.is_sound:
            return attempt
    return first
