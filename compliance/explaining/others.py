"""The causes behind the one at which a system stopped."""

from collections.abc import Iterator
from dataclasses import replace
from types import CodeType

import torch

from compliance.calls import signatures
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from compliance.engine import diagnosis
from compliance.engine.call import Call
from compliance.engine.causes import Cause, notes_on
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.tracing import FunctionClass, Trace
from compliance.explaining.answers import codes_of
from compliance.explaining.traits import Traits
from subclasses.location import Place

Found = tuple[Cause, str, TensorSet]  # with when it happens, and which tensors are converted


def causes(traits: Traits, call: Call) -> Iterator[Found]:
    trace = Trace(lambda: call(call.leaves()))
    opaque: set[CodeType] = set()  # forwards that get plain tensors, and so may run anything
    if traits.is_transform:
        yield from _unready_functions(traits, trace)
        for cls, _ in trace.applied:
            if "vmap" not in traits.needs or _overrides(cls, "vmap"):
                opaque.update(codes_of(cls, ("forward",)))
    with ready_for_wrappers():
        runs = [run for run in traits.wrapper_runs(call) if run.mix]
        found = [(event, run) for run in runs for event in run.scenario.observe(run.mix).events]
    seen = set()
    for event, run in found:
        if (key := (event.rule, diagnosis.key_of(event))) in seen:
            continue
        seen.add(key)
        if _is_within(event.place, opaque) or not traits.breaks(event):
            continue
        # torch's C++ often has another path, or a rule, for a real system.
        if diagnosis.site_of(event) and not diagnosis.cpp_caller_of(event):
            cause = diagnosis.cause_of(event, call.sample, run.scenario.observations)
            yield replace(cause, help=None, predicted=True), run.when, run.mix & call.given


def _unready_functions(traits: Traits, trace: Trace) -> Iterator[Found]:
    forwards = {code for cls, _ in trace.applied for code in codes_of(cls, ("forward",))}
    for cls, place in trace.applied:
        name = cls.__name__
        is_torchs = cls.__module__.startswith("torch._") or name.startswith("GeneratedBackwardFor")
        if is_torchs or _is_within(place, forwards):
            continue
        lacks = {}
        if signatures.takes_ctx(cls):
            lacks["no-setup-context"] = "setup_context, which torch.func needs"
        elif "vmap" in traits.needs and not (cls.generate_vmap_rule or _overrides(cls, "vmap")):
            lacks["no-vmap-rule"] = "vmap rule"
        if "jvp" in traits.needs and not _overrides(cls, "jvp"):
            lacks["no-jvp"] = "jvp"
        for rule, what in lacks.items():
            message = f"the Function `{name}` has no {what}"
            cause = Cause(rule, message, place.site, notes_on(place), function_class=name)
            yield cause, "it is applied", NO_TENSORS


def _is_within(place: Place, functions: set[CodeType]) -> bool:
    return any(site and site.code in functions for site in (place.user, *place.callers))


def _overrides(cls: FunctionClass, method: str) -> bool:
    return getattr(cls, method) is not getattr(torch.autograd.Function, method)
