"""A factory call without a device gets that of an operand.

Safe if the operand is always a tensor, and the new tensor meets it before it can reach anyone
else. The two were then on one device in every call that worked.
"""

from collections.abc import Iterator

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import keyword, keywords, with_arguments
from compliance.fix.syntax.placing import factories_on, lenders, lending
from compliance.fix.syntax.rewriting import Rewrite


def edits(spot: Spot) -> Iterator[Edit]:
    for source, line in [*spot.related("made-at"), (spot.source, spot.finding.line or 0)]:
        calls = [it for it in factories_on(source, line) if "device" not in keywords(it)]
        if not calls:
            continue
        scope = spot.scope(calls[0], source)
        for name in lenders(scope, calls):
            rewrite = Rewrite(scope, (it for call in calls for it in lending(scope, call, name)))
            for call in calls:
                device = keyword("device", f"{name}.device")
                rewrite.changes[call] = with_arguments(call, [*call.args, device])
            yield rewrite.edit(f"the tensor is made on the device of `{name}`")
