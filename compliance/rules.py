"""The table of rules."""

from __future__ import annotations

from dataclasses import dataclass

from compliance.model import Severity


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    explanation: str
    help: str


_TABLE = (
    Rule(
        "mixed-inplace",
        "error",
        "an operator writes into a plain tensor while another operand is a subclass",
        "A plain tensor cannot become a subclass in place, so what the subclass carries (a batch "
        "dimension, a placement, a scale) has nowhere to go. vmap raises an error; other "
        "subclasses lose the information silently.",
        "use the out-of-place operator, or make the target from every operand that is written "
        "into it",
    ),
    Rule(
        "mixed-out",
        "error",
        "an operator writes through out= into a plain tensor while an operand is a subclass",
        "The out= tensor stays plain, so what the subclass carries is lost.",
        "drop `out=` and use the value that the operator returns",
    ),
    Rule(
        "item",
        "error",
        "a subclass's value is read as a Python number",
        ".item(), `if t:`, float(t) and a tensor used as a size all need one concrete value. A "
        "batched tensor has many, and a fake tensor has none.",
        "keep the value in a tensor, and choose between results with `torch.where`",
    ),
    Rule(
        "data-access",
        "error",
        "a subclass's memory is read directly",
        "data_ptr, numpy, tolist, DLPack and raw reads in C++ go around the dispatcher. A wrapper "
        "subclass has no memory of its own, so they raise, read garbage or crash.",
        "use torch operators, or move the raw access into a `torch.library.custom_op`",
    ),
    Rule(
        "resize",
        "error",
        "a tensor is resized or given other storage in place",
        "resize_, resize_as_, set_ and an out= of the wrong size change a tensor behind its "
        "wrapper, which then reports stale sizes. A scratch tensor counts too: under a tracing "
        "mode it is a subclass like any other.",
        "allocate the tensor at its final size, or use the value that the operator returns",
    ),
    Rule(
        "metadata",
        "error",
        "sizes, strides or storage change without a dispatch",
        "`t.data = ...` swaps a tensor's contents without calling any operator, so a subclass "
        "never learns of it.",
        "bind the name to the new tensor, or write the values with `copy_`",
    ),
    Rule(
        "mismatch",
        "error",
        "with a subclass the result differs from the plain run, or the op raises",
        "The subclass only passes operators through, so the op took another path for it, and that "
        "path is wrong.",
        "look for a branch on the tensor's type, and make both sides compute the same thing",
    ),
    Rule(
        "out-call",
        "warning",
        "an operator writes through out= into a subclass",
        "ATen forbids out= calls in composites, and vmap rejects them all.",
        "drop `out=` and use the value that the operator returns",
    ),
    Rule(
        "data-dependent",
        "warning",
        "a Python value or an output shape depends on a subclass's values",
        "equal, allclose, nonzero and reading through a boolean mask work for subclasses that hold "
        "real data, but vmap and fake tensors reject them.",
        "keep shapes fixed: mask with `torch.where` or `masked_fill`",
    ),
)

RULES = {rule.name: rule for rule in _TABLE}
