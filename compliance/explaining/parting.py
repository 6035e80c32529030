"""Finds the first line at which a system's run parts from the plain run.

Systems decompose and rename operators, so runs are compared line by line: what a line ends with
under the system must be among the values that it has in the plain run.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from compliance import private
from compliance.engine import wording
from compliance.engine.causes import Cause, Notes, Pointer, is_in_batch_norm, notes_on
from compliance.explaining.recording import Moment, Recording, Seen
from compliance.model import Anchor
from subclasses.location import Place

Differs = Callable[[Tensor, Tensor], bool]  # the system's value, and the plain one
Kind = Literal[
    "result",  # the operands agree, and the result does not
    "gradient",  # the backward of this line gives another gradient
    "update",  # it writes other values into an operand
    "write",  # this write of the plain run has no effect under the system
    "value",  # the plain run goes on with what this line made, and the system with something else
    "number",  # a Python number differs, which this line computes or is the first to use
    "ranks",  # the ranks hold different values for one tensor
]
_WHAT: dict[Kind, str] = {
    "result": "`{}` gives another result",
    "gradient": "the backward of this line gives another gradient",
    "update": "`{}` leaves other values in the tensor that it writes",
    "write": "what `{}` writes here is lost",
    "value": "what `{}` makes here is not what a later step gets",
    "number": "a Python number differs at this line",
    "ranks": "the ranks hold different values for one tensor",
}


@dataclass(frozen=True)
class Parting:
    kind: Kind
    place: Place  # the line to blame
    name: str  # of its operator or autograd node
    shown_by: Moment | None = None  # the system's first moment with other values

    def cause(self, rule: str, system: str, how: str, *more: str | Pointer) -> Cause:
        """`how` says what differs in the end."""
        place = self.place
        if place.in_torch and place.in_torch.name == "wrapped":  # as around `__rsub__`
            place = replace(place, in_torch=None)
        notes: Notes = (*more, *notes_on(place))
        if self.shown_by and self.shown_by.is_backward:
            notes += (f"in the autograd node {self.name}, the backward of this line",)
        elif self.shown_by and (site := self.shown_by.place.site) and site != self.place.site:
            notes += (f"the values first differ at {wording.shown_site(site)}",)
        what = _WHAT[self.kind].format(as_written(self.name))
        detail: Literal["batch-norm"] | None = None
        if is_in_batch_norm(self.name, self.place):
            detail = "batch-norm"
        message = f"under {system}, {what}, so {how}"
        return Cause(rule, message, self.place.site, notes, detail=detail)


def as_written(name: str) -> str:
    """`matmul` for `__matmul__`."""
    return name.strip("_") if name.startswith("__") else name


def pointer_to(moment: Moment, text: str) -> Iterator[Pointer]:
    """A note, in which `{}` is the operator. It ends with the moment's line."""
    if site := moment.place.site:
        anchor = Anchor("made-at", wording.shown_path(site.file), site.line, site.function)
        where = wording.shown_site(site)
        yield Pointer(f"{text.format(as_written(moment.name))} at {where}", anchor)


class Comparison:
    def __init__(self, plain: Recording, under: Recording, differs: Differs) -> None:
        self._plain, self._under, self._differs = plain.moments, under.moments, differs

    def parting(self, wrong: Iterable[object]) -> Parting | None:
        """`wrong` are the plain run's answers that the system did not give."""
        found = itertools.chain(self._in_values(), self._in_writes(wrong), self._in_gradients())
        return next(found, None)

    def _in_values(self) -> Iterator[Parting]:
        ours, theirs = _visits(self._under), _visits(self._plain)
        counts = collections.Counter(visit[0].line for visit in ours)
        starts: dict[object, list[int]] = collections.defaultdict(list)
        for index, visit in enumerate(theirs):
            starts[visit[0].line].append(index)
        done: collections.Counter[object] = collections.Counter()
        for visit in ours:
            yield from self._between_ranks(visit)
            if not (indices := starts[line := visit[0].line]):
                continue
            index = indices[min(done[line], len(indices) - 1)]
            done[line] += 1
            # Where the runs visit a line equally often, each visit has its counterpart.
            is_paired = counts[line] == len(indices) and not visit[0].is_backward
            plain = theirs[index] if is_paired else [it for i in indices for it in theirs[i]]
            known = [seen for it in plain for seen in (*it.results, *it.written)]
            lasting = [s for it in visit for s in (it.results if it.is_backward else it.written)]
            if self._has_others([*visit[-1].results, *lasting], known):
                first = next(it for it in visit if self._has_others(it.results + it.written, known))
                yield self._blamed(first, plain, list(itertools.chain(*theirs[:index])))

    def _between_ranks(self, visit: list[Moment]) -> Iterator[Parting]:
        for moment in visit:
            others = ((it, seen.value) for seen in moment.results for it in seen.copies[1:])
            if any(itertools.starmap(self._differs, others)):
                yield Parting("ranks", moment.place, moment.name, moment)

    def _has_others(self, ours: list[Seen], known: list[Seen]) -> bool:
        """Whether one has the shape of some that are known, and the values of none."""
        for seen in ours:
            alike = [it for it in known if it.value.shape == seen.value.shape]
            if alike and all(self._differs(seen.value, it.value) for it in alike):
                return True
        return False

    def _blamed(self, moment: Moment, plain: list[Moment], earlier: list[Moment]) -> Parting:
        """The moment itself, unless it was given something else than the `plain` ones were."""
        if moment.is_backward:
            return Parting("gradient", moment.place, moment.name, moment)
        for number, place in moment.numbers.items():
            if all(number not in it.numbers for it in plain):
                made = place if place and place.site else moment.place
                return Parting("number", made, moment.name, moment)
        if moment.written:
            return Parting("update", moment.place, moment.name, moment)
        given = [seen for it in plain for seen in it.operands]
        known = given + [seen for it in plain for seen in it.results]
        for seen in (it for it in moment.operands if self._has_others([it], known)):
            memories = {it.memory for it in given if it.value.shape == seen.value.shape}
            for other in reversed(earlier):
                if any(it.memory in memories for it in other.written):
                    return Parting("write", other.place, other.name, moment)
                made_there = [it for it in other.results if it.memory in memories]
                if made_there and self._has_others(made_there, moment.operands):
                    return Parting("value", other.place, other.name, moment)
        return Parting("result", moment.place, moment.name, moment)

    def _in_writes(self, wrong: Iterable[object]) -> Iterator[Parting]:
        """A write that no later step reads shows only in the answer."""
        answers = [it for it in wrong if isinstance(it, Tensor)]
        for moment in reversed(self._plain):
            for seen in moment.written:
                base = private.base_of(seen.tensor)
                whole = (seen.tensor if base is None else base).detach()
                if any(it.shape == whole.shape and not self._differs(it, whole) for it in answers):
                    yield Parting("write", moment.place, moment.name)

    def _in_gradients(self) -> Iterator[Parting]:
        """A line that passes a gradient on in the plain run only."""
        lines = {moment.line for moment in self._under}
        for moment in self._plain:
            if moment.is_backward and moment.line not in lines:
                yield Parting("gradient", moment.place, moment.name, moment)


def _visits(moments: list[Moment]) -> list[list[Moment]]:
    """The moments, in groups that follow each other at one line."""
    return [list(group) for _, group in itertools.groupby(moments, lambda moment: moment.line)]
