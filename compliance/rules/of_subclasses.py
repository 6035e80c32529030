"""The rules that a user's own subclass can break."""

from compliance.rules.rule import Rule

MISSING = "missing-operator"

TABLE = (
    Rule(
        MISSING,
        "error",
        "the subclass does not implement an operator that the op needs",
        "Its handler returns NotImplemented, or raises an error that says so. The report ranks "
        "these operators by how many ops each one blocks.",
        "implement it, or fall back to running it on unwrapped tensors",
    ),
    Rule(
        "wrong-result",
        "error",
        "an operator gives another result for the subclass than for plain tensors",
        "The op works with our wrapper, which only passes operators through, so the difference "
        "comes from the subclass.",
        "make it compute what the plain operator does, with every argument; if it is meant to be "
        "inexact, set `tolerance`",
    ),
    Rule(
        "subclass-error",
        "error",
        "the subclass raises for a call that works on plain tensors",
        "Any operand may be plain, a number or in a list, and an operator may return several "
        "tensors or none.",
        "handle this call; tensors that the subclass is not meant for can be left out with `takes`",
    ),
    Rule(
        "broken-view",
        "error",
        "a view of the subclass does not alias its base",
        "`x[0] = 1`, weight initialisation and `.data` all write through a view. If that is a "
        "copy, the write is lost without an error.",
        "wrap the view of the inner tensor as it is, with no `clone` or `contiguous`",
    ),
    Rule(
        "broken-write",
        "error",
        "an in-place or out= call does not write its target, return it, or bump its version",
        "Optimizers keep the target and drop the result. Autograd reads the version to notice "
        "that a saved tensor has changed.",
        "write into the inner tensor itself, and return the target, as "
        "`return_and_correct_aliasing` does",
    ),
    Rule(
        "wrong-metadata",
        "error",
        "the subclass reports other sizes, strides, offset, dtype, device or bits than it wraps",
        "torch picks a path by the outer tensor and runs it on the inner one: `reshape` takes a "
        "view that cannot be taken, and a conjugate is never resolved.",
        "pass `strides`, `storage_offset`, `dtype` and `device` to `_make_wrapper_subclass`, and "
        "copy the bits with `torch._C._set_conj` and `torch._C._set_neg`; `takes` can leave out "
        "tensors that the subclass is not for, such as complex ones",
    ),
    Rule(
        "broken-copy",
        "error",
        "clone, detach, contiguous, to or copy_ breaks its contract",
        "Parameters, `Module.to`, checkpoints and autograd rest on these. A copy has memory of "
        "its own, `detach` shares it, and both keep the class.",
        "run the operator on the inner tensor with all its arguments, and wrap the result",
    ),
    Rule(
        "unhandled-composite",
        "error",
        "a composite operator fails under inference_mode, where it arrives whole",
        "Autograd breaks `linear`, `matmul` and `reshape` up before a subclass sees them. "
        "`inference_mode` skips autograd, so the subclass gets them as they are.",
        "before refusing an operator, try `func.decompose(*args, **kwargs)`, which gives "
        "NotImplemented unless it is a composite",
    ),
    Rule(
        "unknown-subclass",
        "error",
        "the subclass does not return NotImplemented for a subclass that it does not know",
        "torch asks each operand's class in turn. One that always answers takes the turn of "
        "another, such as DTensor, that may know how to combine the two.",
        "start with `if not all(issubclass(cls, t) for t in types): return NotImplemented`; to "
        "compile beside plain tensors, let FakeTensor and FunctionalTensor through",
    ),
    Rule(
        "wrong-draws",
        "error",
        "a random operator draws more or less often than on plain tensors",
        "Every later draw then differs, so a seeded run cannot be compared with a plain one. An "
        "operator that runs once for each inner tensor also gives each another result.",
        "run a random operator once, on the generator that it is given",
    ),
    Rule(
        "broken-parameter",
        "error",
        "the subclass does not work as a Parameter",
        "A module needs its parameters to take gradients, to be stepped in place, and to survive "
        "`state_dict`, `deepcopy` and pickling with their class and attributes.",
        "leave autograd to the outer tensor, and let a copy carry every attribute and share no "
        "memory",
    ),
    Rule(
        "broken-flatten",
        "error",
        "__tensor_flatten__ does not round-trip, or the subclass fails under compile",
        "torch.compile, export and FSDP take the subclass apart, and build it again around fake "
        "or sharded tensors.",
        "name every inner tensor, put all other state in the context, and read no values in the "
        "constructor or the handler",
    ),
    Rule(
        "not-offered",
        "warning",
        "the subclass lacks an optional part of the protocol",
        "Code that needs the part fails, and other code is not affected.",
        "add it if your users need it",
    ),
)
