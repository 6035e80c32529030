"""Finds every plain tensor that a system refuses, by converting each one and going on."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from compliance.engine import wording
from compliance.engine.causes import Cause, notes_on
from compliance.engine.tracing import Step, Trace
from subclasses.private import tree_map_only


class Strays(Trace):
    def __init__(self, action: Any, belongs: Callable[[Tensor], bool], convert: Any) -> None:
        self._belongs, self._convert = belongs, convert
        self._refused: list[Step] = []
        super().__init__(action)

    def perform(self, step: Step, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return super().perform(step, args, kwargs)
        except Exception:
            if len(set(map(self._belongs, step.operands))) < 2:
                raise
        mended = tree_map_only(
            Tensor, lambda t: t if self._belongs(t) else self._convert(t), (args, kwargs)
        )
        result = super().perform(step, *mended)
        self._refused.append(step)  # only now is it certain that they were the cause
        return result

    def causes(self, rule: str, message: str) -> Iterator[Cause]:
        for step in self._refused:
            strays = [tensor for tensor in step.operands if not self._belongs(tensor)]
            notes = [self._origin(max(strays, key=Tensor.dim), step), *notes_on(step.place)]
            name = _AS_WRITTEN.get(
                step.name, step.name.strip("_") if "__" in step.name else step.name
            )
            yield Cause(rule, message.format(name), step.place.site, tuple(notes))

    def _origin(self, tensor: Tensor, user: Step) -> str:
        history = list(self.history_of(tensor))
        if not history or history[-1].operands or not (site := history[-1].place.site):
            return (
                "the plain one is no argument, parameter or buffer, and was not made by torch here"
            )
        variable = _assigned_in(
            (site.source or "") * (user.place.site != site == history[0].place.site)
        )
        return f"{variable} was made at {wording.shown_site(site)}, by `{history[-1].name}`"


_AS_WRITTEN = {"__getitem__": "indexing", "__setitem__": "item assignment"}


def _assigned_in(line: str) -> str:
    name, is_assignment, _ = line.strip().partition(" = ")
    return f"`{name}`" if is_assignment and name.isidentifier() else "the plain one"
