"""`x[mask].sum()` and `x[mask].mean()` add zeros for what the mask leaves out."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import atom, bare, code, expression, method_of, positional
from compliance.fix.syntax.selecting import aligned, is_boolean, name_called, where


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        scope, method, name = spot.scope(call), method_of(call), name_called(call)
        is_method = method and not spot.source.torch_function(call)
        operands = [*(method[:1] if method and is_method else ()), *positional(call)]
        if name not in ("sum", "mean") or len(operands) != 1 or len(call.args) > (not is_method):
            continue
        (read,) = operands
        index = read.slice[0].slice if isinstance(read, cst.Subscript) else None
        if not (isinstance(read, cst.Subscript) and isinstance(index, cst.Index)):
            continue
        if read.slice[1:] or not is_boolean(scope, index.value):
            continue
        values = atom(code(read.value))
        for mask in aligned(bare(index.value), 0, values):
            total = f"{where(scope, mask, values, '0')}.sum()"
            counts = (f"{atom(mask)}{it}.sum()" for it in ("", f".expand_as({values})"))
            is_alone = not isinstance(spot.source.parent(call), cst.BaseExpression)
            means = (f"{total} / {it}" if is_alone else f"({total} / {it})" for it in counts)
            for text in means if name == "mean" else [total]:
                yield Edit(
                    spot.source, "the mask selects, and is no index", {call: expression(text)}
                )
