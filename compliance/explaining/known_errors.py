"""How the systems word each cause, in every supported torch. The first row that matches decides."""

from compliance.model import Detail


class Known:
    """In `message`, `{}` is the operator that the error names."""

    def __init__(self, rule: str, message: str, *patterns: str, is_gap: bool = False) -> None:
        self.rule, self.message, self.patterns = rule, message, patterns
        self.is_gap = is_gap  # it is torch's, if the operator is


# What tells the errors of one rule apart.
DETAILS: dict[str, tuple[Detail, str]] = {
    "data-access": ("data-attribute", "accessing `data` under"),
    "data-dependent": ("num-classes", "num_classes"),
    "graph-break": ("function-with-jvp", "jvp"),
    "mixed-inplace": ("batch-norm", "Batch norm"),
    "nested-autograd": ("checkpoint", "saved tensor hooks"),
    "wrong-device": ("device-type", "unsupported scalarType|autocast|invalid type: 'torch.meta"),
}
KNOWN_ERRORS = (
    Known(
        "recompiles", "each like call is compiled anew, until Dynamo gives up", "^RecompileError"
    ),
    Known(
        "no-setup-context",
        "a Function has no setup_context, which torch.func needs",
        "must override the setup_context",
    ),
    Known("no-vmap-rule", "a Function has no vmap rule", "does not have vmap support"),
    Known(
        "wrong-vmap-rule",
        "a vmap rule returns what vmap cannot use",
        "vmap staticmethod|register_vmap|out_dims",
    ),
    Known(
        "out-call",
        "{} is called with out=",
        r"\.\w*out\b.*fallback path doesn't work on out=",
        r"out=\.\.\. arguments don't support|forward AD with \w+_out\b",
    ),
    Known("no-jvp", "a Function has no jvp", "must implement the jvp function"),
    Known(
        "no-jvp",
        "torch has no forward-mode formula for {}",
        "[Ff]orward[- ](mode )?AD (with|is not|not)",
        "support forward.(AD|mode)|jvp is not implemented",
    ),
    Known(
        "nested-autograd",
        "the op uses autograd's own API, which does not work here",
        r"requires_grad_\(\)|backward\(\) called inside|retain_grad\(\)|saved tensor hooks",
        "does not require grad|hook on a tensor that doesn't require",
        r"autograd\.(grad|backward)|Tensor\.backward",
    ),
    Known(
        "inplace-random",
        "random numbers are drawn in place, into a tensor that is not batched",
        "in-?place randomness|randomness='different'",
    ),
    Known(
        "mixed-inplace",
        "{} writes a batched tensor into one that is not",
        "inplace arithmetic|is not possible because there exists|match the broadcast shape",
    ),
    Known(
        "undeclared-mutation",
        "{} writes a tensor that the transform was not given, such as a buffer",
        "would mutate a captured Tensor",
    ),
    Known(
        "mixed-inplace",
        "batch norm writes batched statistics into buffers that are not batched",
        "Batch norm got a batched tensor as input while the running",
    ),
    Known(
        "metadata", "assigning to .data is not allowed", r"mutating directly with `?\.data|set_data"
    ),
    Known("data-access", "`.data` cannot be read", "accessing `data` under"),
    Known(
        "mixed-operands",
        "{} is given a DTensor and a plain tensor",
        r"mixed torch\.Tensor and DTensor",
    ),
    Known(
        "no-sharding-strategy",
        "there is no sharding strategy for {}",
        "sharding strategy registered|not supported with DTensor",
    ),
    Known(
        "data-dependent",
        "the result of {} depends on a tensor's values",
        r"(aten\W+|torch\.|method )(equal|allclose)\b",
    ),
    Known(
        "data-dependent",
        "the shape of a result depends on a tensor's values",
        "DynamicOutputShape|[Dd]ynamic (output )?shape|data-independent implementation",
        "cannot repeat_interleave a meta|differently shaped Tensor",
        "stack expects each tensor to be equal size",
        "data-dependent shape|explicit positive num_classes",
        "PendingUnbackedSymbol|Runtime assertion failed for expression u",
        r"aten\W+(nonzero\w*|masked_select|_?unique\w*|bincount)\b",
    ),
    Known(
        "item",
        "a tensor's value is read as a Python number",
        r"\.item\(\)|_local_scalar_dense|DataDependentOutput|GuardOnDataDependent|is_nonzero",
        "[Dd]ata.dependent (branch|control|jump|expr|assert|operator)|Dynamic control flow",
        "unsupported format string passed to \\w*Tensor",
    ),
    Known(
        "data-access",
        "a tensor's memory is read directly",
        "data pointer|data is not allocated|doesn't have storage|access storage|tolist",
        "for tensor subclasses|tensor to numpy|copy out of meta|Cannot access data",
    ),
    Known(
        "no-fake-kernel",
        "there is no fake or meta kernel for {}",
        "no fake impl|UnsupportedOperator|with Meta tensors|'Meta' backend|fake impl or Meta",
        "does not support running with fake|no meta kernel",
    ),
    Known(
        "no-batching-rule",
        "there is no batching rule for {}",
        "Batching rule not implemented|vmap: [Ww]e do not (yet )?support|hit the vmap fallback",
        "NYI.*vmap|vmap.*(NYI|not yet|not supported)|not yet have a batching rule",
        "required rank . tensor to use channels_last",
    ),
    Known(
        "wrong-device",
        "tensors on two devices meet",
        "two different devices|on the same device|expected device|Expected.* on (cpu|meta)",
    ),
    Known(
        "wrong-device",
        "the op goes by the device's type, and does not allow for meta",
        "unsupported scalarType|unsupported autocast device_type|invalid type: 'torch.meta",
        "unknown device type for autocast",
    ),
    Known(
        "strided-cotangent",
        "backward calls view on a tensor that is not contiguous",
        "view size is not compatible",
    ),
    Known(
        "escaped-tensor",
        "a tensor of an earlier transform is used again",
        "tensor may have escaped|escaped from",
    ),
)

