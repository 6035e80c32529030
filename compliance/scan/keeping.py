"""The calls that are kept for one callee: the first that works, and its variations."""

import functools
import re

from compliance.engine.wording import first_line, in_a_row
from compliance.running import confinement
from compliance.scan import changes, polish, sizes, variations
from compliance.scan.callee import Arguments
from compliance.scan.frontier import Attempt
from compliance.scan.records import Call, Found
from compliance.scan.search import Search
from compliance.scan.sources import source_of
from compliance.scan.steering import Kept, Steering
from compliance.scan.values import Constant

MOST_VARIED = 16  # calls, with optional tensors passed and options flipped
MOST_SAMPLES = 28  # with those that steer into branches
_ONLY_UNDER_A_SYSTEM = r"is_compiling|is_exporting|is_meta|DTensor|\.apply\(|def (backward|jvp)"
_LAST_RESORT = "no call was found whose results are finite and not empty, so this one's are not"


class Samples:
    def __init__(self, search: Search, first: Attempt) -> None:
        self._search, self._first = search, first
        self._base = polish.mended(search, first, range(len(first.arguments)))
        self._calls: list[Call] = []
        self._kept: list[Kept] = []  # as they were found, before their sizes were made to differ
        self._needs: list[str] = []
        self._most = MOST_VARIED
        self._remarks: list[str] = []
        self._unkept: list[str] = []  # variations that work, but cannot be samples
        self.left_out: list[str] = []  # those that raise, crash or hang

    def found(self) -> Found:
        search, base = self._search, self._base
        self._keep(base, "its first call", ())
        self._keep_broken_backward(self._first, base, "requires_grad=True")
        self._pass_optional_tensors()
        if self._has_an_eval_mode():
            in_eval = changes.put(base.arguments, len(base.arguments) - 1, Constant(False))
            self._keep(search.attempt(in_eval), "eval()")
        for name, attempt in variations.with_options_flipped(search, base):
            self._keep(attempt, name)
        self._most = MOST_SAMPLES
        steering = Steering(search, self._kept, self._keep_steered)
        if self._kept and search.signature.is_operator:
            steering.over_ranks()
        steering.into_branches()
        remarks = list(dict.fromkeys([*self._remarks, *confinement.refusals]))
        if missing := [*self.left_out, *self._unkept]:
            remarks.append(f"not called with {', '.join(missing)}")
        if heir := search.signature.heir:
            remarks.append(f"called on an instance of {heir.path}, which inherits it")
        if search.is_late:
            remarks.append("the search for more calls ran out of time")
        return Found(
            search.signature.callee,
            tuple(self._calls),
            base.outcome.written,
            tuple(remarks),
            tuple(self.left_out),
            needs=tuple(self._needs),
            ran=tuple(sorted({name for it, _ in self._kept for name in it.outcome.ran})),
        )

    def _pass_optional_tensors(self) -> None:
        search, base = self._search, self._base
        passed: dict[str, Arguments] = {}
        for index, attempt in variations.with_optional_tensors(search, base):
            parameter = search.signature.parameters[index].name
            name = f"{parameter}=tensor"
            mended = attempt if attempt.outcome.error else polish.mended(search, attempt, [index])
            if self._keep(mended, name, (f"a tensor for `{parameter}`",)):
                passed[name] = mended.arguments
                self._keep_broken_backward(attempt, mended, f"{name} with requires_grad=True")
        if len(passed) > 1:
            together = search.attempt(changes.together(base.arguments, [*passed.values()]))
            self._keep(together, "all optional tensors", ("all optional tensors",))

    def _keep_steered(self, attempt: Attempt, labels: tuple[str, ...]) -> bool:
        return self._keep(attempt, labels[-1].replace("`", ""), labels)

    def _keep(self, attempt: Attempt, name: str, labels: tuple[str, ...] | None = None) -> bool:
        """`name` is for the list of what was left out, and `labels` are for findings."""
        search = self._search
        attempt = polish.with_outputs_fitted(search, attempt)
        if attempt.outcome.error:
            self.left_out.append(name)
            return False
        if any(attempt.arguments == it.arguments for it, _ in self._kept):
            return True
        if self._writes_more(attempt) or len(self._calls) >= self._most:
            self._unkept.append(name)
            return False
        kept = attempt, (f"`{name}`",) if labels is None else labels
        if self._is_new(attempt):
            call = search.call_of(sizes.distinct(search, attempt))
            search.trials.keep(call)
            self._calls.append(call)
            self._needs.append(_need(kept))
        self._kept.append(kept)  # even one that is not checked may lead into a branch
        return True

    def _is_new(self, attempt: Attempt) -> bool:
        """Whether it takes another path, or gives torch other operators or options.

        A plain run shows nothing of a custom formula, or of a branch that only a system takes.
        """
        outcome, known = attempt.outcome, [it.outcome for it, _ in self._kept]
        if not known or outcome.backward_error or self._may_hide_a_path:
            return True
        arcs = outcome.arcs.difference(*(it.arcs for it in known))
        return bool(arcs) or all(outcome.uses != it.uses for it in known)

    @functools.cached_property
    def _may_hide_a_path(self) -> bool:
        signature = self._search.signature
        source = source_of(getattr(signature.value, "__self__", None) or signature.body)
        return not source or bool(re.search(_ONLY_UNDER_A_SYSTEM, source))

    def _writes_more(self, attempt: Attempt) -> bool:
        """Than the first call. Only `inplace=True` and `out=` declare a write for one sample."""
        pairs = zip(self._search.signature.parameters, attempt.arguments, strict=True)
        if any(it and parameter.name in variations.WRITING for parameter, it in pairs):
            return False
        return bool({*attempt.outcome.written} - {*self._base.outcome.written})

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


def _need(kept: Kept) -> str:
    """What a finding that this call is the first to show must say."""
    attempt, labels = kept
    parts = [f"only with {in_a_row(list(dict.fromkeys(labels)))}"] if labels else []
    return "; ".join([*parts, *([] if attempt.outcome.is_sound else [_LAST_RESORT])])
