"""Arguments for a callee that is hard to guess, as its own package passes them."""

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator
from types import FrameType

from compliance.scan import members
from compliance.scan.callee import Arguments, Signature
from compliance.scan.parameters import entry_of
from compliance.scan.recording import Given, Recorder
from compliance.scan.records import Call, Callee
from compliance.scan.sources import source_of
from compliance.scan.trials import Trials
from compliance.scan.values import Ref

_MOST_CALLERS = 3


def callers_of(signature: Signature) -> list[Signature]:
    """Those of its class or its module that may run it, with the fewest arguments first."""
    callee = signature.callee
    found = [*_in_its_class(signature), *_in_its_module(signature)]
    others = [Signature(it) for it in found if (it.ref, it.method) != (callee.ref, callee.method)]
    others.sort(key=lambda it: sum(p.is_required for p in it.parameters if not p.builds))
    return others[:_MOST_CALLERS]


def passed_by(trials: Trials, call: Call, signature: Signature) -> list[Arguments]:
    """What the callee of `signature` gets, as that call of another one runs. It need not end."""
    recorder, entry = Recorder(signature), inspect.unwrap(signature.entry)

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if code.co_name != "__init__" and code is not getattr(entry, "__code__", None):
            return
        with contextlib.suppress(Exception):  # one that a tracer raises would end the call
            instance = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            if code.co_name == "__init__":
                own = inspect.unwrap(inspect.getattr_static(instance, "__init__"))
                if code is own.__code__:  # and not a base's
                    recorder.note_built(instance, _given_to(frame, own, skipped=1))
            elif not signature.is_class:
                recorder.record(None, _given_to(frame, entry, skipped=0))
            elif type(instance) is signature.value:
                recorder.record(instance, _given_to(frame, entry, skipped=1))

    trials.follow(call, on_call)
    return recorder.calls


def _given_to(frame: FrameType, function: object, skipped: int) -> Given:
    """Less its first arguments, and those that have their defaults."""
    assert callable(function)
    args: list[object] = []
    kwargs: dict[str, object] = {}
    for it in list(inspect.signature(function).parameters.values())[skipped:]:
        value = frame.f_locals[it.name]
        if it.kind is it.VAR_KEYWORD:
            kwargs |= value
        elif it.kind is it.VAR_POSITIONAL and value:
            args, kwargs = [*kwargs.values(), *value], {}
        elif it.kind is not it.VAR_POSITIONAL and value is not it.default:
            kwargs[it.name] = value
    return tuple(args), kwargs


def _in_its_class(signature: Signature) -> Iterator[Callee]:
    callee, kind = signature.callee, signature.value
    mention = rf"self\.{callee.method}\b"
    if callee.method and any(re.search(mention, source_of(it)) for it in kind.__mro__):
        yield from _entries(callee.ref, mention)


def _in_its_module(signature: Signature) -> Iterator[Callee]:
    """Those that name it, or name one that does."""
    home = getattr(signature.body, "__module__", None) or ""
    defined = {
        name: value
        for name, value in getattr(sys.modules.get(home), "__dict__", {}).items()
        if (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == home
    }
    names = [name for name, value in defined.items() if value is signature.value]
    for name in names:  # it grows on the way
        mention = rf"\b{name}\b"
        for other, value in defined.items():
            if other not in names and re.search(mention, source_of(value)):
                names.append(other)
                yield from _entries(Ref(home, other), mention)


def _entries(ref: Ref, mention: str) -> Iterator[Callee]:
    """A function itself. Of a class, its call and the methods that have the mention."""
    value = ref.resolve()
    if members.is_op(value):
        yield Callee(ref.path, ref, "")
    for method in members.methods_in(value) if isinstance(value, type) else ():
        if re.search(mention, source_of(entry_of(value, method))):
            yield Callee(f"{ref.path}.{method}", ref, "", method)
