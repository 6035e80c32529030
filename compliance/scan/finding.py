"""All the calls for one callee, from the best source that gives one."""

import inspect
from dataclasses import replace

import torch

from compliance.engine.wording import first_line
from compliance.model import SkipKind
from compliance.running import confinement
from compliance.scan import changes, examples, polish, private, values, variations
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
        return Found(callee, problem=f"{NO_TENSOR}, as it has no `forward`", skip_kind="no-tensor")
    if inspect.isabstract(signature.value):
        return Found(callee, problem=f"{NO_TENSOR}, as it is abstract", skip_kind="no-tensor")
    may_hold = (values.tensors_of(guess) for row in search.moves.guesses for guess in row)
    if not (signature.is_class or isinstance(signature.value, torch.nn.Module) or any(may_hold)):
        return Found(callee, problem=NO_TENSOR, skip_kind="no-tensor")
    is_operator = callee.ref.path.startswith("ops.")
    documented = _from_examples(search)
    starts = [*documented, search.moves.start()]
    confinement.refusals.clear()  # the examples' own
    first = search.best(starts, _TRIALS_FOR_AN_OPERATOR if is_operator else _TRIALS)
    if error := first.outcome.error:
        kind: SkipKind = "no-tensor" if first.outcome.lacks_tensors else "not-called"
        if error == AssertionError.__name__ and (line := first.outcome.code.partition("\n")[0]):
            error += f": {line.strip()}"  # it has no message
        guess, problem = signature.call(first.arguments), [*confinement.refusals, error][0]
        return Found(callee, (guess,), problem=problem, skip_kind=kind)
    samples = _Samples(search, polish.polished(search, first, starts))
    if documented and all(search.attempt(it).outcome.raised for it in documented):
        samples.left_out.append(_EXAMPLES)
    return samples.found()


def _from_examples(search: Search) -> list[Arguments]:
    trials, statements = search.trials, examples.statements_of(search.signature)
    if not statements or trials.is_fatal(_EXAMPLES):
        return []
    with trials.watched(_EXAMPLES):
        return list(map(search.moves.start, examples.recorded(search.signature, statements)))


class _Samples:
    """The call that works, and its variations."""

    def __init__(self, search: Search, first: Attempt) -> None:
        self._search, self._first = search, first
        self._base = polish.mended(search, first, range(len(first.arguments)))
        self._calls: list[Call] = []
        self._remarks: list[str] = []
        self._unkept: list[str] = []  # variations that work, but cannot be samples
        self.left_out: list[str] = []  # those that raise, crash or hang

    def found(self) -> Found:
        search, base = self._search, self._base
        self._keep(base, "its first call")
        self._keep_broken_backward(self._first, base, "requires_grad=True")
        passed: dict[str, Arguments] = {}
        for index, attempt in variations.with_optional_tensors(search, base):
            name = f"{search.signature.parameters[index].name}=tensor"
            mended = attempt if attempt.outcome.error else polish.mended(search, attempt, [index])
            if self._keep(mended, name):
                passed[name] = mended.arguments
                self._keep_broken_backward(attempt, mended, f"{name} with requires_grad=True")
        if len(passed) > 1:
            together = changes.together(base.arguments, [*passed.values()])
            self._keep(search.attempt(together), "all optional tensors")
        if self._has_an_eval_mode():
            self._keep(base, "eval()", is_eval=True)
        for name, attempt in variations.with_options_flipped(search, base):
            self._keep(attempt, name)
        remarks = list(dict.fromkeys([*self._remarks, *confinement.refusals]))
        if missing := [*self.left_out, *self._unkept]:
            remarks.append(f"not called with {', '.join(missing)}")
        if search.is_late:
            remarks.append("the search for more calls ran out of time")
        callee, written = search.signature.callee, base.outcome.written
        return Found(callee, (*self._calls,), written, (*remarks,), (*self.left_out,))

    def _keep(self, attempt: Attempt, name: str, *, is_eval: bool = False) -> bool:
        attempt = polish.with_outputs_fitted(self._search, attempt)
        call = self._search.signature.call(attempt.arguments)
        call = replace(call, is_eval=is_eval, is_lazy=attempt.outcome.is_lazy)
        if call in self._calls:
            return True
        outcome = self._search.trials(replace(call, is_lazy=False)) if is_eval else attempt.outcome
        if outcome.error:
            self.left_out.append(name)
        elif {*outcome.written} - {*self._base.outcome.written} or len(self._calls) == MOST_SAMPLES:
            self._unkept.append(name)
        else:
            self._search.trials.keep(call)
            self._calls.append(call)
        return call in self._calls

    def _keep_broken_backward(self, attempt: Attempt, mended: Attempt, name: str) -> None:
        """Freezing a tensor must not hide a backward that raises, unless the op means to refuse."""
        outcome, error = attempt.outcome, attempt.outcome.backward_error
        if not (error and outcome.has_broken_backward) or mended.outcome.backward_error:
            return
        if outcome.is_meant:
            self.left_out.append(name)
            self._remarks.append(f"with {name}, backward raises {first_line(error)}")
        else:
            self._keep(attempt, name)

    def _has_an_eval_mode(self) -> bool:
        ran = (code for code, _ in self._base.outcome.lines if code.co_name != "__init__")
        return self._search.signature.is_module_class and any(
            "training" in it.co_names for it in ran
        )
