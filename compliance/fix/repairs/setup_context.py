"""A Function whose forward takes `ctx` is split into `forward` and `setup_context`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst

from compliance.fix.splitting import backward, facade
from compliance.fix.splitting.classes import family_of, function_at, method, with_generated_rule
from compliance.fix.splitting.forward import Forward
from compliance.fix.splitting.slicing import split
from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import replaced
from compliance.fix.syntax.source import Source
from compliance.project.paths import shown


def edits(spot: Spot) -> Iterator[Edit]:
    source, cls = function_at(spot)
    family = family_of(source, cls)
    names = "|".join(re.escape(it.name.value) for it in family)
    elsewhere = rf"class \w+\([^)]*\b({names})\b|\b({names})\.forward\b"
    for path in spot.files.others_matching(elsewhere, but=source.path):
        raise Refusal(f"{shown(path)} builds on the old signature of `forward`")
    forwards = {
        member: Forward.read(spot.scope(it.body, source), family)
        for member in family
        if (it := method(member, "forward"))
    }
    is_used = any(spot.files.others_matching(facade.other_use(cls), but=source.path))
    attributes = backward.savable_attributes(family, forwards)
    for saved in (attributes, []) if attributes else ([],):
        # A tensor that stays on ctx is lost to a backward under vmap.
        yield from _splits(source, family, forwards, saved, saved != attributes, is_used)


def _splits(
    source: Source,
    family: Sequence[cst.ClassDef],
    forwards: dict[cst.ClassDef, Forward],
    saved: Sequence[str],
    is_last_resort: bool,
    is_used_elsewhere: bool,
) -> Iterator[Edit]:
    root, olds = family[0], [it.scope.function for it in forwards.values()]
    forwards = {cls: it.saving(saved) for cls, it in forwards.items()}
    summary = f"`{root.name.value}.forward` is split into `forward` and `setup_context`"

    def rewritten(cls: cst.ClassDef, methods: list[Any], extras: int = 0) -> cst.ClassDef:
        forward = forwards.get(cls)
        changes = backward.changes(cls, saved, forward, forwards[root], extras)
        new = replaced(cls, changes | ({forward.scope.function: methods} if forward else {}))
        return with_generated_rule(new) if cls is root else new

    splits = {cls: split(forward) for cls, forward in forwards.items()}
    costly = [name for it in splits.values() for name in it.costly]
    if len(family) == 1 and not is_used_elsewhere and facade.is_possible(source, root):
        for returning in facade.returning_intermediates(forwards[root], splits[root]):
            inner = rewritten(root, returning.methods, len(returning.extras))
            changes = {root: facade.around(source, inner, returning)}
            told = f"{summary}, and `apply` hides the outputs that are only saved"
            yield Edit(source, told, changes, olds, is_last_resort)
    changed = {cls: rewritten(cls, splits[cls].methods if cls in splits else []) for cls in family}
    again = f", which computes {', '.join(f'`{it}`' for it in costly)} again" * bool(costly)
    yield Edit(source, summary + again, changed, olds, is_last_resort or bool(costly))
