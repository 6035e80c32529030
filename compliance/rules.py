"""The table of rules."""

from dataclasses import dataclass

from compliance.model import Severity


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    explanation: str
    help: str


_DROP_OUT = (
    "drop `out=` and use the value that the operator returns; if `out` is a view of the result, "
    "build the result with `stack`, `cat` or `slice_scatter`, or it stays unwritten"
)

_TABLE = (
    Rule(
        "mixed-inplace",
        "error",
        "an operator writes into a plain tensor while another operand is a subclass",
        "A plain tensor cannot become a subclass in place, so what the subclass carries (a batch "
        "dimension, a placement, a scale) has nowhere to go. vmap raises an error; other "
        "subclasses lose the information silently.",
        "use the out-of-place operator",
    ),
    Rule(
        "mixed-out",
        "error",
        "an operator writes through out= into a plain tensor while an operand is a subclass",
        "The out= tensor stays plain, so what the subclass carries is lost.",
        _DROP_OUT,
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
        "wrong-gradient",
        "error",
        "a derivative disagrees with finite differences or a pinned value",
        "Training follows the formula, not the function, and nothing raises when they part. At a "
        "kink any slope between the two sides is right, but a NaN is not: it spreads to every "
        "gradient upstream.",
        "derive the formula again for the element shown, and look for a branch or a 0/0 there",
    ),
    Rule(
        "variant-mismatch",
        "error",
        "a variant differs from the op in value, derivative or by raising",
        "Users and compilers swap the in-place, out= and method forms for the op freely. An "
        "in-place form must also return the tensor that it wrote, and often has its own backward "
        "formula, since the input is gone by then.",
        "make the variant compute what the op does, or declare its refusal in `error_inputs`",
    ),
    Rule(
        "wrong-error",
        "error",
        "a declared error is not raised, or has another type, message or phase",
        "An input check that is skipped, for plain tensors or only for subclasses, turns a clear "
        "refusal into a wrong result.",
        "restore the check, or bring the `ErrorInput` up to date",
    ),
    Rule(
        "reference-mismatch",
        "error",
        "the op disagrees with its reference",
        "The op and `ref` differ in shape, in the kind of number, in a value beyond the dtype's "
        "tolerance, in where the NaNs are, or in the sign of a zero.",
        "work out the element shown from the definition, and repair the side that is wrong",
    ),
    Rule(
        "inert-argument",
        "error",
        "an optional argument is passed, but never changes an output or a gradient",
        "Either the op ignores the argument, or the samples pass only values that make no "
        "difference, such as a weight of ones. No check can then tell whether it is handled.",
        "use the argument in the op, or pass a value that makes a difference",
    ),
    Rule(
        "undeclared-mutation",
        "error",
        "the op or its backward changes an input or a cotangent",
        "The caller still holds the input, and autograd may hand the same cotangent to other "
        "nodes, which then compute with the changed values.",
        "work on a copy; if the op is meant to write the argument, name it in `mutates`",
    ),
    Rule(
        "view-replay",
        "error",
        "an output that is a view does not replay onto a new base",
        "Autograd replays a view after an in-place write, and so does torch.compile, to rebuild it "
        "from another base. The replay must give the same sizes, strides, offset, dtype and bits.",
        "build the view from view operators alone, and leave its metadata as they set it",
    ),
    Rule(
        "untested-argument",
        "warning",
        "no sample passes an optional argument",
        "The branch that handles the argument never runs, so no check has looked at it.",
        "add a sample that passes a value other than the default",
    ),
    Rule(
        "out-call",
        "warning",
        "an operator writes through out= into a subclass",
        "ATen forbids out= calls in composites, and vmap rejects them all.",
        _DROP_OUT,
    ),
    Rule(
        "data-dependent",
        "warning",
        "a Python value or an output shape depends on a subclass's values",
        "equal, allclose, nonzero and reading through a boolean mask work for subclasses that hold "
        "real data, but vmap and fake tensors reject them.",
        "keep shapes fixed: mask with `torch.where` or `masked_fill`",
    ),
    Rule(
        "strided-cotangent",
        "warning",
        "a backward raises, or gives other values, for a cotangent that is not contiguous",
        "A cotangent has whatever layout the next operator's backward gave it: transposed after "
        "`t()`, expanded after `sum()`.",
        "use `reshape` for `view`, and call `contiguous()` on the cotangent before relying on its "
        "layout",
    ),
    Rule(
        "escaped-tensor",
        "warning",
        "a subclass outlives the call in a cache, an attribute or a global",
        "Later calls compute with it, so one call under vmap or FakeTensorMode spoils every plain "
        "call after it.",
        "compute the tensor on each call, or make it once beforehand and keep it as a buffer",
    ),
)

