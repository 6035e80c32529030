"""A factory call without a device gets that of an operand."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Changes, Small, keyword, keywords, with_arguments

_FACTORIES = {
    *("zeros", "ones", "empty", "full", "eye", "arange", "linspace", "logspace", "tensor"),
    *("as_tensor", "rand", "randn", "randint", "randperm", "tril_indices", "triu_indices"),
    *("hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window"),
    *("fftfreq", "rfftfreq"),
}
_MOST_OPERANDS = 2


def edits(spot: Spot) -> Iterator[Edit]:
    meeting = spot.nodes(Small)
    for source, line in [*spot.related("made-at"), (spot.source, spot.finding.line or 0)]:
        calls = [it for it in source.on_line(line, cst.Call) if "device" not in keywords(it)]
        calls = [it for it in calls if source.torch_function(it) in _FACTORIES]
        if not calls:
            continue
        scope = spot.scope(calls[0], source)
        names = dict.fromkeys([*scope.feeding(meeting, calls[0]), *scope.visible(calls[0])])
        # A tensor of the function's own making may be on the wrong device too.
        given = sorted(names, key=lambda name: name.partition(".")[0] not in scope.parameters)
        for name in given[:_MOST_OPERANDS]:
            device = keyword("device", f"{name}.device")
            changes: Changes = {it: with_arguments(it, [*it.args, device]) for it in calls}
            yield Edit(source, f"the tensor is made on the device of `{name}`", changes)
