"""Puts an event into words: its cause, message, notes and help."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from compliance import private
from compliance.calls import signatures
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.calls.torch_errors import failed_node
from compliance.engine import wording
from compliance.engine.causes import (
    Cause,
    Notes,
    Pointer,
    is_in_batch_norm,
    notes_on,
    submodules_among,
)
from compliance.engine.judging import Observations
from compliance.engine.sample import Sample
from compliance.model import Anchor
from compliance.numerics.gradients import nodes_behind
from compliance.rules import RULES
from subclasses import location
from subclasses.location import Place, Site
from subclasses.recorder import Event
from subclasses.symbols import autograd_kernel_of, cpp_caller

_MESSAGES = {
    "mixed-inplace": "{} writes a subclass into a plain tensor",
    "mixed-out": "{} writes a subclass into a plain tensor through out=",
    "item": "{} reads a subclass's value as a Python number",
    "data-access": "{} reads a subclass's memory directly",
    "resize": "{} changes a tensor's size or storage in place",
    "metadata": "assigning to .data swaps a tensor's contents without a dispatch",
    "out-call": "{} writes into a subclass through out=",
    "data-dependent": "the result of {} depends on a subclass's values",
}
_AS_WRITTEN = {
    "_local_scalar_dense": ".item()",
    "index": "indexing with a mask",
    "__bool__": "a truth test",
    "__int__": "int()",
    "__index__": "its use as an index or size",
    "__float__": "float()",
    "__complex__": "complex()",
    "__format__": "a format specification",
    "__array__": "conversion to a NumPy array",
    "__dlpack__": "DLPack export",
    "__reduce_ex__": "pickling",
    None: "native code",
}
_OUT_OF_PLACE = "compute this out of place"
_REQUIRING_GRAD = "requires grad", "require grad"
MASKED_WRITE = (
    "write `y = y.masked_fill(mask, number)`, or `y = torch.where(mask, values, y)` with values "
    "for every element"
)
ASSEMBLE = (
    "build the result out of place (`stack`, `cat`, `where`, `index_put`); a target made by "
    "`x.new_zeros(...)` serves only if all that is written into it comes from `x` alone"
)
_ASSEMBLERS = ("copy_", "fill_", "index_put_")


class EventKey(NamedTuple):
    """Events with the same rule and cause are one finding."""

    operator: str | None
    site: Site | None
    node: str | None


def key_of(event: Event) -> EventKey:
    in_user_code = event.place.user is not None
    return EventKey(
        _short_name(event.operator), site_of(event), None if in_user_code else event.node
    )


def site_of(event: Event) -> Site | None:
    origin = event.node_origin
    if event.place.user or not origin:
        return event.place.site
    return origin.user or event.place.in_torch or origin.in_torch


def cause_of(event: Event, sample: Sample, runs: Observations) -> Cause:
    """The other runs tell which submodules do the same."""
    site, advice = site_of(event), _help(event, sample)
    notes: list[str | Pointer] = []
    if event.node is not None and event.place.user is None:
        made_here = ", the backward of this line" if site and site != event.place.in_torch else ""
        notes.append(f"in the autograd node {event.node}{made_here}")
    notes += notes_on(event.place, site)
    caller = cpp_caller_of(event)
    if caller and (operator := autograd_kernel_of(caller)):
        notes.append(f"in torch's forward-mode formula for {operator}")
        if event.rule == "mixed-inplace":
            advice = f"{_OUT_OF_PLACE}: an in-place operator writes its tangent in place too"
    elif caller:
        anchor = Anchor("cpp-caller", function=caller)
        notes.append(Pointer(f"called from the C++ function {caller}", anchor))
    return Cause(
        event.rule,
        _message_of(event),
        site,
        tuple(notes),
        help=advice,
        operator=event.operator,
        node=event.node,
        submodules=_submodules_of(event, runs),
        detail="batch-norm" if is_in_batch_norm(event.operator, event.place) else None,
    )


def cpp_caller_of(event: Event) -> str | None:
    """The C++ function that broke the rule, unless Python or the running node did so itself."""
    if RULES[event.rule].severity != "error" or event.cpp_stack is None:
        return None
    caller = None if _is_called_by_name(event) else cpp_caller(event.cpp_stack)
    return None if caller and caller.endswith(f"{event.node}::apply") else caller


def _submodules_of(event: Event, runs: Observations) -> tuple[str, ...]:
    site, key = event.place.in_torch or event.place.user, (event.rule, key_of(event))
    if not (event.submodule and site):
        return ()
    user = event.place.user
    call = event.operator, (site.code, site.line), (user.code, user.line) if user else None
    alike = [e.submodule for it in runs.values() for e in it.events if (e.rule, key_of(e)) == key]
    alike += [w.submodule for it in runs.values() for w in it.suspects if w.call == call]
    return submodules_among(event.submodule, alike)


def _message_of(event: Event) -> str:
    name = _short_name(event.operator)
    if _writes_through_a_mask(event):
        return f"{name} writes through a mask that is a subclass, which vmap cannot batch"
    return _MESSAGES[event.rule].format(_AS_WRITTEN.get(name, name))


def place_in_backward(error: Exception, run_again: Callable[[], object]) -> tuple[Place, Notes]:
    """A formula of torch's has no Python frame. Anomaly mode tells which line made its node."""
    if (place := location.where_raised(error)).user:
        return place, ()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with torch.autograd.set_detect_anomaly(True, check_nan=False):
            run_again()
    for node, stack in filter(None, (failed_node(warning.message) for warning in warned)):
        note = f"in the autograd node {node}, the backward of this line"
        return location.in_formatted_stack(stack), (note,)
    return place, ("in backward",)


