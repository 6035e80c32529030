"""Names the cause of an error that a system raised, and finds its line."""

import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType

import torch

from compliance.calls import signatures
from compliance.calls.torch_errors import is_raised_by_user
from compliance.engine import wording
from compliance.engine.causes import (
    Cause,
    Notes,
    defined_at,
    is_in_batch_norm,
    notes_on,
    submodules_among,
)
from compliance.engine.diagnosis import place_in_backward
from compliance.engine.tracing import FunctionClass
from compliance.explaining import private
from compliance.explaining.known_errors import DETAILS, KNOWN_ERRORS, Known
from compliance.explaining.traits import Traits
from compliance.model import Detail
from compliance.private import FUNCTION_APPLY
from subclasses import location
from subclasses.location import Owner, Place, Site

_LONGEST, _LONGEST_WHOLE = 300, 4000
_GAPS = ("no-jvp", "no-sharding-strategy", "no-fake-kernel", "no-batching-rule")
_OPERATOR = re.compile(r"\b(aten|[a-z_]\w*(?=::))(?:::|\.)(\w+)")
_NOT_OPERATORS = ("torch", "c10", "at", "std", "vmap")
# Dynamo's first line is only a title. It then explains a break, or lists the guards that failed.
_DYNAMOS_REASON = re.compile(r"Explanation: (.*)|guard failure\(s\):\s*- (?:[\d/]+: )?([^#\n]*)")
_TORCHS_FAKE_KERNEL = Known(
    "wrong-fake-kernel", "torch's fake kernel refuses what its real one accepts"
)
_NO_BREAK = (
    r"TorchRuntimeError|BackendCompilerFailed|InternalTorchDynamoError|call_function .* got \w+\("
)


def cause_of(
    system: str, traits: Traits, error: Exception, run_again: Callable[[], object]
) -> Cause:
    errors = list(_chain(error))
    # The op's own words may look like torch's, but say nothing about torch.
    torchs = (it for it in errors if not is_raised_by_user(it))
    text = "\n".join(f"{type(it).__name__}: {_gist(it)}" for it in torchs)
    place, in_backward = _place_of(errors), Notes()
    is_backward = any(f.f_code.co_name == "_engine_run_backward" for f in _frames(error))
    if is_backward and not traits.is_compiled:
        place, in_backward = place_in_backward(error, run_again)
    said, operator = _without_addresses(wording.first_line(error)), _operator_in(errors, text)
    whole = _without_addresses(f"{type(error).__name__}: {_gist(error).strip()}")
    cause = Cause(
        "system-error",
        f"{system} raises {said}",
        place.site,
        (*notes_on(place), *in_backward),
        operator=operator,
        submodules=submodules_among(_submodule_in(error)),
        raised=whole[:_LONGEST_WHOLE] if whole != said else None,
    )
    row = _known_error(traits, error, text, is_backward) or _raising_rule(error)
    if row is None:
        return cause
    is_missing = row.rule in _GAPS and "{}" in row.message
    is_torchs = (operator or "aten.").startswith("aten.")
    cause = replace(
        cause,
        rule=row.rule,
        message=row.message.replace("{}", (operator or "an operator").removeprefix("aten.")),
        detail=_detail(row.rule, text, is_in_batch_norm(operator, place)),
        torch_gap=row is _TORCHS_FAKE_KERNEL or ((is_missing or row.is_gap) and is_torchs),
    )
    if row.rule in ("no-setup-context", "no-vmap-rule", "no-jvp") and not is_missing:
        cause = _naming_the_function(cause, error)
    if reason := _DYNAMOS_REASON.search(text):
        said = _without_addresses(reason[1] or reason[2]).strip()[:_LONGEST]
    elif row.rule == "graph-break":
        return cause
    who = "the op" if is_raised_by_user(error) else "torch"
    return replace(cause, notes=(*cause.notes, f"{who} says: {said}"))


