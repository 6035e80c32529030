"""Names the cause of an error that a system raised, and finds its line."""

import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compliance.calls import signatures
from compliance.checklist import TRANSFORMS
from compliance.engine import wording
from compliance.engine.causes import Cause, notes_on, notes_on_submodules
from compliance.explaining import private
from compliance.explaining.known_errors import KNOWN_ERRORS, Known
from compliance.private import FUNCTION_APPLY
from subclasses import location
from subclasses.location import Owner, Place, Site

TORCHS_GAP = "this is a gap in torch, and no fault of the op's"
_LONGEST = 300
_GAPS = ("no-jvp", "no-sharding-strategy", "no-fake-kernel", "no-batching-rule")
_OPERATOR = re.compile(r"\b(aten|[a-z_]\w*(?=::))(?:::|\.)(\w+)")
_NOT_OPERATORS = ("torch", "c10", "at", "std", "vmap")
_BACKWARD_OF = re.compile(r"Error detected in (\S+?)\. Traceback of forward call")
CUSTOM_OP_AUTOGRAD = "torch.func refuses the Function that register_autograd builds for a custom op"
_TORCHS_FAKE_KERNEL = Known(
    "wrong-fake-kernel", "torch's fake kernel refuses what its real one accepts"
)
_NO_BREAK = (
    r"TorchRuntimeError|BackendCompilerFailed|InternalTorchDynamoError|call_function .* got \w+\("
)


def cause_of(system: str, error: Exception, run_again: Callable[[], Any]) -> Cause:
    errors = list(_chain(error))
    text = "\n".join(f"{type(it).__name__}: {_gist(it)}" for it in errors)
    place, notes = _place_of(errors), list[str]()
    is_backward = any(f.f_code.co_name == "_engine_run_backward" for f in _frames(error))
    if is_backward and place.user is None and system != "compile":
        place, notes = _forward_line(run_again, place)
    notes += notes_on_submodules(_submodule_in(error))
    operator = _operator_in(errors, text)
    said = _without_addresses(wording.first_line(errors[0]))
    rows = (it for it in KNOWN_ERRORS if is_backward or it.rule != "strided-cotangent")
    rows = (it for it in rows if system in TRANSFORMS or it.rule != "mixed-inplace")
    row = next((it for it in rows if re.search("|".join(it.patterns), text)), None)
    if (
        row is None
        and system == "compile"
        and private.is_dynamos(error)
        and not re.search(_NO_BREAK, text)
    ):
        row = Known("graph-break", f"Dynamo cannot trace this: {said.partition(': ')[2]}")
    row = row or _raising_rule(error)
    if row is None:
        message = f"{system} raises {said}"
        return Cause(
            "system-error", message, place.site, (*notes, *notes_on(place)), None, operator
        )
    is_missing = row.rule in _GAPS and "{}" in row.message
    if row is _TORCHS_FAKE_KERNEL or (is_missing and (operator or "aten.").startswith("aten.")):
        notes.append(TORCHS_GAP)
    message = row.message.replace("{}", (operator or "an operator").removeprefix("aten."))
    if row.rule == "no-setup-context" and any(
        "_library" in f.f_code.co_filename for f in _frames(error)
    ):
        message = CUSTOM_OP_AUTOGRAD
    elif row.rule in ("no-setup-context", "no-vmap-rule", "no-jvp") and (
        cls := _function_in(error)
    ):
        message = message.replace("a Function", f"the Function `{cls.__name__}`", 1)
        if site := signatures.definition_of(cls.apply):
            notes.append(f"it is defined at {wording.shown_site(site)}")
    if explained := re.search(r"Explanation: (.*)", text):  # Dynamo's first line is only a title
        said = _without_addresses(explained[1])[:_LONGEST]
    if row.rule != "graph-break" or explained:
        notes.append(f"torch says: {said}")
    return Cause(row.rule, message, place.site, (*notes_on(place), *notes), None, operator)


def _without_addresses(text: str) -> str:
    return re.sub(r"0x[0-9a-f]{6,}", "0x...", text)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _frames(error: BaseException) -> Iterator[Any]:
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


def _function_in(error: BaseException) -> Any:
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


def _forward_line(run_again: Callable[[], Any], otherwise: Place) -> tuple[Place, list[str]]:
    """A formula of torch's has no Python frame. Anomaly mode tells which line made its node."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with torch.autograd.set_detect_anomaly(True, check_nan=False):
            run_again()
    for text in (str(warning.message) for warning in warned):
        if match := _BACKWARD_OF.search(text):
            place = location.in_formatted_stack(text.partition("Previous calc")[0].splitlines())
            return place, [f"in the autograd node {match[1]}, the backward of this line"]
    return otherwise, ["in backward"]


def _operator_in(errors: list[BaseException], text: str) -> str | None:
    text = " ".join([*filter(None, map(private.operator_of, errors)), text])
    for match in _OPERATOR.finditer(text):
        if match[1] not in _NOT_OPERATORS:
            return f"{match[1]}.{match[2]}"
    named = re.search(r"forward AD with (\w+)|vmap: (\w+)\(self", text)
    return f"aten.{named[1] or named[2]}" if named else None
