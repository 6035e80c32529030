"""More calls, for the branches that those so far have not taken."""

import collections
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import CodeType

from compliance.engine.following import Arc
from compliance.engine.outlines import Decision, Outline, outlines_of
from compliance.scan import changes, moves, polish, variations, wishes
from compliance.scan.callee import Arguments
from compliance.scan.conditions import Condition, Watcher, condition_of
from compliance.scan.frontier import Attempt
from compliance.scan.search import Search
from compliance.scan.wishes import Wish

MOST_TRIALS = 150  # for one op
_SINGLE_WISHES = 14  # for one branch, before pairs
_TRIALS_FOR_A_BRANCH = 24
_TRIALS_ELSEWHERE = 6  # for a branch in another file than the op's, such as a shared validator
_TRIALS_TO_MEND = 30
_MOST_MENDED = 2  # wishes of one branch
_PAIRED = 3  # of each argument's wishes, for a condition that needs two at once
_RANKS = (1, 2, 3, 4)
Kept = tuple[Attempt, tuple[str, ...]]  # a call, and what it has that the first one has not
Keep = Callable[[Attempt, tuple[str, ...]], bool]


class Steering:
    """`kept` grows as `keep` takes calls."""

    def __init__(self, search: Search, kept: Sequence[Kept], keep: Keep) -> None:
        self._search, self._kept, self._keep = search, kept, keep
        self._last_trial = search.trials.count + MOST_TRIALS
        self._tried: collections.Counter[object] = collections.Counter()

    @property
    def _is_spent(self) -> bool:
        return self._search.trials.count >= self._last_trial or self._search.is_late

    def into_branches(self) -> None:
        """From each kept call in turn, so that a branch inside a new one gets its turn too."""
        for base in self._kept:
            for condition in self._open_conditions(base[0]):
                if self._is_spent:
                    return
                if self._is_open(condition.outline, condition.node):
                    self._steer(base, condition)

    def over_ranks(self) -> None:
        """For an operator, whose measure is the operators that it runs."""
        base = self._kept[0][0].arguments
        first = next((i for i, it in enumerate(base) if changes.tensors_among((it,))), None)
        for rank in _RANKS if first is not None else ():
            assert first is not None
            ranked = functools.partial(changes.ranked, rank)
            starts = list(changes.each_and_all(base, ranked, [first]))
            holds = functools.partial(variations.holds, first, starts[0][first])
            attempt = self._search.best(starts, _TRIALS_TO_MEND, holds)
            if not attempt.outcome.error and self._runs_new_operators(attempt):
                name = self._search.signature.parameters[first].name
                self._keep(attempt, (f"`{name}` of rank {rank}",))

    def _open_conditions(self, base: Attempt) -> list[Condition]:
        """Those that this call meets, the op's own first. Each is tried from two calls at most."""
        outlines = _outlines([base])
        outlines.sort(key=lambda it: (not self._is_own(it), it.code.co_name == "__init__"))
        found = []
        for outline in outlines:
            if outline.code in base.outcome.builders and not self._is_own(outline):
                continue  # the machinery of a base class, or of a config
            for node in outline.open_decisions():
                if self._tried[node] <= self._is_own(outline) and self._is_open(outline, node):
                    found.append(condition_of(outline, node, outlines))
        if found:
            self._search.trials.follow(self._search.call_of(base), Watcher(found))
        return found

    def _is_own(self, outline: Outline) -> bool:
        """Whether it is in the op's file, or is the `forward` of a module that the op runs."""
        code = getattr(inspect.unwrap(self._search.signature.entry), "__code__", outline.code)
        return outline.code.co_filename == code.co_filename or outline.code.co_name == "forward"

    def _is_open(self, outline: Outline, node: Decision, *more: Attempt) -> bool:
        """After all the calls that are kept, and these."""
        attempts = [*(attempt for attempt, _ in self._kept), *more]
        arcs = (arc for it in attempts for code, arc in it.outcome.arcs if code is outline.code)
        return replace(outline, arcs=frozenset(arcs)).is_open(node)

    def _steer(self, base: Kept, condition: Condition) -> None:
        search, (start, labels) = self._search, base
        self._tried[condition.node] += 1
        rows = wishes.wishes_for(condition, search.signature, start.arguments)
        mended = 0
        most = _TRIALS_FOR_A_BRANCH if self._is_own(condition.outline) else _TRIALS_ELSEWHERE
        for together in itertools.islice(_alone_and_in_pairs(rows), most):
            arguments = functools.reduce(_applied, together, start.arguments)
            if self._is_spent or arguments == start.arguments or not moves.fits(arguments):
                continue
            attempt = search.attempt(arguments)
            outcome = attempt.outcome
            if outcome.raised and mended < _MOST_MENDED and self._got_further(attempt, condition):
                mended += 1  # the other arguments may have to follow
                holds = functools.partial(_holds_all, together, arguments)
                attempt = search.best([arguments], _TRIALS_TO_MEND, holds)
            if attempt.outcome.error or not self._is_new(attempt, condition):
                continue
            attempt = polish.mended(search, attempt, range(len(arguments)))
            if attempt.outcome.is_sound or not start.outcome.is_sound:
                was_kept = self._keep(attempt, (*labels, *(it.label for it in together)))
                if (
                    not was_kept
                    or not self._is_open(condition.outline, condition.node)
                    or _is_expression(condition)
                ):
                    return

    def _got_further(self, attempt: Attempt, condition: Condition) -> bool:
        """Whether it took a new side there, and that side does not just raise."""
        code, first, last = condition.outline.code, condition.node.lineno, condition.node.end_lineno
        raises = attempt.outcome.code.strip()
        lines = attempt.outcome.lines - self._known_lines()
        is_inside = any(it is code and first <= n <= (last or first) for it, n in lines)
        return not self._is_open(condition.outline, condition.node, attempt) or (
            is_inside and bool(raises) and not attempt.outcome.is_meant
        )

    def _known_lines(self) -> set[tuple[CodeType, int]]:
        return {line for attempt, _ in self._kept for line in attempt.outcome.lines}

    def _is_new(self, attempt: Attempt, condition: Condition) -> bool:
        if attempt.outcome.lines - self._known_lines() or not self._is_open(
            condition.outline, condition.node, attempt
        ):
            return True
        return _is_expression(condition) and self._runs_new_operators(attempt)

    def _runs_new_operators(self, attempt: Attempt) -> bool:
        known = {name for it, _ in self._kept for name in it.outcome.operators}
        return bool(attempt.outcome.operators - known)


