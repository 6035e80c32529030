"""The first call that works for one callee: from guesses, or else by a way round."""

import inspect
import re
from collections.abc import Callable, Iterator

from compliance.scan import callers, collaborators, guesses, members
from compliance.scan.callee import Signature
from compliance.scan.frontier import Attempt
from compliance.scan.parameters import Parameter
from compliance.scan.search import Search
from compliance.scan.sources import source_of
from compliance.scan.starts import starts_of
from compliance.scan.trials import TO_THE_END

SearchFor = Callable[[Signature], Search]
_Try = tuple[Search, Attempt]

_TRIALS = (40, 160, 600)  # of guesses, before each of the ways round has its turn
_TRIALS_FOR_AN_OPERATOR = 4000  # which takes microseconds, and has no lines to measure progress by
_TRIALS_FOR_A_WAY = 200
_TRIALS_TO_MEND = 40  # a call that the package made itself
_MOST_FIRST_METHODS = 2
_MOST_HEIRS = 2
_ASKS_FOR = r"(?i)\b(call|run|after|before|first|requires?|needs?)\b"


def first_call(search: Search, search_for: SearchFor) -> _Try:
    """If none works, the guess that got furthest. The search is the one that the call is of."""
    if search.signature.is_operator:
        return search, search.best(starts_of(search), _TRIALS_FOR_AN_OPERATOR)
    tried: list[str] = []
    for stage, best in enumerate(search.in_stages(starts_of(search), _TRIALS)):
        has_run = not best.outcome.error or best.outcome.progress == TO_THE_END
        if has_run and (stage or (best.outcome.error and not search.moves.may_take_tensor)):
            break
        asked = _asked_for(search.signature, best, may_guess=stage > 0)
        ways = [_after_another_method(search.signature, asked, tried, search_for)]
        if stage == 1:
            ways += (_from_callers(search, search_for), _on_heirs(search.signature, search_for))
        for other, attempt in (it for way in ways for it in way):
            if not attempt.outcome.error:
                return other, attempt
    return search, best


def _from_guesses(search: Search) -> _Try:
    return search, search.best(starts_of(search), _TRIALS_FOR_A_WAY)


def _after_another_method(
    signature: Signature, methods: Iterator[str], tried: list[str], search_for: SearchFor
) -> Iterator[_Try]:
    """Each is added to those `tried`."""
    for method in methods:
        if method not in tried and len(tried) < _MOST_FIRST_METHODS:
            tried.append(method)
            yield _from_guesses(search_for(Signature(signature.callee, method)))


def _from_callers(search: Search, search_for: SearchFor) -> Iterator[_Try]:
    for caller in callers.callers_of(search.signature):
        theirs, attempt = _from_guesses(search_for(caller))
        if seen := callers.passed_by(theirs.trials, theirs.call_of(attempt), search.signature):
            yield search, search.best(map(search.moves.start, seen), _TRIALS_TO_MEND)


def _on_heirs(signature: Signature, search_for: SearchFor) -> Iterator[_Try]:
    """A method of a mixin or a base may run only on an instance of a class that inherits it."""
    callee, kind = signature.callee, signature.value
    if not callee.method:
        return
    base = next(it for it in kind.__mro__ if callee.method in vars(it))
    subclasses = collaborators.subclasses_of(base, Parameter("", owner=kind))
    heirs = [it for it in subclasses if getattr(it, callee.method) is signature.entry]
    for ref in list(filter(None, map(guesses.ref_to, heirs)))[:_MOST_HEIRS]:
        yield _from_guesses(search_for(Signature(callee, heir=ref)))


def _asked_for(signature: Signature, best: Attempt, *, may_guess: bool) -> Iterator[str]:
    """Methods that its docstring or error names, then those that set what the error is about."""
    methods = members.methods_in(signature.value) if signature.is_class else []
    methods = [it for it in methods if it != signature.callee.method]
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
    if signature.callee.method and members.is_op(signature.value):
        methods.append(signature.call_method)
    for name in re.findall(r"self\.(\w+)|attribute '(\w+)'", error if may_guess else ""):
        sets = rf"self\.{''.join(name)} = (?!None)"
        yield from (
            it for it in methods if re.search(sets, source_of(getattr(signature.value, it)))
        )
