"""A Function without a vmap rule gets `generate_vmap_rule = True`.

Always safe: only vmap reads it.
"""

from collections.abc import Iterator

from compliance.fix.splitting.classes import function_at, method, with_generated_rule
from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit


def edits(spot: Spot) -> Iterator[Edit]:
    source, cls = function_at(spot)
    forward = method(cls, "forward")
    summary = f"vmap may generate the rule of `{cls.name.value}`"
    yield Edit(source, summary, {cls: with_generated_rule(cls)}, [forward] if forward else [])