def custom_formula(outputs: Sequence[object] | None, method: str) -> Site | None:
    """The definition of `backward` or `jvp`, if the graph holds exactly one custom Function."""
    classes = set(filter(None, map(private.function_class_of, nodes_behind(outputs or ()))))
    return signatures.definition_of(getattr(classes.pop(), method)) if len(classes) == 1 else None


def grad_condition(sample: Sample, tensors: TensorSet, *, tangents: bool = False) -> str | None:
    """How these depart from the tensors that require grad in the sample."""
    if tensors == sample.requires_grad:
        return None
    singular, plural = ("has a tangent", "have tangents") if tangents else _REQUIRING_GRAD
    if not (names := picked(sample.names, tensors)):
        return f"no input {singular}"
    return f"only {wording.listed(names)} {singular if len(names) == 1 else plural}"


def _is_called_by_name(event: Event) -> bool:
    """Whether Python made the call itself. Reading C++ symbols takes a second, so it matters."""
    name = _short_name(event.operator)
    site = event.place.in_torch or event.place.user
    spelled = ".item(" if name == "_local_scalar_dense" else f".{name}("
    return str(event.operator).startswith("Tensor.") or spelled in ((site and site.source) or "")


def _help(event: Event, sample: Sample) -> str:
    name = _short_name(event.operator) or ""
    advice = RULES[event.rule].help
    if event.rule != "mixed-inplace":
        return MASKED_WRITE if _writes_through_a_mask(event) else advice
    if event.node is not None and event.place.user is None and "CopySlices" in event.node:
        advice = f"{_OUT_OF_PLACE}: the backward of a write to a view writes in place too"
    elif name in _ASSEMBLERS:
        advice = ASSEMBLE
    elif name.endswith("_") and hasattr(torch.ops.aten, name[:-1]):
        advice = f"use the out-of-place `{name[:-1]}`"
    if event.written_input is not None:
        target = sample.names[event.written_input]
        advice += f"; if the op is meant to write `{target}`, list it in `mutates`"
    return advice


def _writes_through_a_mask(event: Event) -> bool:
    return event.rule == "data-dependent" and "index_put" in str(event.operator)


def _short_name(operator: str | None) -> str | None:
    """`mul_` for "aten.mul_.Tensor": the overload is no part of a cause."""
    return operator.split(".")[1] if operator else None
