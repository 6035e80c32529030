"""Help that is true for this construct under this system. A test applies each."""

import ast
import linecache

from compliance.engine import diagnosis
from compliance.engine.causes import Cause
from compliance.explaining.traits import Advice
from compliance.model import Detail
from compliance.rules import OF_PRODUCTION
from subclasses.location import Site, tree_of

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
IN_CONSTRUCTOR = 'compute the number in Python, or make the tensor that is read with `device="cpu"`'
AVOID = "write the step with other operators; a newer torch may close the gap"
REGISTER_BUFFER = "if it is a module's attribute, make it a buffer with `register_buffer`"

FOR_TRANSFORMS = Advice(VALIDATE_BATCHED, OPAQUE_BATCHED)
FOR_TRACING = Advice(VALIDATE_TRACED, OPAQUE_TRACED)
_BY_DETAIL: dict[tuple[str, Detail | None], str] = {
    ("data-access", "data-attribute"): "use `detach()`",
    ("data-dependent", "num-classes"): "pass `num_classes`",
    ("mixed-inplace", "batch-norm"): STATISTICS,
    ("undeclared-mutation", "batch-norm"): STATISTICS,
    ("undeclared-mutation", None): PASS_BUFFER,
    ("updated-twice", "batch-norm"): STATISTICS,
    ("wrong-device", "device-type"): ANY_DEVICE,
    ("wrong-device", "foreign-tensor"): f"pass it as an argument; {REGISTER_BUFFER}",
    ("mixed-operands", "foreign-tensor"): f"pass it as an argument; {REGISTER_BUFFER}",
    ("graph-break", "function-with-jvp"): JVP_BREAKS_GRAPH,
    ("nested-autograd", "checkpoint"): CHECKPOINT,
    ("no-setup-context", "custom-op-autograd"): WRAP_CUSTOM_OP,
}


def help_for(cause: Cause, advice: Advice) -> str | None:
    """None leaves it to the rule."""
    rule, site = cause.rule, cause.site
    assigns_to_item = site is not None and "] = " in (site.source or "")
    if rule in OF_PRODUCTION:
        return _BY_DETAIL.get((rule, cause.detail))
    if cause.torch_gap:
        return AVOID
    if rule in ("item", "data-dependent") and site and only_guards_an_error(site):
        return advice.validation
    if rule == "data-dependent" and (assigns_to_item or "index_put" in (cause.operator or "")):
        return diagnosis.MASKED_WRITE
    if (rule, cause.detail) in _BY_DETAIL:
        return _BY_DETAIL[rule, cause.detail]
    if rule == "data-access":
        return advice.raw_access
    if rule == "mixed-inplace" and assigns_to_item:
        return diagnosis.ASSEMBLE
    return None


def only_guards_an_error(site: Site) -> bool:
    """Whether the line is in an `assert`, or in the test of an `if` that only raises."""
    tree = tree_of("".join(linecache.getlines(site.file)))
    around = (it for it in tree.body if it.lineno <= site.line <= (it.end_lineno or it.lineno))
    for node in (node for statement in around for node in ast.walk(statement)):
        if isinstance(node, ast.Assert | ast.If):
            is_here = node.lineno <= site.line <= (node.test.end_lineno or node.lineno)
            if is_here and (isinstance(node, ast.Assert) or _only_raises(node)):
                return True
    return False


def _only_raises(node: ast.If) -> bool:
    last = node.body[-1]
    return isinstance(last, ast.Raise) or (isinstance(last, ast.If) and _only_raises(last))