def _known_error(traits: Traits, error: Exception, text: str, is_backward: bool) -> Known | None:
    """A match in `text` counts only if the fault can happen there."""
    possible = {"strided-cotangent": is_backward, "mixed-inplace": traits.is_transform}
    if not private.traced_a_raise(error):
        for row in (*traits.own_errors, *KNOWN_ERRORS):
            if possible.get(row.rule, True) and re.search("|".join(row.patterns), text):
                return row
    if traits.is_compiled and private.is_dynamos(error) and not re.search(_NO_BREAK, text):
        title = _without_addresses(wording.first_line(error)).partition(": ")[2]
        return Known("graph-break", f"Dynamo cannot trace this: {title}")
    return None


def _detail(rule: str, text: str, in_batch_norm: bool) -> Detail | None:
    if rule in DETAILS and re.search(DETAILS[rule][1], text):
        return DETAILS[rule][0]
    return "batch-norm" if in_batch_norm else None


def _naming_the_function(cause: Cause, error: Exception) -> Cause:
    files = (frame.f_code.co_filename for frame in _frames(error))
    if cause.rule == "no-setup-context" and any(map(private.is_library_file, files)):
        message = "torch.func refuses the Function that register_autograd builds for a custom op"
        return replace(cause, message=message, detail="custom-op-autograd")
    if (cls := _function_in(error)) is None:
        return cause
    message = cause.message.replace("a Function", f"the Function `{cls.__name__}`", 1)
    site = signatures.definition_of(cls.apply)
    notes = (*cause.notes, defined_at(site)) if site else cause.notes
    return replace(cause, message=message, notes=notes, function_class=cls.__name__)


def _without_addresses(text: str) -> str:
    return re.sub(r"0x[0-9a-f]{6,}", "0x...", text)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _frames(error: BaseException) -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_tb(error.__traceback__))


def _raising_rule(error: BaseException) -> Known | None:
    """If the error comes out of a function that the user wrote for the system."""
    found = inside = None
    for code in (frame.f_code for frame in _frames(error)):
        if code.co_name.startswith("custom_function_call_vmap") and "generate" not in code.co_name:
            inside = Known("wrong-vmap-rule", "a vmap rule raises")
        elif code.co_name in ("meta_kernel", "fake_impl", "_dispatch_impl"):
            inside = Known("wrong-fake-kernel", "a fake kernel raises")
        elif "generate_rule" in code.co_name:
            inside = None
        elif Site(code.co_filename, 0, "").owner is Owner.USER:
            found = found or inside
        elif code.co_filename.endswith("_meta_registrations.py"):
            return found or _TORCHS_FAKE_KERNEL
    return found


def _submodule_in(error: BaseException) -> str | None:
    """The innermost that was being called. Dynamo calls none, as it only reads them."""
    frames = (frame for frame in _frames(error) if frame.f_code.co_name == "_call_impl")
    modules = [
        it for frame in frames if isinstance(it := frame.f_locals.get("self"), torch.nn.Module)
    ]
    named = modules[0].named_modules() if modules else ()
    return next((name for name, module in named if module is modules[-1]), None)


def _function_in(error: BaseException) -> FunctionClass | None:
    """The innermost that was being applied."""
    found = [
        frame.f_locals.get("cls") for frame in _frames(error) if frame.f_code is FUNCTION_APPLY
    ]
    return found[-1] if found else None


def _gist(error: BaseException) -> str:
    """Without Dynamo's hints and the source that it quotes, which may name anything."""
    text = re.split(
        r"\n\s*(?:from user code|Original traceback|While executing|User Stack)", str(error)
    )[0]
    return re.sub(r"(?m)^\s*Hint: .*", "", text)


def _place_of(errors: list[BaseException]) -> Place:
    for error in errors:
        if stack := private.users_stack(error):
            return location.in_summary(stack)
    if private.is_dynamos(errors[0]):
        return location.in_formatted_stack(str(errors[0]).splitlines())
    return location.where_raised(errors[0])


def _operator_in(errors: list[BaseException], text: str) -> str | None:
    text = " ".join([*filter(None, map(private.operator_of, errors)), text])
    for match in _OPERATOR.finditer(text):
        if match[1] not in _NOT_OPERATORS:
            return f"{match[1]}.{match[2]}"
    named = re.search(r"forward AD with (\w+)|vmap: (\w+)\(self", text)
    return f"aten.{named[1] or named[2]}" if named else None