# Errors that have these meanings only under one system, or a few.
ON_SHARDS = (
    Known(
        "unsupported-placement",
        "a view merges or splits a sharded dimension",
        "[Ff]latten.* shard|[Ss]plit the sharded|requires? redistribution|without redistribution",
        is_gap=True,
    ),
    Known(
        "unsupported-placement",
        "{} writes in place, and would have to change the target's placement",
        "in-?place op.* placement",
        is_gap=True,
    ),
    Known(
        "unsupported-placement",
        "DTensor cannot run {} with these placements",
        r"Sharding propagation failed|across sharded dim|[Ss]harded dim|redistribute from",
        is_gap=True,
    ),
)
WITH_SYMBOLS = (
    Known(
        "symbolic-size",
        "a size is used as only a plain int can be",
        r"unhashable type.*SymInt|'Sym(Int|Float)'|SymInt\.__format__|expected int.* SymInt",
        "symbolic sizes/strides|Cannot call .* symbolic|SymIntArrayRef expected to contain only",
    ),
    Known(
        "fixed-size",
        "the graph holds only for some batch sizes",
        "ConstraintViolation|Constraints violated|Guard failed|specialized (it )?to be a constant",
        r"Expected input at .*shape\[",
    ),
)
IN_EXPORT = (
    *WITH_SYMBOLS,
    Known(
        "unregistered-type",
        "export does not know the class of an argument or result",
        "which is not a known type|[Uu]nsupported (input|argument) type|Unsupported input type",
    ),
    Known(
        "baked-in",
        "the op changes a tensor that is neither an argument nor a buffer",
        "assigned during export|Constant .* is mutated|[Ff]ake tensor in the exported program",
        "Mutating module attribute",
    ),
)
IN_INDUCTOR = (
    Known(
        "miscompiled",
        "Inductor cannot compile this step",
        "InductorError|CppCompileError|LoweringException|backend='inductor' raised",
        is_gap=True,
    ),
)
UNDER_AUTOCAST = (
    Known(
        "overflow",
        "a number does not fit the narrow dtype",
        "cannot be converted to type .* without overflow",
    ),
    Known(
        "no-narrow-kernel",
        "an operator has no kernel for the narrow dtype",
        "not implemented for '(BFloat16|Half|ComplexHalf|BComplex32)'|unsafe to autocast",
        "[Uu]nsupported (dtype|ScalarType):? (BFloat16|Half)|Low precision dtypes not supported",
        "(only|must).* (float|[Dd]ouble).* (BFloat16|Half)|half precision",
        "doesn't support (BFloat16|Half)",
    ),
    Known(
        "mixed-dtypes",
        "an operator that needs equal dtypes gets a narrow one and a wide one",
        "same dtype|dtypes? .*match|same (scalar )?type|[Ee]xpected (scalar type|dtype|.*dtype)",
        "should be the same|Found dtype|mixed dtype|dtype mismatch|scalar type|BFloat16|Half",
    ),
)
UNDER_CHECKPOINT = (
    Known("unpacked-twice", "a saved tensor is read twice", "already unpacked once"),
    Known(
        "recomputed-differently",
        "the recomputation does not save what forward saved",
        "CheckpointError|trying to save more tensors",
    ),
    Known(
        "recomputed-differently",
        "the op writes a tensor that the recomputation needs as it was",
        "modified by an inplace operation",
    ),
    Known(
        "nested-autograd",
        "torch.func does not work inside a checkpoint",
        "saved tensor hooks",
    ),
)
UNDER_INFERENCE = (
    Known(
        "inference-tensor",
        "an inference tensor has no version counter",
        "do not track version counter|Cannot set version_counter",
    ),
    Known(
        "inference-tensor",
        "a tensor that inference mode made is used in training",
        "[Ii]nference tensor|in inference mode",
    ),
    Known(
        "needs-autograd",
        "the op takes a gradient, which inference mode does not allow",
        "does not require grad|doesn't require grad|requires_grad=False|used in the graph",
    ),
)
