"""`x[mask]` that is reduced or assigned keeps every element, and the mask selects at the end.

Each operand is masked going in, so that what was left out reaches no gradient. Safe if the mask
comes from a comparison or a predicate, the steps between are elementwise with only numbers beside,
and the end is an assignment, `sum`, `mean`, `prod`, `norm`, `any` or `all`.
"""

import contextlib
from collections.abc import Iterator

import libcst as cst

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import SPREAD
from compliance.fix.syntax.likeness import are_alike
from compliance.fix.syntax.nodes import atom, bare, code, expression, literal, operation, walk
from compliance.fix.syntax.operators import Operation
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selections import EXTREMES, NEUTRAL, Masked, Selection
from compliance.fix.syntax.writes import ItemAssignment, operator_of


def edits(spot: Spot) -> Iterator[Edit]:
    for node in spot.nodes(cst.Subscript):
        scope = spot.scope(node)
        if masked := Masked.of(scope, node):
            selection = Selection(scope, masked)
            yield _Masking(scope, selection, keeps_writes=False).edit()
            if selection.writes:  # for a tensor that others may have
                yield _Masking(scope, selection, keeps_writes=True).edit()


class _Masking:
    def __init__(self, scope: Scope, selection: Selection, *, keeps_writes: bool) -> None:
        self._keeps_writes = keeps_writes
        self._scope, self._selection, self._rewrite = scope, selection, Rewrite(scope)
        self._first = selection.indexings[0]
        self._new: dict[cst.CSTNode, str] = {}  # for the reads
        self._are_alike = all(self._fits(it.node.value) for it in selection.indexings)
        self._mask = code(self._first.mask)

    def edit(self) -> Edit:
        selection, rewrite = self._selection, self._rewrite
        self._state_assumptions()
        ends = [it.operands[0] for it in selection.reductions]
        inner = [it for it in selection.reads if it.node not in ends]
        is_used_again = len(selection.indexings) > 1 or inner or selection.reductions[1:]
        if is_used_again or any(it.name == "mean" for it in selection.reductions):
            self._mask = self._named_mask()
        for read in inner:
            self._new[read.node] = self._going_in(read.node.value, read.node)
        for reduction in selection.reductions:
            rewrite.replace(reduction.call, self._reduced(reduction))
        for write, target in selection.writes:
            rewrite.replace(write.node, self._assigned(write, target))
        done = {it for node in rewrite.changes for it in walk(node)}
        for node in self._new.keys() - done:
            rewrite.replace(node, self._new[node])
        cost = "the steps also run on what the mask leaves out" if inner else None
        return rewrite.edit("the mask selects, and is no index", cost=cost)

    def _state_assumptions(self) -> None:
        scope, rewrite, mask = self._scope, self._rewrite, self._first.mask
        if not facts.is_mask(scope, mask):
            rewrite.assume(
                f"`{bare(mask)}` is always a tensor of dtype bool", Waiver.UNLIKE_TENSORS
            )
        for it in self._selection.indexings:
            if not (self._fits(it.node.value) and facts.is_mask(scope, mask)):
                rewrite.need_tensor(it.node.value)
        assigned = [write.node.value for write, _ in self._selection.writes]
        for other in self._selection.others:
            is_single = other in assigned and facts.has_no_dimensions(scope, other)
            if not (is_single or facts.is_setting(scope, other)):
                doubt = f"`{bare(other)}` is a number, or a tensor with no dimensions"
                rewrite.assume(doubt, Waiver.OTHER_RANKS, Waiver.UNLIKE_TENSORS)

    def _named_mask(self) -> str:
        name = self._rewrite.named("mask", code(self._first.mask), self._first.node)
        lines = {self._scope.source.line_of(it) for it in self._selection.selected}
        lines |= {self._scope.source.line_of(it.node) for it in self._selection.indexings}
        if not name.isidentifier() and len(lines) > 1:
            raise Refusal("the mask has no line on which it could be computed once")
        return name

    def _fits(self, tensor: cst.CSTNode) -> bool:
        """Whether the mask is known to have its shape and layout."""
        is_whole = self._first.dim in (0, None)
        return is_whole and are_alike(self._scope, self._first.mask, tensor)

    def _spread(self, tensor: str, fits: bool) -> str:
        if fits:
            return bare(expression(self._mask))
        dim = self._first.dim
        start = f"{tensor}.dim() - {atom(self._mask)}.dim()" if dim is None else str(dim)
        return self._rewrite.helper(SPREAD, self._mask, tensor, *[start] * (dim != 0))

    def _going_in(self, tensor: cst.BaseExpression, at: cst.CSTNode) -> str:
        """With a 1 for whatever is left out, where most functions have a finite slope."""
        fits, text = self._fits(tensor), atom(code(tensor))
        text = text if fits or _is_simple(tensor) else self._rewrite.named("values", text, at)
        filled = f"{text}.masked_fill(~{atom(self._spread(text, fits))}, 1)"
        if isinstance(self._scope.source.parent(at), cst.Assign):
            return filled
        name = text.rpartition(".")[2]
        return self._rewrite.named(f"safe_{name if name.isidentifier() else 'values'}", filled, at)

    def _text(self, node: cst.BaseExpression) -> str:
        return code(node, {it: new for it, new in self._new.items() if it in set(walk(node))})

    def _reduced(self, reduction: Operation) -> str:
        rewrite, name, (operand,) = self._rewrite, reduction.name, reduction.operands
        is_read = operand in [it.node for it in self._selection.reads]
        whole = operand.value if isinstance(operand, cst.Subscript) and is_read else operand
        values = self._text(whole)
        if (name == "mean" or not self._are_alike) and not _is_simple(expression(values)):
            values = rewrite.named("values", values, reduction.call)
        mask, torch = self._spread(values, self._are_alike), rewrite.torch
        if name in EXTREMES:
            rewrite.assume(
                "the mask selects something, and the values are finite floats",
                Waiver.NARROW_DTYPES,
                Waiver.NON_FINITE,
            )
        if name == "mean" and not self._are_alike:
            mask = rewrite.named("selected", mask, reduction.call)
        kept = f"{torch}.where({mask}, {bare(expression(values))}, {(NEUTRAL | EXTREMES)[name]})"
        if name in ("any", "all"):  # `where` would make integers of bools and a 0
            kept = f"{atom(values)}.masked_fill(~{atom(mask)}, {NEUTRAL[name]})"
        if name != "mean":
            return f"{kept}.{name}()"
        wide = f"{torch}.promote_types({values}.dtype, {torch}.float32)"  # as `mean` sums
        total = rewrite.named("total", f"{kept}.sum(dtype={wide})", reduction.call)
        return f"({total} / {atom(mask)}.sum()).to({values}.dtype)"

    def _assigned(self, write: ItemAssignment, target: Masked) -> str:
        scope, rewrite, name = self._scope, self._rewrite, write.name
        tensor, given = target.node.value, write.node.value
        mask = self._spread(name, self._fits(tensor))
        if isinstance(write.node, cst.AugAssign):
            old = self._going_in(tensor, write.node)
            value = operation(old, operator_of(write.node), self._text(given))
            if operator_of(write.node) in ("//", "%") and not facts.is_number(scope, given):
                raise Refusal("what the mask leaves out may be divided by zero")
        else:
            value = self._text(given)
        if facts.is_number(scope, given) and isinstance(write.node, cst.Assign):
            is_zero = literal(given) == 0
            value = f"{name}.new_zeros(())" if is_zero else f"{name}.new_full((), {value})"
        elif given in self._selection.selected or isinstance(write.node, cst.AugAssign):
            value = f"{atom(value)}.to({name}.dtype)"
            value += "" if self._are_alike else f".expand_as({name})"
        else:
            kind = f"dtype={name}.dtype, device={name}.device"
            value = f"{rewrite.torch}.as_tensor({bare(expression(value))}, {kind})"
        if not self._are_alike and not facts.is_number(scope, given):  # or the line gets long
            value = bare(expression(rewrite.named("value", value, write.node)))
        new = f"{rewrite.torch}.where({mask}, {value}, {name})"
        if not self._keeps_writes:
            with contextlib.suppress(Refusal):
                rewrite.assume_all(require_temporary(scope, tensor, write.node, name))
                return f"{name} = {new}"
        return f"{name}.copy_({new})"


def _is_simple(node: cst.CSTNode) -> bool:
    """Whether it costs nothing to write it twice."""
    return isinstance(node, cst.Name) or (
        isinstance(node, cst.Attribute) and _is_simple(node.value)
    )
