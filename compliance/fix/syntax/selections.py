"""Follows what `x[mask]` selects, through elementwise steps, to a reduction or a write."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compliance.fix.syntax import facts
from compliance.fix.syntax.nodes import assigned, bare, code, parts_of, within
from compliance.fix.syntax.operators import CASTS, REDUCTIONS, Operation, is_elementwise
from compliance.fix.syntax.rewriting import has_effects
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selecting import is_boolean
from compliance.fix.syntax.source import Refusal
from compliance.fix.syntax.writes import ItemAssignment, writes_in

# For each reduction, the value that it ignores.
NEUTRAL = {"sum": "0", "mean": "0", "norm": "0", "any": "0", "prod": "1", "all": "1"}
EXTREMES = {
    "max": '-float("inf")',
    "amax": '-float("inf")',
    "min": 'float("inf")',
    "amin": 'float("inf")',
}
_DIVIDE_WHOLE = ("//", "%", "floor_divide", "remainder", "fmod")


@dataclass(frozen=True)
class Masked:
    """`tensor[mask]`, `tensor[:, mask]` or `tensor[..., mask]`."""

    node: cst.Subscript
    mask: cst.BaseExpression
    dim: int | None  # where the mask starts; None if it ends with the last dimension

    @classmethod
    def of(cls, scope: Scope, node: cst.CSTNode) -> "Masked | None":
        if not isinstance(node, cst.Subscript):
            return None
        indices = [getattr(it.slice, "value", it.slice) for it in node.slice]
        texts = [code(it).strip() for it in indices]
        places = [place for place, text in enumerate(texts) if text not in (":", "...")]
        if len(places) != 1 or not isinstance(mask := indices[places[0]], cst.BaseExpression):
            return None
        is_last = texts == ["...", texts[-1]] and places == [1]
        if not is_boolean(scope, mask) or ("..." in texts[: places[0]] and not is_last):
            return None
        return cls(node, mask, None if is_last else places[0])


class Selection:
    """All that is computed with one mask's elements. It refuses a use that needs their number."""

    def __init__(self, scope: Scope, first: Masked) -> None:
        self._scope, self.first = scope, first
        self.reads: list[Masked] = []
        self.reductions: list[Operation] = []
        self.writes: list[tuple[ItemAssignment, Masked]] = []
        self.others: list[cst.BaseExpression] = []  # the operands that were not selected
        self.selected: set[cst.CSTNode] = set()
        self._searched: set[cst.CSTNode] = set()
        self._add(first)
        self.others = [it for it in self.others if it not in self.selected]
        self._require_one_mask()

    @property
    def indexings(self) -> list[Masked]:
        """In the order of the file."""
        found = [*self.reads, *(target for _, target in self.writes)]
        return sorted(found, key=lambda it: self._scope.source.lines(it.node).start)

    def _add(self, masked: Masked) -> None:
        source = self._scope.source
        if masked in self.indexings:
            return
        if (bare(masked.mask), masked.dim) != (bare(self.first.mask), self.first.dim):
            raise Refusal("what one mask selects meets what another does")
        holder = source.parent(masked.node)
        write = ItemAssignment.of(
            source.parent(holder) if isinstance(holder, cst.AssignTarget) else holder
        )
        if write and write.target is masked.node:
            self.writes.append((write, masked))
            self._with([write.node.value])
        else:
            self.reads.append(masked)
            self._follow(masked.node)

    def _with(self, operands: list[cst.BaseExpression]) -> None:
        self.others += [it for it in operands if it not in self.others]
        for masked in [it for operand in operands for it in self._behind(operand)]:
            self._add(masked)

    def _behind(self, node: cst.CSTNode) -> Iterator[Masked]:
        """The selections whose length the expression may have."""
        if node in self._searched:
            return
        self._searched.add(node)
        scope, operation = self._scope, Operation.of(self._scope, node)
        if masked := Masked.of(scope, node):
            yield masked
        elif facts.is_setting(scope, node):
            return
        elif isinstance(node, cst.Name):
            for binding in scope.reaching(node.value, node)[0]:
                yield from self._behind(binding.value)
        elif not (operation and operation.name in REDUCTIONS and not operation.operands[1:]):
            yield from (it for part in parts_of(node) for it in self._behind(part))

    def _follow(self, node: cst.CSTNode) -> None:
        if node in self.selected:
            return
        self.selected.add(node)
        scope, source = self._scope, self._scope.source
        parent = source.parent(node)
        if isinstance(parent, cst.Attribute) and parent.attr.value in ("dtype", "device"):
            return
        is_inside = isinstance(parent, cst.Attribute | cst.Arg | cst.ComparisonTarget)
        user = source.parent(parent) if is_inside else parent
        operation, write = Operation.of(scope, user), ItemAssignment.of(user)
        if operation and operation.name in NEUTRAL | EXTREMES and operation.operands == [node]:
            self.reductions.append(operation)
        elif write and write.node.value is node and (target := Masked.of(scope, write.target)):
            self._add(target)
        elif operands := self._elementwise(user, node):
            self._with(operands)
            self._follow(user)
        elif [type(target) for target, _ in assigned(user)] == [cst.Name]:
            self._follow_variable(code(assigned(user)[0][0]), node)
        else:
            shown = code(user).strip().splitlines()[0]
            raise Refusal(f"`{shown}` needs just the elements that the mask selects")

    def _follow_variable(self, name: str, value: cst.CSTNode) -> None:
        scope = self._scope
        for read in scope.reads(name):
            held, on_entry = scope.reaching(name, read)
            is_inner = scope.source.function_around(read) is not scope.function
            if is_inner or value in [it.value for it in held]:
                if is_inner or on_entry or held[1:] or name in scope.not_local:
                    raise Refusal(f"`{name}` does not always hold what the mask selects")
                self._follow(read)

    def _elementwise(self, user: cst.CSTNode, node: cst.CSTNode) -> list[cst.BaseExpression]:
        """Its operands, if it is a step that takes any values in any shape."""
        operation = Operation.of(self._scope, user)
        name = operation.name if operation else code(getattr(user, "operator", user)).strip()
        operands = operation.operands if operation else facts.arithmetic_operands(user)
        if operation and (operation.has_effect or not is_elementwise(name)):
            return []
        if operation and name in CASTS:  # `x.to(other)` takes nothing of `other` but its kind
            return operands[:1] if operands[0] is node else []
        is_whole = name in _DIVIDE_WHOLE or "rounding_mode" in code(user)
        may_raise = is_whole and not facts.is_number(self._scope, operands[1])
        return (
            [] if name == "@" or may_raise or (name == "where" and not operands[1:]) else operands
        )

    def _require_one_mask(self) -> None:
        """The mask's text must mean the same wherever it stands."""
        scope, source, first = self._scope, self._scope.source, self.indexings[0]
        names = {it.value for it in within(first.mask, cst.Name)}
        places = [*(it.node for it in self.indexings), *(it.call for it in self.reductions)]
        lines = {source.line_of(it) for it in places}
        start, last = source.line_of(first.node), max(lines, key=lambda it: source.lines(it).start)
        # An expression is given a name of its own, which nothing binds again.
        read_at = places if isinstance(first.mask, cst.Name) else places[: len(self.indexings)]
        is_rebound = any(
            scope.reaching(name, it) != scope.reaching(name, first.node)
            for name in names
            for it in read_at
        )
        steps = (it.node for it in writes_in(scope.function.body))
        is_written = any(
            not source.is_before(it, start) and source.is_before(it, last) for it in steps
        )
        is_nested = all(source.parent(start) in source.ancestors(it) for it in lines)
        is_computed_again = bool(self.indexings[1:]) and has_effects(scope, first.mask)
        if is_rebound or is_written or is_computed_again or not is_nested:
            raise Refusal(f"`{bare(first.mask)}` may not select the same elements each time")
