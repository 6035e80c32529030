"""`if mask.any():` goes, where all that it guards does nothing for a mask that is all false.

Safe if the mask comes from a comparison or a predicate, each step fills with a literal 0, and
nobody else has the tensor, or can tell that it is now always a new one.
"""

import re
from collections.abc import Iterator

import libcst as cst

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import assigned, bare, code, literal, only, without_reads
from compliance.fix.syntax.operators import Operation
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.uses import uses_of
from compliance.fix.syntax.writes import ItemAssignment

_ANY = re.compile(r"([\w.]+)\.any\(\)|\w+\.any\(([\w.]+)\)|([\w.]+)\.sum\(\) (?:>|!=) 0")
_ANY_OF = re.compile(r"\((.+)\)\.any\(\)|\w+\.any\((.+)\)|(.+\))\.any\(\)")


def edits(spot: Spot) -> Iterator[Edit]:
    for branch in spot.branches()[:1]:
        test = bare(without_reads(branch.test))
        match = _ANY.fullmatch(test) or _ANY_OF.fullmatch(test)
        is_plain = isinstance(spot.source.parent(branch), cst.IndentedBlock) and not branch.orelse
        if match and is_plain and isinstance(branch.body, cst.IndentedBlock):
            rewrite, mask = Rewrite(spot.scope(branch)), match[match.lastindex or 0]
            if all(_is_masked(rewrite, only(line), mask) for line in branch.body.body):
                rewrite.changes[branch] = list(branch.body.body)
                cost = "the step also runs when the mask selects nothing"
                yield rewrite.edit("the shortcut around the masked step goes", cost=cost)


def _is_masked(rewrite: Rewrite, node: cst.CSTNode | None, mask: str) -> bool:
    """If it is, the rewrite gets what has to be assumed."""
    scope, write = rewrite.scope, ItemAssignment.of(node)
    pairs = assigned(node) if node else []
    step = Operation.of(scope, pairs[0][1]) if len(pairs) == 1 else None
    if write:
        tensor, fill, index = write.target.value, write.value, write.indices
    elif step and step.name == "masked_fill" and len(step.operands) == 3:
        tensor, fill, index = step.operands[0], step.operands[2], [step.operands[1]]
    elif step and step.name == "where" and not step.is_method and len(step.operands) == 3:
        tensor, fill, index = step.operands[2], step.operands[1], [step.operands[0]]
    else:
        return False
    found = [it for it in index if isinstance(it, cst.BaseExpression) and bare(it) == mask]
    if not found or not (write or code(pairs[0][0]) == code(tensor)) or node is None:
        return False
    if not facts.is_mask(scope, found[0]):
        rewrite.assume(f"`{mask}` is always a tensor of dtype bool", Waiver.UNLIKE_TENSORS)
    is_where = step is not None and step.name == "where"  # it can change the dtype
    if literal(fill) != 0 or is_where:
        doubt = "the step raises nothing and keeps the dtype if the mask selects nothing"
        rewrite.assume(doubt, Waiver.NARROW_DTYPES, Waiver.UNLIKE_TENSORS, Waiver.STRIDES)
    try:
        rewrite.assume_all(require_temporary(scope, tensor, node, code(tensor)))
    except Refusal:
        if write or any(
            it.kind not in ("operand", "described") for it in uses_of(scope, pairs[0][1])
        ):
            doubt = f"nobody needs `{code(tensor)}` to stay untouched if the mask selects nothing"
            rewrite.assume(doubt, Waiver.ALIASING, Waiver.STRIDES)
    return True
