"""`if mask.any():` goes, where all that it guards does nothing for a mask that is all false."""

import re
from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import assigned, bare, code, expression, only, without_reads
from compliance.fix.syntax.writes import ItemAssignment

_ANY = re.compile(r"(.+)\.any\(\)|\w+\.any\((.+)\)|(.+)\.sum\(\) (?:>|!=) 0")


def edits(spot: Spot) -> Iterator[Edit]:
    for branch in spot.nodes(cst.If)[:1]:
        match = _ANY.fullmatch(bare(without_reads(branch.test)))
        is_plain = isinstance(spot.source.parent(branch), cst.IndentedBlock) and not branch.orelse
        if match and is_plain and isinstance(branch.body, cst.IndentedBlock):
            mask = bare(expression(match[match.lastindex or 0]))
            if all(_is_masked(only(line), mask) for line in branch.body.body):
                summary = "the step runs also when the mask selects nothing"
                yield Edit(spot.source, summary, {branch: list(branch.body.body)})


def _is_masked(node: cst.CSTNode | None, mask: str) -> bool:
    if write := ItemAssignment.of(node):
        return mask in write.texts
    pairs = (
        [(re.escape(code(target)), code(value)) for target, value in assigned(node)] if node else []
    )
    held = re.escape(mask)
    forms = r"{0}\.masked_fill\({1}, .*|\w+\.where\({1}, .*, {0}\)"
    return bool(pairs) and all(re.fullmatch(forms.format(it, held), value) for it, value in pairs)