# These show only under a real system.
_OF_SYSTEMS = (
    Rule(
        "no-setup-context",
        "error",
        "torch.func refuses a Function whose forward takes ctx",
        "A transform calls `forward` on plain tensors and sets the context up itself, so it needs "
        "the two apart. A custom op's `register_autograd` builds a Function of the old kind.",
        "split `forward(ctx, ...)` into `forward(...)` and `setup_context(ctx, inputs, output)`, "
        "and set `generate_vmap_rule = True`",
    ),
    Rule(
        "no-vmap-rule",
        "error",
        "a Function has no vmap rule",
        "vmap cannot look into a Function unless it is told that it may. jacrev and jacfwd use "
        "vmap too.",
        "set `generate_vmap_rule = True` if its methods use only torch operators; otherwise write "
        "a `vmap` staticmethod",
    ),
    Rule(
        "wrong-vmap-rule",
        "error",
        "a vmap rule gives another answer than a loop over the rows",
        "Nothing checks a rule that is written by hand. One that mixes rows, or ignores where the "
        "batch dimension is, gives wrong values silently.",
        "move the batch dimension to the front, work on each row alone, and allow for `None` in "
        "`in_dims`",
    ),
    Rule(
        "no-jvp",
        "error",
        "a Function or an operator has no forward-mode formula",
        "`backward` serves only reverse mode. jvp, jacfwd and hessian need a formula of their own.",
        "add a `jvp` staticmethod, and `ctx.save_for_forward` for what it reads. `compile` then "
        "refuses the Function: keep `jvp` in a subclass that is applied unless "
        "`torch.compiler.is_compiling()`",
    ),
    Rule(
        "dropped-tangent",
        "error",
        "a custom op gives a zero tangent without an error",
        "`register_autograd` gives a custom op reverse mode only, and torch.func.jvp takes the "
        "missing tangent for zero.",
        "call the operator from an `autograd.Function` that has `setup_context` and `jvp`",
    ),
    Rule(
        "stray-tangent",
        "error",
        "a value that reverse mode takes for a constant carries a tangent",
        "`no_grad` stops reverse mode only, so the two modes differentiate different functions.",
        "use `detach()`, which stops both modes",
    ),
    Rule(
        "requires-grad-branch",
        "error",
        "the op branches on requires_grad, which reads otherwise under a transform",
        "A batched or dual tensor says that it does not require grad, even if it does. The op "
        "then takes its other branch, silently.",
        "branch on an argument or on `self.training`",
    ),
    Rule(
        "nested-autograd",
        "error",
        "the op calls autograd's own API inside a transform or a compiled graph",
        "requires_grad_(), backward(), autograd.grad and saved-tensor hooks act on the one global "
        "graph, which a transform does not use.",
        "take the inner derivative with `torch.func.grad` or `torch.func.vjp`",
    ),
    Rule(
        "inplace-random",
        "error",
        "random numbers are drawn in place, into a tensor that is not batched",
        "Each row needs a draw of its own, and the tensor has room for one.",
        "draw out of place: `torch.rand`, `torch.randn` or their `_like` forms",
    ),
    Rule(
        "no-batching-rule",
        "error",
        "an operator has no batching rule, and vmap cannot loop over it",
        "vmap loops over the rows of an operator that has no rule, except where it makes a view, "
        "or takes or returns a list of tensors.",
        "give the operator a rule with `torch.library.register_vmap`",
    ),
    Rule(
        "no-fake-kernel",
        "error",
        "an operator has no fake or meta kernel",
        "Without values, only such a kernel can say what shapes and dtypes the results have. "
        "`fake`, `meta` and `compile` all need it.",
        "add one with `torch.library.register_fake`",
    ),
    Rule(
        "wrong-fake-kernel",
        "error",
        "a fake kernel gives other shapes, dtypes or strides than the real one",
        "A compiler plans memory and indexing by what the fake kernel says.",
        "return empty tensors with the real results' shapes, dtypes and strides",
    ),
    Rule(
        "wrong-device",
        "error",
        "a tensor is made on another device than the operands",
        "A factory with no `device` puts its tensor on the CPU. It fails in the same way beside a "
        "tensor on a GPU.",
        "pass `device=x.device` where it is made, or use `x.new_*` or a `_like` factory",
    ),
    Rule(
        "mixed-operands",
        "error",
        "an operator is given a DTensor and a plain tensor",
        "A plain tensor has no placement, so DTensor cannot tell whether it is the same on every "
        "rank. Only one without dimensions is let through.",
        "make it from an operand, with a `_like` factory, `x.new_zeros` or `x.new_full`, or keep "
        "it as a buffer; `x.new_tensor` and `device=` leave it plain",
    ),
    Rule(
        "no-sharding-strategy",
        "error",
        "DTensor has no sharding strategy for an operator",
        "Every operator needs one, even on replicated tensors.",
        "register one with `torch.distributed.tensor.experimental.register_sharding`",
    ),
    Rule(
        "graph-break",
        "error",
        "Dynamo cannot trace the op as one graph",
        "With fullgraph=True that is an error. Without it the op runs, but is cut in two there, "
        "and nothing is optimised across the cut.",
        "take this out of the op, or leave it out if `torch.compiler.is_compiling()`",
    ),
    Rule(
        "system-error",
        "error",
        "the system raised, and the cause is not known",
        "The op works on plain tensors and fails under the system, with an error that fits no "
        "other rule.",
        "run the line under the system by hand, to see the whole error",
    ),
)

RULES = {rule.name: rule for rule in (*_TABLE, *_OF_SYSTEMS)}
