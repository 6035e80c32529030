"""The causes behind the one at which a system stopped."""

from collections.abc import Iterator
from typing import Any

import torch

from compliance.calls import signatures
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, shifted
from compliance.checklist import TRANSFORMS
from compliance.checks.backward import BackwardScenario
from compliance.checks.forward import ForwardScenario
from compliance.checks.forward_ad import TangentScenario
from compliance.engine import batching, diagnosis, phases
from compliance.engine.call import Call
from compliance.engine.causes import Cause, notes_on
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.scenario import Scenario
from compliance.engine.tracing import Trace
from compliance.explaining.answers import codes_of
from subclasses.recorder import Event

Found = tuple[Cause, str, TensorSet]  # with when it happens, and which tensors are converted

_WRITES = ("mixed-inplace", "mixed-out", "out-call", "metadata")
_READS = ("item", "data-access", "data-dependent")
_SHAPES_FROM_VALUES = (
    "nonzero",
    "index",
    "masked_select",
    "equal",
    "allclose",
    "_unique2",
    "unique_dim",
)
NEXT = "the system stops before this; the wrapper found it"


def causes(system: str, call: Call) -> Iterator[Found]:
    trace = Trace(lambda: call(call.leaves()))
    if system in TRANSFORMS:
        yield from _unready_functions(system, trace)
    # Under vmap, a Function with a rule of its own may run anything.
    own_rules = (cls for cls, _ in trace.applied if _overrides(cls, "vmap"))
    opaque = {code for cls in own_rules for code in codes_of(cls, ("forward",))}
    if system in ("grad", "jvp"):  # its forward gets plain tensors
        opaque = _forwards(trace)
    with ready_for_wrappers():
        runs = [run for run in _wrapped_runs(system, call) if run[1]]
        found = [(event, *run) for run in runs for event in run[0].observe(run[1]).events]
    seen = set()
    for event, scenario, mix, when in found:
        if (key := (event.rule, diagnosis.cause_of(event))) in seen:
            continue
        seen.add(key)
        stack = (event.place.user, *event.place.callers)
        if system in TRANSFORMS and any(it and it.code in opaque for it in stack):
            continue
        if _breaks(system, event) and diagnosis.site_of(event):
            details = diagnosis.details_of(event, call.sample)
            # torch's C++ often has another path, or a rule, for a real system.
            if not any(
                note.startswith(("called from the C++", "in torch's")) for note in details["notes"]
            ):
                site, notes = (
                    diagnosis.site_of(event),
                    (
                        *diagnosis.submodules_of(event, scenario.observations),
                        *details["notes"],
                        NEXT,
                    ),
                )
                message = diagnosis.message_of(event)
                yield (
                    Cause(event.rule, message, site, notes, None, event.operator),
                    when,
                    mix & call.given,
                )


def are_alike(first: str, second: str) -> bool:
    """Whether two rules at one line are most likely two names for one fault."""
    return first == second or any({first, second} <= {*kind} for kind in (_WRITES, _READS))


def _unready_functions(system: str, trace: Trace) -> Iterator[Found]:
    for cls, place in trace.applied:
        is_nested = any(it and it.code in _forwards(trace) for it in (place.user, *place.callers))
        if (
            is_nested
            or cls.__module__.startswith("torch._")
            or cls.__name__.startswith("GeneratedBackwardFor")
        ):
            continue
        lacks = {}
        if signatures.takes_ctx(cls):
            lacks["no-setup-context"] = "setup_context, which torch.func needs"
        elif system == "vmap" and not (cls.generate_vmap_rule or _overrides(cls, "vmap")):
            lacks["no-vmap-rule"] = "vmap rule"
        if system == "jvp" and not _overrides(cls, "jvp"):
            lacks["no-jvp"] = "jvp"
        for rule, what in lacks.items():
            message = f"the Function `{cls.__name__}` has no {what}"
            yield Cause(rule, message, place.site, notes_on(place)), "it is applied", NO_TENSORS


def _forwards(trace: Trace) -> set[Any]:
    return {code for cls, _ in trace.applied for code in codes_of(cls, ("forward",))}


def _overrides(cls: Any, method: str) -> bool:
    return getattr(cls, method) is not getattr(torch.autograd.Function, method)


def _wrapped_runs(system: str, call: Call) -> Iterator[tuple[Scenario, TensorSet, str]]:
    """The mixes of the wrapper that stand for the system's runs."""
    sample, given = call.sample, call.given & call.sample.mixable
    forward = ForwardScenario(sample, call.inputs, call.function)
    if system == "vmap":
        yield from ((forward, mix, batching.condition(call, mix)) for mix in batching.mixes(call))
        return
    if system == "jvp":
        tangents = {i: it for i, it in phases.random_tangents(sample).items() if i in call.inputs}
        dual = TangentScenario(forward, tangents)
        mix = shifted(tangents, dual.phase.first_tangent)
        yield dual, mix, "the tangents are batched, as in jacfwd"
        return
    if system != "grad":
        yield forward, given, "every tensor is converted"
    if call.differentiable and not forward.plain_error:
        backward = BackwardScenario(forward, call.differentiable)
        cotangents = backward.sources - sample.everything
        if system == "grad":
            yield backward, cotangents, "the cotangent is batched, as in jacrev"
        else:
            yield backward, given | cotangents, "every tensor is converted"


def _breaks(system: str, event: Event) -> bool:
    name = (event.operator or "..").split(".")[1]
    if event.rule == "data-dependent" and name not in _SHAPES_FROM_VALUES:
        return system in TRANSFORMS and name.startswith("index_put")
    if system == "dtensor":  # it has real values, but no memory of its own
        return event.rule == "data-access" and name in ("numpy", "tolist", "__array__")
    if system == "compile":  # it traces NumPy, and some reads and shapes
        return name in ("__bool__", "equal", "allclose") and "assert" not in _source(event)
    if system in ("fake", "meta"):
        return event.rule in _READS and name not in ("untyped_storage", "storage", "data_ptr")
    return event.rule in (*_WRITES, *_READS)


def _source(event: Event) -> str:
    return (event.place.site and event.place.site.source) or ""
