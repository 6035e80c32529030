"""An input that only `backward` reads must still make the output batched.

If it alone is batched, the rule that vmap generates sums the cotangent over the batch twice.
"""

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from compliance.fix.assumptions import Assumption, Waiver
from compliance.fix.splitting.forward import Forward
from compliance.fix.splitting.slicing import Split
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import is_new, origins
from compliance.fix.syntax.helpers import READY_FOR
from compliance.fix.syntax.nodes import code, elements, names_in, only, replaced, statement, within
from compliance.fix.syntax.source import Refusal


def with_batched_output(forward: Forward, parts: Split) -> Split | None:
    """None if no tensor needs it, or `forward` does not end by returning one value."""
    new, setup = parts.methods
    scope, last = forward.scope, new.body.body[-1]
    given = [it.name.value for it in forward.inputs if forward.held_tensor(it.name.value)]
    unread = [it for it in given if it in names_in(setup.body) - names_in(new.body)]
    returned = only(last)
    if not unread or within(new, cst.Return) != [returned] or forward.calls("mark_dirty"):
        return None
    value = cst.ensure_type(returned, cst.Return).value
    if value is None or elements(value) is not None:
        return None
    name = value.value if isinstance(value, cst.Name) else scope.fresh_name("result")
    lines = [] if isinstance(value, cst.Name) else [f"{name} = {code(value)}"]
    for other in unread:
        lift = f"{name} = {READY_FOR}({name}, {other})"
        lines.append(f"if isinstance({other}, {scope.source.torch}.Tensor):\n    {lift}")
    ending = [statement(it) for it in (*lines, f"return {name}")]
    return replace(parts, methods=[replaced(new, {last: ending}), setup])


def assumptions_of_copying(forward: Forward) -> Iterator[Assumption]:
    """The output is then a copy of what `forward` computed."""
    scope = forward.scope
    for value in (it.value for it in within(forward.original, cst.Return) if it.value):
        try:
            is_own = all(is_new(scope, it) for it in origins(scope, value))
        except Refusal:
            is_own = False
        if not is_own:
            yield Assumption(
                "nobody needs the output to be a view", (Waiver.ALIASING, Waiver.STRIDES)
            )
        elif not facts.is_tensor(scope, value):
            yield Assumption(f"`{code(value)}` is always a tensor", (Waiver.NUMBERS,))