def _is_expression(condition: Condition) -> bool:
    """Whether both of its sides are on one line, so that only the operators tell them apart."""
    body = getattr(condition.node, "body", None)
    return not isinstance(body, list | None) or bool(
        body and body[0].lineno == condition.node.lineno
    )


def _outlines(attempts: Sequence[Attempt]) -> list[Outline]:
    ran: dict[CodeType, set[Arc]] = collections.defaultdict(set)
    for attempt in attempts:
        for code, arc in attempt.outcome.arcs:
            ran[code].add(arc)
    in_order = sorted(ran, key=lambda code: (code.co_filename, code.co_firstlineno, code.co_name))
    return outlines_of({code: ran[code] for code in in_order})


def _alone_and_in_pairs(rows: list[list[Wish]]) -> Iterator[tuple[Wish, ...]]:
    singles = (it for column in itertools.zip_longest(*rows) for it in column if it)
    yield from ((it,) for it in itertools.islice(singles, _SINGLE_WISHES))
    for first, second in itertools.combinations(rows, 2):
        yield from itertools.product(first[:_PAIRED], second[:_PAIRED])
    if len(rows) > 2:
        yield tuple(row[0] for row in rows)


def _applied(arguments: Arguments, wish: Wish) -> Arguments:
    return wish.apply(arguments)


def _holds_all(together: Sequence[Wish], wished: Arguments, moved: Arguments) -> bool:
    return all(moved[it.index] == wished[it.index] for it in together)
