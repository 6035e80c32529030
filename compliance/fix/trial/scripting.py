"""Which of the functions and modules that a call runs TorchScript takes, and how well."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType

import torch

from compliance.calls.fatal import NoVerdict
from compliance.calls.results import leaves
from compliance.calls.tensor_sets import NO_TENSORS
from compliance.engine.following import following
from compliance.engine.sample import Sample
from compliance.engine.wording import first_line
from compliance.numerics.comparison import Comparer
from subclasses.location import Owner, owner_of


@dataclass(frozen=True)
class Script:
    """Of one function or module, on the arguments of its first call."""

    refusal: str | None = None  # why TorchScript does not take it
    agrees: bool = False  # the script gives what Python does


@dataclass(frozen=True)
class _Call:
    callee: Callable[..., object]
    arguments: dict[str, object] | None  # None if they cannot be copied


Scripts = dict[tuple[str, str], Script]  # by the sample's name and the callee's


def scripts_of(name: str, sample: Sample, old: Scripts | None) -> Scripts:
    """With the `old` ones, only of those that scripted there."""
    found = {}
    for callee, call in _calls_in(sample).items():
        if old is None or ((name, callee) in old and not old[name, callee].refusal):
            found[name, callee] = _script(call, sample)
    return found


def _calls_in(sample: Sample) -> dict[str, _Call]:
    """The first call of each module-level function and each module of the user's."""
    calls: dict[str, _Call] = {}
    seen: set[CodeType] = set()

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if code in seen or owner_of(code.co_filename) is not Owner.USER:
            return
        seen.add(code)
        given = {name: frame.f_locals.get(name) for name in inspect.getargs(code).args}
        function = frame.f_globals.get(code.co_name)
        if code.co_name == "forward" and isinstance(given.get("self"), torch.nn.Module):
            module = given.pop("self")
            assert isinstance(module, torch.nn.Module)
            calls[f"{type(module).__module__}.{type(module).__name__}"] = _copied(module, given)
        elif inspect.isfunction(function) and inspect.unwrap(function).__code__ is code:
            calls[f"{function.__module__}.{code.co_name}"] = _copied(function, given)

    tensors = sample.fresh(NO_TENSORS)
    with (
        contextlib.suppress(Exception, NoVerdict),
        torch.no_grad(),
        following(on_call),
    ):
        sample.call(tensors)
    return calls


def _copied(callee: Callable[..., object], arguments: dict[str, object]) -> _Call:
    try:
        return _Call(*copy.deepcopy((callee, arguments)))
    except Exception:
        return _Call(callee, None)


def _script(call: _Call, sample: Sample) -> Script:
    eager = call if call.arguments is None else _copied(call.callee, call.arguments)
    try:
        scripted = torch.jit.script(call.callee)
    except Exception as error:
        return Script(refusal=first_line(error))
    if call.arguments is None or eager.arguments is None:
        return Script()
    with contextlib.suppress(Exception), torch.no_grad():
        sample.subject.reseed()
        expected = leaves(eager.callee(**eager.arguments))
        sample.subject.reseed()
        return Script(agrees=Comparer({}).agree(leaves(scripted(**call.arguments)), expected))
    return Script()
