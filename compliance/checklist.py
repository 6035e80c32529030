"""The tables of checks and systems. It imports no torch; a module loads when it first runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

_Derivative = Literal["backward", "forward", "second"]


@dataclass(frozen=True)
class CheckInfo:
    """A row of the table. The module `compliance.checks.<name>` holds the class, as `CHECK`."""

    name: str
    summary: str
    by_default: bool = False
    derivative: _Derivative | None = None  # it looks at nothing but this one
    declared_by: tuple[str, ...] = ()  # also on by default for an op that sets one of these fields


_TABLE = (
    CheckInfo("forward", "the op, with its inputs mixed plain and wrapped", by_default=True),
    CheckInfo("backward", "its backward, with cotangents mixed too", True, "backward"),
    CheckInfo("forward_ad", "its forward-mode derivative, with tangents mixed", True, "forward"),
    CheckInfo("double_backward", "backward twice, with create_graph=True", derivative="second"),
    CheckInfo("gradcheck", "both modes against finite differences", derivative="backward"),
    CheckInfo("gradgradcheck", "the same for second derivatives", derivative="second"),
    CheckInfo(
        "variants",
        "the in-place, out= and method forms against the op",
        declared_by=("inplace_variant", "out_variant", "method_variant"),
    ),
    CheckInfo("reference", "the op against `ref`, on each declared dtype", declared_by=("ref",)),
    CheckInfo("errors", "calls that must raise, plain or wrapped", declared_by=("error_inputs",)),
    CheckInfo("subgradients", "pinned derivatives, in both modes", declared_by=("subgradients",)),
    CheckInfo("mutation", "forward and backward leave inputs and cotangents unchanged"),
    CheckInfo("view_replay", "outputs that are views replay onto a new base"),
    CheckInfo("torch_function", "a __torch_function__ subclass gets the plain result"),
    CheckInfo("samples", "every optional argument is passed, and makes a difference"),
)

CHECKS = {check.name: check for check in _TABLE}


@dataclass(frozen=True)
class SystemInfo:
    """A row of the table. The module `compliance.systems.<name>` holds the class, as `CHECK`."""

    name: str
    summary: str
    tier: str  # the word for it and its like. `all` means only the quick ones
    needs_grad: bool = False  # it looks at nothing but derivatives
    uses_compiler: bool = False
    builds_kernels: bool = False  # with a compiler in a subprocess, which a scan must allow


_SYSTEMS = (
    SystemInfo("vmap", "torch.func.vmap and backward, with each tensor batched in turn", "all"),
    SystemInfo("grad", "torch.func.vjp, jacrev and per-sample gradients", "all", needs_grad=True),
    SystemInfo("jvp", "torch.func.jvp and jacfwd", "all", needs_grad=True),
    SystemInfo("fake", "forward and backward under FakeTensorMode", "all"),
    SystemInfo("meta", "forward and backward on the meta device", "all"),
    SystemInfo("dtensor", "forward and backward on replicated DTensors", "all"),
    SystemInfo(
        "compile",
        'forward and backward under torch.compile(fullgraph=True, backend="aot_eager")',
        "all",
        uses_compiler=True,
    ),
    SystemInfo("sharded", "forward and backward on DTensors over two ranks", "production"),
    SystemInfo(
        "dynamic",
        "torch.compile(dynamic=True) at three batch sizes, with one compilation",
        "production",
        uses_compiler=True,
    ),
    SystemInfo(
        "export",
        "torch.export, then the program on other values and batch sizes",
        "production",
        uses_compiler=True,
    ),
    SystemInfo(
        "inductor",
        "forward and backward under torch.compile(fullgraph=True), with Inductor",
        "production",
        uses_compiler=True,
        builds_kernels=True,
    ),
    SystemInfo("autocast", "forward under autocast, and backward outside it", "production"),
    SystemInfo(
        "checkpoint",
        "forward and backward under checkpoint(use_reentrant=False)",
        "production",
        needs_grad=True,
    ),
    SystemInfo(
        "inference", "a first call under inference_mode, then a training step", "production"
    ),
)

SYSTEMS = {system.name: system for system in _SYSTEMS}
TIERS = {
    tier: tuple(system.name for system in _SYSTEMS if system.tier == tier)
    for tier in dict.fromkeys(system.tier for system in _SYSTEMS)
}
ORDER = (*CHECKS, *SYSTEMS)  # of an op's results


def checks_for(
    op: object, selected: Sequence[str] | None, under: Sequence[str] = ()
) -> tuple[str, ...]:
    """The selected checks, or else the default ones and those that the descriptor declares."""
    if selected is None:
        declared = set(declared_fields(op))
        selected = [it.name for it in _TABLE if it.by_default or declared & {*it.declared_by}]
    return (*selected, *under)


def declared_fields(op: object) -> tuple[str, ...]:
    """Those of a descriptor's that turn a check on. What stands in for one lists them."""
    fields = (field for check in _TABLE for field in check.declared_by)
    own = tuple(field for field in fields if getattr(op, field, None) is not None)
    return getattr(op, "declares", own)


def derivative_of(check: str) -> _Derivative | None:
    """What an op must have for the check or the system to apply."""
    if check in SYSTEMS:
        return "backward" if SYSTEMS[check].needs_grad else None
    return CHECKS[check].derivative if check in CHECKS else None


def report_order(checks: Sequence[str]) -> list[str]:
    """That of the tables, and then the subclasses."""
    return sorted(checks, key=lambda check: ORDER.index(check) if check in ORDER else len(ORDER))


def execution_order(checks: Sequence[str]) -> tuple[str, ...]:
    """`backward` goes first: it makes most of the runs that `forward` needs."""
    return tuple(sorted(checks, key=lambda check: check != "backward"))
