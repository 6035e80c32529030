"""Whose fault a failure is. If our own wrapper fails at the same place, it is the op's."""

import functools
from collections.abc import Callable
from dataclasses import replace

from compliance.engine import diagnosis, judging, wording
from compliance.engine.causes import Cause, notes_on
from compliance.engine.conversions import Conversion
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.sample import Sample
from compliance.numerics.agreement import Values, difference
from compliance.rules import RULES
from compliance.systems.subclass.culprits import Inquiry, definition_in
from compliance.systems.subclass.listening import Handled
from compliance.systems.subclass.tested import Tested
from subclasses import location
from subclasses.recorder import Event, Log

THE_OPS = "it is the op's fault: our own wrapper fails here too"
THE_SUBCLASSES = "it is the subclass's fault: our own wrapper does not fail here"
_NO_CULPRIT = "each operator is right alone, so check its views and writes with opinfo.protocol"
_WRITES = ("mixed-inplace", "mixed-out", "resize", "metadata")


class Blame:
    """`with_wrapper` makes the failed run with our wrapper, and `plain` is what it should give."""

    def __init__(
        self, sample: Sample, with_wrapper: Callable[[Conversion], Values], plain: Values
    ) -> None:
        def run() -> Log:
            conversion = Conversion()
            return conversion.record(functools.partial(with_wrapper, conversion))

        self._sample, self._plain = sample, plain
        with ready_for_wrappers():
            self._log = run()
            errors = [it for it in self._log.events if RULES[it.rule].severity == "error"]
            self._events = judging.located(errors, run)

    def at(self, call: Handled, inquiry: Inquiry) -> Cause:
        """For a failure in one of the subclass's handlers."""
        raised = location.where_raised(call.error).user if call.error else None
        for event in self._events:
            if call.is_dispatched:
                is_here = event.operator == call.operator and event.place.user == call.caller.user
            else:
                is_here = event.place.user in (call.caller.user, raised or call.caller.user)
            if is_here:
                return self._of_event(event)
        cause = inquiry.cause_of(call)
        return replace(cause, notes=(THE_SUBCLASSES, *cause.notes))

    def elsewhere(self, failure: Exception | str, tested: Tested, inquiry: Inquiry) -> Cause:
        """For an error outside the handlers, or a difference that no single operator makes."""
        place = location.where_raised(failure) if isinstance(failure, Exception) else None
        for event in self._events:
            if event.place.user == place.user if place else event.rule in _WRITES:
                return self._of_event(event)
        if error := self._log.error:
            place = location.where_raised(error)
            message = f"with a subclass, the op raises {wording.first_line(error)}"
            return Cause("mismatch", message, place.site, (THE_OPS, *notes_on(place)))
        if how := difference(self._sample.subject.comparer, self._log.value, self._plain):
            return Cause("mismatch", f"with a subclass, {how}", None, (THE_OPS,))
        if isinstance(failure, str):
            site = definition_in(tested)
            return Cause("wrong-result", failure, site, (THE_SUBCLASSES, _NO_CULPRIT))
        message, site = (
            f"the op raises {wording.first_line(failure)}",
            place.site if place else None,
        )
        notes = THE_SUBCLASSES, *([f"it is raised at {wording.shown_site(site)}"] if site else [])
        if not inquiry.calls:
            return Cause("subclass-error", message, definition_in(tested), notes)
        last = inquiry.calls[-1]
        message = f"after {last.operator}, {message}"
        return Cause(
            "subclass-error", message, inquiry.site_of(last), notes, operator=last.operator
        )

    def _of_event(self, event: Event) -> Cause:
        cause = diagnosis.cause_of(event, self._sample, {})
        return replace(cause, notes=(THE_OPS, *cause.notes))
