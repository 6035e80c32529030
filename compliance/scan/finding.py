"""All the calls for one callee, from the best source that gives one."""

import inspect
from dataclasses import replace

import torch

from compliance.engine.wording import first_line
from compliance.scan import changes, examples, guard, polish, private, values, variations
from compliance.scan.callee import Arguments, Call
from compliance.scan.descriptors import Found
from compliance.scan.search import Attempt, Search
from compliance.scan.trials import NO_TENSOR

MOST_SAMPLES = 16
_TRIALS = 800
_TRIALS_FOR_AN_OPERATOR = 4000  # which takes microseconds, and has no lines to measure progress by
_EXAMPLES = "the examples in its docstring"


def find_calls(search: Search) -> Found:
    signature, callee = search.signature, search.signature.callee
    if signature.is_module_class and not private.has_forward(signature.value):
        return Found(callee, problem=f"{NO_TENSOR}, as it has no `forward`")
    if inspect.isabstract(signature.value):
        return Found(callee, problem=f"{NO_TENSOR}, as it is abstract")
    may_hold = (values.tensors_of(guess) for row in search.moves.guesses for guess in row)
    if not (signature.is_class or isinstance(signature.value, torch.nn.Module) or any(may_hold)):
        return Found(callee, problem=NO_TENSOR)
    is_operator = callee.ref.path.startswith("ops.")
    starts = [*_from_examples(search), search.moves.start()]
    guard.refusals.clear()  # the examples' own
    first = search.best(starts, _TRIALS_FOR_AN_OPERATOR if is_operator else _TRIALS)
    if error := first.trial.error:
        if error == AssertionError.__name__ and (line := first.trial.code.partition("\n")[0]):
            error += f": {line.strip()}"  # it has no message
        return Found(
            callee, (signature.call(first.arguments),), problem=[*guard.refusals, error][0]
        )
    return _Samples(search, first, polish.polished(search, first, starts)).found()


def _from_examples(search: Search) -> list[Arguments]:
    trials, statements = search.trials, examples.statements_of(search.signature)
    if not statements or trials.is_fatal(_EXAMPLES):
        return []
    with trials.watched(_EXAMPLES):
        return list(map(search.moves.start, examples.recorded(search.signature, statements)))


class _Samples:
    def __init__(self, search: Search, first: Attempt, base: Attempt) -> None:
        self._search, self._base = search, base
        self._calls: list[Call] = []
        self._left_out: list[str] = []
        self._remarks: list[str] = []
        for attempt in (first, self._base):
            if attempt.trial.has_broken_backward and (error := attempt.trial.backward_error):
                self._remarks = [
                    f"with every tensor requiring grad, backward raises {first_line(error)}"
                ]

    def found(self) -> Found:
        search, base = self._search, self._base
        self._keep(base)
        passed = []
        for parameter, attempt in variations.with_optional_tensors(search, base):
            if self._keep(attempt):
                passed.append(attempt.arguments)
            elif parameter.annotation:
                self._left_out.append(f"a tensor as `{parameter.name}`")
        if passed[1:]:
            self._keep(search.attempt(changes.together(base.arguments, passed)))
        if self._has_an_eval_mode():
            self._keep(base, is_eval=True)
        for flipped, attempt in variations.with_options_flipped(search, base):
            if not self._keep(attempt):
                self._left_out.append(f"`{flipped}`")
        remarks = [*self._remarks, *dict.fromkeys(guard.refusals)]
        remarks += [f"not called with {', '.join(self._left_out)}"] * bool(self._left_out)
        remarks += ["the search for more calls ran out of time"] * search.is_late
        return Found(
            search.signature.callee, tuple(self._calls), base.trial.written, tuple(remarks)
        )

    def _keep(self, attempt: Attempt, *, is_eval: bool = False) -> bool:
        attempt = polish.with_outputs_fitted(self._search, attempt)
        call = self._search.signature.call(attempt.arguments)
        call = replace(call, is_eval=is_eval, is_lazy=attempt.trial.is_lazy)
        if call in self._calls:
            return True
        trial, base = attempt.trial, self._base.trial
        trial = self._search.trials(replace(call, is_lazy=False)) if is_eval else trial
        is_worse = trial.has_broken_backward > base.has_broken_backward
        if (
            trial.error
            or is_worse
            or {*trial.written} - {*base.written}
            or len(self._calls) == MOST_SAMPLES
        ):
            return False
        self._search.trials.keep(call)
        self._calls.append(call)
        return True

    def _has_an_eval_mode(self) -> bool:
        ran = (code for code, _ in self._base.trial.lines if code.co_name != "__init__")
        return self._search.signature.is_module_class and any(
            "training" in it.co_names for it in ran
        )
