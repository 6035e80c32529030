"""Help that is true for this construct under this system. A test applies each."""

import ast
import linecache

from compliance.checklist import TRANSFORMS
from compliance.engine import diagnosis
from compliance.engine.causes import Cause
from compliance.explaining.refusals import CUSTOM_OP_AUTOGRAD, TORCHS_GAP
from subclasses.location import Site

_EVERYWHERE = "To satisfy every system, validate in a caller that is not transformed"
VALIDATE_BATCHED = (
    "this read only guards an error: `torch._check_tensor_all(ok)`, with `ok` a bool tensor, "
    f"raises under vmap too, but fails under fake, meta and dtensor. {_EVERYWHERE}"
)
VALIDATE_TRACED = (
    "this read only guards an error: `torch._assert_async(ok.all())`, with `ok` a bool tensor, "
    f"works under fake, meta and compile, but fails under vmap and dtensor. {_EVERYWHERE}"
)
WRAP_CUSTOM_OP = (
    "call the operator from an `autograd.Function` that has `setup_context`, `backward` and "
    "`generate_vmap_rule = True`"
)
OPAQUE_BATCHED = (
    "use torch operators, or move this into a Function with a `vmap` staticmethod, whose forward "
    "gets plain tensors; `generate_vmap_rule` cannot batch it"
)
OPAQUE_TRACED = "use torch operators, or move this into a `custom_op` with `register_fake`"
OPAQUE_DISTRIBUTED = "use torch operators, or read `x.full_tensor()` where `x` is a DTensor"
JVP_BREAKS_GRAPH = (
    "Dynamo refuses a Function that defines `jvp`, which `jvp` needs: put that method in a "
    "subclass, and apply the base class if `torch.compiler.is_compiling()`"
)
CHECKPOINT = "torch.func refuses checkpointing and saved-tensor hooks: call the function directly"
STATISTICS = (
    "call `eval()`, or use a norm that keeps no running statistics, such as GroupNorm or "
    "`track_running_stats=False`"
)
PASS_BUFFER = "compute the new value out of place and return it, or leave the write out in `eval()`"
ANY_DEVICE = (
    "ask `torch.amp.is_autocast_available(x.device.type)` before using autocast, and write "
    "`to(x.dtype)` for `type(x.type())`"
)
AVOID = "write the step with other operators; a newer torch may close the gap"
REGISTER_BUFFER = "if it is a module's attribute, make it a buffer with `register_buffer`"


def help_for(system: str, cause: Cause) -> str | None:
    """None leaves it to the rule."""
    rule, text = cause.rule, " ".join([cause.message, cause.operator or "", *cause.notes])
    source = (cause.site and cause.site.source) or ""
    text += cause.site.file if cause.site else ""
    if TORCHS_GAP in cause.notes:
        return AVOID
    if rule in ("item", "data-dependent") and cause.site and only_guards_an_error(cause.site):
        return VALIDATE_BATCHED if system in TRANSFORMS else VALIDATE_TRACED
    if rule == "data-dependent" and ("index_put" in text or _assigns_to_item(source)):
        return diagnosis.MASKED_WRITE
    if rule == "data-access" and "`.data`" in cause.message:
        return "use `detach()`"
    if rule == "data-dependent" and "num_classes" in text:
        return "pass `num_classes`"
    if rule == "data-access":
        return (
            OPAQUE_BATCHED
            if system in TRANSFORMS
            else OPAQUE_DISTRIBUTED
            if system == "dtensor"
            else OPAQUE_TRACED
        )
    if rule in ("mixed-inplace", "undeclared-mutation") and _is_batch_norm(text):
        return STATISTICS
    if rule == "mixed-inplace" and _assigns_to_item(source):
        return diagnosis.ASSEMBLE
    if rule == "wrong-device" and "device's type" in text:
        return ANY_DEVICE
    if rule == "undeclared-mutation":
        return PASS_BUFFER
    if rule == "graph-break" and "jvp" in text:
        return JVP_BREAKS_GRAPH
    if rule == "nested-autograd" and "saved tensor hooks" in text:
        return CHECKPOINT
    if rule in ("mixed-operands", "wrong-device") and "no argument, parameter or buffer" in text:
        return f"pass it as an argument; {REGISTER_BUFFER}"
    return WRAP_CUSTOM_OP if cause.message == CUSTOM_OP_AUTOGRAD else None


def only_guards_an_error(site: Site) -> bool:
    """Whether the line is in an `assert`, or in the test of an `if` that only raises."""
    try:
        tree = ast.parse("".join(linecache.getlines(site.file)))
    except SyntaxError:
        return False
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert | ast.If):
            is_here = node.lineno <= site.line <= (node.test.end_lineno or node.lineno)
            if is_here and (isinstance(node, ast.Assert) or _only_raises(node)):
                return True
    return False


def _only_raises(node: ast.If) -> bool:
    last = node.body[-1]
    return isinstance(last, ast.Raise) or (isinstance(last, ast.If) and _only_raises(last))


def _is_batch_norm(text: str) -> bool:
    return any(word in text for word in ("batch norm", "batch_norm", "batchnorm"))


def _assigns_to_item(source: str) -> bool:
    return "] = " in source
