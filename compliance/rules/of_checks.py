"""The rules of the checks. Most are causes under a system too."""

from compliance.rules.rule import Rule

_DROP_OUT = (
    "drop `out=` and use the value that the operator returns; if `out` is a view of the result, "
    "build the result with `stack`, `cat` or `slice_scatter`, or it stays unwritten"
)

TABLE = (
    Rule(
        "mixed-inplace",
        "error",
        "an operator writes into a plain tensor while another operand is a subclass",
        "A plain tensor cannot become a subclass in place, so what the subclass carries (a batch "
        "dimension, a placement, a scale) has nowhere to go. vmap raises an error; other "
        "subclasses lose the information silently.",
        "use the out-of-place operator",
        family="write",
    ),
    Rule(
        "mixed-out",
        "error",
        "an operator writes through out= into a plain tensor while an operand is a subclass",
        "The out= tensor stays plain, so what the subclass carries is lost.",
        _DROP_OUT,
        family="write",
    ),
    Rule(
        "item",
        "error",
        "a subclass's value is read as a Python number",
        ".item(), `if t:`, float(t) and a tensor used as a size all need one concrete value. A "
        "batched tensor has many, and a fake tensor has none.",
        "keep the value in a tensor, and choose between results with `torch.where`",
        family="read",
    ),
    Rule(
        "data-access",
        "error",
        "a subclass's memory is read directly",
        "data_ptr, numpy, tolist, DLPack and raw reads in C++ go around the dispatcher. A wrapper "
        "subclass has no memory of its own, so they raise, read garbage or crash.",
        "use torch operators, or move the raw access into a `torch.library.custom_op`",
        family="read",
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
        family="write",
    ),
    Rule(
        "mismatch",
        "error",
        "with a subclass the result differs from the plain run, or the op raises",
        "The subclass only passes operators through, so the op took another path for it, and that "
        "path is wrong.",
        "look for a branch on the tensor's type, and make both sides compute the same thing",
        is_silent=True,
    ),
    Rule(
        "broken-backward",
        "error",
        "backward raises, even on plain tensors",
        "The op's output requires grad, so a caller may train through it. Most often a step has "
        "written in place into a tensor that an earlier step saved for its own backward.",
        "compute the step after this line out of place, or mend the backward that raises",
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
        family="write",
    ),
    Rule(
        "data-dependent",
        "warning",
        "a Python value or an output shape depends on a subclass's values",
        "equal, allclose, nonzero and reading through a boolean mask work for subclasses that hold "
        "real data, but vmap and fake tensors reject them.",
        "keep shapes fixed: mask with `torch.where` or `masked_fill`",
        family="read",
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
