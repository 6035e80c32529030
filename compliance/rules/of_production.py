"""The rules that show only under a production system."""

from compliance.rules.rule import Rule

TABLE = (
    Rule(
        "unsupported-placement",
        "error",
        "DTensor refuses an operator on these shards",
        "A view cannot merge or unevenly split a sharded dimension, and an in-place operator "
        "cannot change where its target lies. Either would need communication.",
        "use `reshape` for `view`, and the out-of-place form for an in-place one. If that is "
        "refused too, gather first: `x.redistribute(placements=[Replicate()])`",
    ),
    Rule(
        "lost-write",
        "error",
        "a write through a view does not reach the tensor that it views",
        "To slice a sharded dimension, DTensor gathers it into a new tensor. The write lands in "
        "that copy, with no error.",
        "build the result out of place, with `torch.where` or `torch.cat`",
        is_silent=True,
    ),
    Rule(
        "ranks-disagree",
        "error",
        "a DTensor that is labelled as replicated differs between the ranks",
        "`from_local` and `to_local` believe the placements that they are given. A gradient from "
        "some of the rows is only a share of the whole, and nothing adds the shares up.",
        "label each rank's share `Partial()`: in `from_local`, or for a gradient with "
        "`to_local(grad_placements=[Partial()])`",
        is_silent=True,
    ),
    Rule(
        "wrong-on-shards",
        "error",
        "a step gives another answer on shards than on the whole tensor",
        "Each rank works on its own part. DTensor combines some results wrongly, such as the "
        "means of uneven shards, and combines nothing that is computed on `to_local()`.",
        "write a mean as a sum divided by the size; for another step, gather first: "
        "`x.redistribute(placements=[Replicate()])`",
        is_silent=True,
    ),
    Rule(
        "fixed-size",
        "error",
        "the traced graph holds only for some batch sizes",
        "A Python loop or branch on a size, `int(size)`, or an operator whose schema says `int`, "
        "ties the graph to that size. torch.compile compiles again; an exported program refuses.",
        "keep the size symbolic: use tensor operators for a loop or a branch, and `SymInt` in a "
        "schema",
    ),
    Rule(
        "symbolic-size",
        "error",
        "a symbolic size does not behave as the int that it stands for",
        "While a graph is traced, a dynamic size is a `SymInt`. It cannot be hashed, is no "
        "instance of `int`, and some of Python's functions treat it otherwise.",
        "compute with sizes through `+`, `-`, `*`, `//` and `%`, and key no cache by one",
    ),
    Rule(
        "baked-in",
        "error",
        "the exported program keeps for good what changes from call to call",
        "Export runs the Python once. A plain attribute, a global or one of Python's random "
        "numbers becomes a constant.",
        "keep state in a buffer that is written in place, and draw random numbers with torch",
        is_silent=True,
    ),
    Rule(
        "unregistered-type",
        "error",
        "export does not know the class of an argument or result",
        "A program takes and returns tensors, in containers that torch's pytrees can open.",
        "use a tuple, a dict or a named tuple, or call `torch.export.register_dataclass`",
    ),
    Rule(
        "miscompiled",
        "error",
        "the compiled graph fails, or gives another answer than the graph that was traced",
        "The compiler rewrites and fuses steps. It drops a cast to a narrow dtype and back, and "
        "it has faults of its own.",
        "write the step with other operators, or move it into a `custom_op`, which the compiler "
        "calls as it is",
        is_silent=True,
    ),
    Rule(
        "mixed-dtypes",
        "error",
        "under autocast, a narrow tensor meets a wide one where dtypes must be equal",
        "Autocast casts the operands of some operators only, and never in place. A custom "
        "backward runs outside it.",
        "cast one operand with `.to(other.dtype)`; give a Function `torch.amp.custom_fwd` and "
        "`custom_bwd`",
    ),
    Rule(
        "no-narrow-kernel",
        "error",
        "an operator refuses bfloat16 or float16",
        "Autocast widens the operands of many such operators, but not of all.",
        "call `.float()` on its operands, inside `torch.autocast(x.device.type, enabled=False)`",
    ),
    Rule(
        "overflow",
        "error",
        "under autocast, a number no longer fits its dtype, or is no longer finite",
        "float16 ends at 65504, and bfloat16 just short of float32's end. In both, 1 - 1e-4 is 1, "
        "so a clamp or an epsilon no longer keeps a logarithm from zero.",
        "take limits from `torch.finfo` of the tensor that they meet, or compute the step on "
        "`.float()` operands, inside `torch.autocast(x.device.type, enabled=False)`",
    ),
    Rule(
        "precision-lost",
        "error",
        "under autocast, a result is off by more than 15% of its norm",
        "bfloat16 has under three digits. It cannot count past 256, or tell apart the terms of a "
        "difference. Autocast lowers a matrix product even if its operands are `.float()`.",
        "compute the step on `.float()` operands, inside "
        "`torch.autocast(x.device.type, enabled=False)`",
        is_silent=True,
    ),
    Rule(
        "unpacked-twice",
        "error",
        "backward reads ctx.saved_tensors twice",
        "Each read unpacks them, and a checkpoint hands each tensor out once.",
        "read them once: `x, y = ctx.saved_tensors`",
    ),
    Rule(
        "recomputed-differently",
        "error",
        "the op does something else when a checkpoint runs it again",
        "Backward takes the recomputed tensors for those of forward. A checkpoint puts back only "
        "torch's global random state: not Python's, a generator's, a cache or an argument.",
        "draw with torch's global generator, write no argument, and fill caches or change state "
        "outside the op",
        is_silent=True,
    ),
    Rule(
        "updated-twice",
        "error",
        "a checkpoint repeats the op's update of a buffer",
        "Forward runs twice for each step, so a count or a running average moves twice.",
        "store this step's value with `copy_`, or return it, and let the caller accumulate",
        is_silent=True,
    ),
    Rule(
        "inference-tensor",
        "error",
        "a tensor from inference mode is used as only an ordinary one can be",
        "It has no version counter, so it cannot be saved for backward, nor written once the mode "
        "has ended. A cache that is first filled while validating then breaks training.",
        "make a cached tensor inside `torch.inference_mode(False)`, and ask `is_inference()` "
        "before reading `_version`",
    ),
    Rule(
        "needs-autograd",
        "error",
        "the op gives another answer, or none, where autograd is off",
        "`inference_mode` outranks `enable_grad`. A derivative that the op takes itself raises or "
        "comes back as zeros, and a value that it caches has no graph.",
        "write the derivative out, or take it inside `torch.inference_mode(False)` on a `clone()`",
        is_silent=True,
    ),
)
