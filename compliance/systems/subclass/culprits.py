"""Finds the operator at which a subclass went wrong, and its line."""

import collections
import contextlib
import inspect
import traceback
from collections.abc import Callable

from torch import Tensor

from compliance.calls import signatures
from compliance.engine import wording
from compliance.engine.causes import Cause
from compliance.engine.conversions import Conversion
from compliance.rules.of_subclasses import MISSING
from compliance.systems.subclass.listening import Handled, Listener
from compliance.systems.subclass.private import DISPATCH, FUNCTION
from compliance.systems.subclass.tested import Tested
from subclasses.location import Owner, Site

# What a subclass does for these is usual. A line that they do not run is special to an operator.
_USUAL: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (
    lambda x, _: x.detach(),
    lambda x, _: x.clone(),
    lambda x, _: x.mul(2),
    lambda x, plain: x.add(plain),
)


class Inquiry:
    """Runs a failed action again, with a listener. It is given that listener."""

    def __init__(self, tested: Tested, action: Callable[[Listener], object]) -> None:
        self._tested, self._listener = tested, Listener(tested)
        with self._listener.listening():
            self._error = Conversion().record(lambda: action(self._listener)).error
            self.calls = list(self._listener.calls)
            for usual in _USUAL:
                with contextlib.suppress(Exception):
                    plain = tested.example
                    assert plain is not None
                    usual(tested.subclass.wrap(plain.clone()), plain)

    def culprits(self) -> list[Handled]:
        """Every missing operator; or else the first that was wrong, or the one that raised."""
        if missing := [call for call in self.calls if call.is_missing]:
            return list({call.operator: call for call in reversed(missing)}.values())[::-1]
        # The errors that the op or the subclass has caught are no cause.
        raised = (it for it in self.calls if it.error and str(it.error) in str(self._error))
        return [*(call for call in self.calls if call.wrong), *raised][:1]

    def cause_of(self, call: Handled) -> Cause:
        caller, advice = call.caller.user, None
        notes = [f"the op calls it at {wording.shown_site(caller)}"] if caller else []
        if call.is_missing:
            rule, message = MISSING, f"the subclass does not implement {call.operator}"
            if call.decomposition:
                notes.append("torch can decompose it into other operators")
                advice = f"implement it, or return `{call.decomposition}`"
        elif call.error:
            rule = "subclass-error"
            message = f"{call.operator} raises {wording.first_line(call.error)}"
        else:
            rule, message = "wrong-result", f"{call.operator} goes wrong: {call.wrong}"
        return Cause(
            rule,
            message,
            self.site_of(call),
            tuple(notes),
            help=advice,
            operator=call.operator,
            detail="decomposable" if advice else None,
        )

    def site_of(self, call: Handled) -> Site | None:
        """Where it raised; or else a line of the call that the fewest other operators run."""
        if call.error and (site := self._raised_in_subclass(call.error)):
            return site
        if not call.lines:
            return definition_in(self._tested)
        handlers_last = next(it for it in reversed(call.lines) if it.code is call.lines[0].code)
        if call.is_missing:
            return handlers_last
        others = collections.defaultdict(set)
        for other in self._listener.calls:
            for line in other.lines if other.function is not call.function else ():
                others[line].add(other.function)
        rarest = min([handlers_last, *call.lines], key=lambda line: len(others[line]))
        alike = (it for it in reversed(call.lines) if len(others[it]) == len(others[rarest]))
        return next(it for it in alike if it.code is rarest.code)

    def _raised_in_subclass(self, error: BaseException) -> Site | None:
        frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        sites = (Site(code.co_filename, line, code.co_name, code) for code, line in frames[::-1])
        return next((site for site in sites if self._listener.owns(site.file)), None)


def definition_in(tested: Tested, *methods: str) -> Site | None:
    """Of the first of these methods that the subclass has; or else of its handler, or `wrap`."""
    for cls in tested.classes:
        for name in (*methods, DISPATCH, FUNCTION):
            owners = (base for base in cls.__mro__ if name in vars(base))
            is_own = next(owners, object).__module__ not in ("torch", "torch._C", "builtins")
            if is_own and (site := signatures.definition_of(getattr(cls, name))):
                return site
    wrap = tested.subclass.wrap
    site = signatures.definition_of(wrap.__new__ if inspect.isclass(wrap) else wrap)
    return site if site and site.owner is Owner.USER else None
