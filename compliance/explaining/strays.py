"""Finds every plain tensor that a system refuses, by converting each one and going on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from compliance.engine.causes import Cause, made_at, notes_on, submodules_among
from compliance.engine.tracing import Step, Trace
from subclasses.private import tree_map_only

_AS_WRITTEN = {"__getitem__": "indexing", "__setitem__": "item assignment"}
_FOREIGN = "the plain one is no argument, parameter or buffer, and was not made by torch here"
_TORCHS_OWN = "torch's own formula makes the plain one"


class Strays(Trace):
    follows_python = False

    def __init__(
        self,
        action: Callable[[], object],
        belongs: Callable[[Tensor], bool],
        convert: Callable[[Tensor], Tensor],
    ) -> None:
        self._belongs, self._convert = belongs, convert
        self._refused: list[Step] = []
        super().__init__(action)

    def perform(self, step: Step, args: Sequence[object], kwargs: dict[str, object]) -> object:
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
        is_stray = first.rule == rule and first.detail != "device-type"
        if is_stray and first.key not in [cause.key for cause in found]:
            # It was met inside an operator, or in the backward of one that let it through.
            there = (step for step in self.steps if step.place.site == first.site)
            if user := next((step for step in there if self._strays(step)), None):
                yield self._with_origin(first, user)
            else:
                yield replace(first, notes=(_TORCHS_OWN, *first.notes), torch_gap=True)

    def _strays(self, step: Step) -> list[Tensor]:
        """With the likeliest culprit last: most operators accept one without dimensions."""
        strays = [tensor for tensor in step.operands if not self._belongs(tensor)]
        return sorted(strays, key=Tensor.dim) if len(strays) < len(step.operands) else []

    def _cause(self, rule: str, message: str, step: Step, *more: Step) -> Cause:
        *_, maker = step, *self.history_of(self._strays(step)[-1])
        name = _AS_WRITTEN.get(step.name, step.name.strip("_") if "__" in step.name else step.name)
        cause = Cause(
            rule,
            message.format(name),
            step.place.site,
            notes_on(step.place),
            submodules=submodules_among(step.submodule, (it.submodule for it in more)),
            torch_gap=bool(maker.place.in_torch and not maker.operands),
        )
        return self._with_origin(cause, step)

    def _with_origin(self, cause: Cause, user: Step) -> Cause:
        """Says where the plain operand of that step comes from."""
        history = list(self.history_of(self._strays(user)[-1]))
        if not history or history[-1].operands or not (site := history[-1].place.site):
            return replace(cause, notes=(_FOREIGN, *cause.notes), detail="foreign-tensor")
        has_own_line = user.place.site != site == history[0].place.site
        variable = _assigned_in(site.source or "") if has_own_line else "the plain one"
        return replace(cause, notes=(made_at(site, variable, history[-1].name), *cause.notes))


def _assigned_in(line: str) -> str:
    name, is_assignment, _ = line.strip().partition(" = ")
    return f"`{name}`" if is_assignment and name.isidentifier() else "the plain one"
