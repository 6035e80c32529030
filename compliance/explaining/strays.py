"""Finds every plain tensor that a system refuses, by converting each one and going on."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from compliance.engine import wording
from compliance.engine.causes import Cause, notes_on, notes_on_submodules
from compliance.engine.tracing import Step, Trace
from compliance.explaining.refusals import TORCHS_GAP
from subclasses.private import tree_map_only

_AS_WRITTEN = {"__getitem__": "indexing", "__setitem__": "item assignment"}
_TORCHS_OWN = "torch's own formula makes the plain one"


class Strays(Trace):
    def __init__(self, action: Any, belongs: Callable[[Tensor], bool], convert: Any) -> None:
        self._belongs, self._convert = belongs, convert
        self._refused: list[Step] = []
        super().__init__(action)

    def perform(self, step: Step, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return super().perform(step, args, kwargs)
        except Exception:
            if not self._strays(step):
                raise
        mended = tree_map_only(
            Tensor, lambda t: t if self._belongs(t) else self._convert(t), (args, kwargs)
        )
        result = super().perform(step, *mended)
        self._refused.append(step)  # only now is it certain that they were the cause
        return result

    def causes(self, rule: str, message: str, first: Cause) -> Iterator[Cause]:
        """`first` is the one at which the system stopped."""
        by_site: dict[object, list[Step]] = {}
        for step in self._refused:
            by_site.setdefault(step.place.site, []).append(step)
        found = [self._cause(rule, message, *steps) for steps in by_site.values()]
        yield from found
        is_stray = first.rule == rule and "device's type" not in first.message
        if is_stray and first.key not in [cause.key for cause in found]:
            # It was met inside an operator, or in the backward of one that let it through.
            there = (step for step in self.steps if step.place.site == first.site)
            user = next((step for step in there if self._strays(step)), None)
            notes = (self._origin(user),) if user else (_TORCHS_OWN, TORCHS_GAP)
            yield replace(first, notes=(*notes, *first.notes))

    def _strays(self, step: Step) -> list[Tensor]:
        """With the likeliest culprit last: most operators accept one without dimensions."""
        strays = [tensor for tensor in step.operands if not self._belongs(tensor)]
        return sorted(strays, key=Tensor.dim) if len(strays) < len(step.operands) else []

    def _cause(self, rule: str, message: str, step: Step, *more: Step) -> Cause:
        notes = [self._origin(step), *notes_on(step.place)]
        notes += notes_on_submodules(step.submodule, (it.submodule for it in more))
        *_, maker = step, *self.history_of(self._strays(step)[-1])
        notes += [TORCHS_GAP] * bool(maker.place.in_torch and not maker.operands)
        name = _AS_WRITTEN.get(step.name, step.name.strip("_") if "__" in step.name else step.name)
        return Cause(rule, message.format(name), step.place.site, tuple(notes))

    def _origin(self, user: Step) -> str:
        history = list(self.history_of(self._strays(user)[-1]))
        if not history or history[-1].operands or not (site := history[-1].place.site):
            return (
                "the plain one is no argument, parameter or buffer, and was not made by torch here"
            )
        variable = _assigned_in(
            (site.source or "") * (user.place.site != site == history[0].place.site)
        )
        return f"{variable} was made at {wording.shown_site(site)}, by `{history[-1].name}`"


def _assigned_in(line: str) -> str:
    name, is_assignment, _ = line.strip().partition(" = ")
    return f"`{name}`" if is_assignment and name.isidentifier() else "the plain one"
