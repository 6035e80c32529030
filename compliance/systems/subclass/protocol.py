"""Runs a descriptor of `opinfo.protocol` on the user's subclass."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

from torch import Tensor

from compliance.checks.base import Check
from compliance.engine import wording
from compliance.engine.causes import Cause
from compliance.engine.conversions import Conversion
from compliance.engine.failures import Skip, Unavailable
from compliance.engine.round_trip import NoRoundTrip, takes_in_some_form
from compliance.engine.sample import Sample
from compliance.errors import UsageError
from compliance.explaining.private import is_dynamos
from compliance.model import Severity
from compliance.progress import RUNS
from compliance.systems import private
from compliance.systems.harness import without_logging
from compliance.systems.subclass.culprits import Inquiry, definition_in
from compliance.systems.subclass.listening import Handled, Listener
from compliance.systems.subclass.tested import Tested
from opinfo.probe import Broken, Kit, NotOffered
from opinfo.samples import summarize
from subclasses import location

# Parameter, deepcopy, Module.to and load_state_dict need these. Any other operator is optional.
_REQUIRED = ("aten.detach.", "aten.clone.", "aten._to_copy.", "aten.copy_.")


class _Kit(Kit):
    def __init__(self, tested: Tested, listener: Listener) -> None:
        self._tested, self._listener = tested, listener
        self.inference_only = tested.subclass.inference_only
        self.examined: Handled | None = None  # the call that the latest `run` was about

    def skip(self, reason: str) -> NoReturn:
        raise Skip(reason)

    def wrap(self, tensor: Tensor) -> Tensor:
        if not takes_in_some_form(self._tested.subclass, tensor):
            self.skip(f"the subclass does not take {summarize(tensor)}")
        try:
            with self._listener.paused():
                return self._tested.round_trip(tensor)[0]
        except NoRoundTrip as refusal:
            self.skip(f"for {summarize(tensor)}, {str(refusal).splitlines()[0]}")

    def unwrap(self, value: Any) -> Any:
        with self._listener.paused():
            return self._tested.unwrap(value)

    def run(self, code: str, **names: Any) -> Any:
        start = len(self._listener.calls)
        try:
            return super().run(code, **names)
        finally:
            calls = self._listener.calls[start:]
            self.examined = [self.examined, *sorted(calls, key=lambda it: it.is_dispatched)][-1]

    def same(self, what: str, actual: object, expected: object, at: str | None = None) -> None:
        if how := self._tested.difference(
            {what: self.unwrap(actual)}, {what: expected}, is_rough=True
        ):
            raise Broken(how, at)

    @contextlib.contextmanager
    def compiled(self, function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
        if reason := private.why_no_compiler():
            raise Unavailable(reason)
        with private.compiled_afresh(function) as compiled:
            yield compiled


class Protocol(Check):
    searchable = False

    @functools.cached_property
    def _tested(self) -> Tested:
        return Tested(self.tally)

    def conditions(self) -> contextlib.AbstractContextManager[None]:
        return without_logging()

    def examine(self, sample: Sample) -> None:
        probe: Any = self.subject.op
        tensor, code = sample.arguments().args
        report = functools.partial(self.report, sample, when=f"`{code}` on {summarize(tensor)}")
        kits = []

        def run(listener: Listener) -> None:
            kits.append(_Kit(self._tested, listener))
            self.subject.reseed()
            probe.op(kits[-1], tensor.clone(), code)

        self.tally.runs += 1
        self.subject.progress[RUNS] += 1
        error = Conversion().record(lambda: run(Listener(self._tested))).error
        if error is None:
            return
        if isinstance(error, Skip | UsageError):
            raise error
        rule = "not-offered" if isinstance(error, NotOffered) else probe.rule
        if isinstance(error, Broken) and error.at:
            report(self._in_method(rule, error))
            return
        inquiry = Inquiry(self._tested, run)
        culprits = inquiry.culprits()
        if culprits and not isinstance(error, Broken):
            for call in culprits:
                is_optional = call.is_missing and not call.operator.startswith(_REQUIRED)
                severity: Severity = "warning" if is_optional else "error"
                report(inquiry.cause_of(call), severity=severity)
            if culprits[0].is_missing:
                raise Skip("the subclass lacks an operator that they need")
            return
        if not error.__cause__:  # then an operator that is missing had no part in it
            culprits = [call for call in inquiry.calls if call.wrong]
        cause = Cause(rule, _message_of(error), definition_in(self._tested))
        if calls := [*culprits, *filter(None, [kits[-1].examined]), *reversed(inquiry.calls)]:
            cause = replace(cause, site=inquiry.site_of(calls[0]), operator=calls[0].operator)
        report(cause)

    def _in_method(self, rule: str, error: Broken) -> Cause:
        raised = location.where_raised(error.__cause__).user if error.__cause__ else None
        site = raised or definition_in(self._tested, str(error.at))
        return Cause(rule, _message_of(error), site)


def _message_of(error: Exception) -> str:
    if not isinstance(error, Broken):
        return f"it raises {wording.first_line(error)}"
    if (cause := error.__cause__) is None:
        return str(error)
    while is_dynamos(cause) and cause.__context__:  # its own first line is only a title
        cause = cause.__context__
    return f"{error} {wording.first_line(cause)}"


CHECK = Protocol
