"""The rules that show only under a real system."""

from compliance.rules.rule import Rule

TABLE = (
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
        is_silent=True,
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
        is_silent=True,
    ),
    Rule(
        "stray-tangent",
        "error",
        "a value that reverse mode takes for a constant carries a tangent",
        "`no_grad` stops reverse mode only, so the two modes differentiate different functions.",
        "use `detach()`, which stops both modes",
        is_silent=True,
    ),
    Rule(
        "requires-grad-branch",
        "error",
        "the op branches on requires_grad, which reads otherwise under a transform",
        "A batched or dual tensor says that it does not require grad, even if it does. The op "
        "then takes its other branch, silently.",
        "branch on an argument or on `self.training`",
        is_silent=True,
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
        "recompiles",
        "error",
        "each call is compiled anew, until Dynamo gives up",
        "Dynamo makes a constant of each Python value that the op reads. One that changes with "
        "every call, such as a module's step counter, costs a compilation each time. At the "
        "recompile limit fullgraph=True raises, and without it the op runs uncompiled.",
        "keep the value in a tensor, such as a buffer, and compute with that",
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
