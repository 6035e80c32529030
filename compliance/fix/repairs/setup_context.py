"""A Function whose forward takes `ctx` is split into `forward` and `setup_context`.

Safe if `setup_context` only stores inputs and outputs, or computes again what a `forward` without
side effects did. A tensor that moves from an attribute to the saved ones must be the Function's
own. A class that hides extra outputs is unsafe, as settings and subclasses would miss the real one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import libcst as cst

from compliance.fix.assumptions import Assumption
from compliance.fix.splitting import backward, facade
from compliance.fix.splitting.classes import family_of, function_at, method, with_generated_rule
from compliance.fix.splitting.effects import computes, first_effect
from compliance.fix.splitting.forward import Forward
from compliance.fix.splitting.preparing import prepared
from compliance.fix.splitting.slicing import Split, split
from compliance.fix.splitting.unread import assumptions_of_copying, with_batched_output
from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import HELPERS, READY_FOR
from compliance.fix.syntax.nodes import Changes, replaced
from compliance.project.paths import shown


def edits(spot: Spot) -> Iterator[Edit]:
    source, cls = function_at(spot)
    family = family_of(source, cls)
    names = "|".join(re.escape(it.name.value) for it in family)
    elsewhere = rf"class \w+\([^)]*\b({names})\b|\b({names})\.forward\b"
    for path in spot.files.others_matching(elsewhere, but=source.path):
        raise Refusal(f"{shown(path)} builds on the old signature of `forward`")
    forwards = {
        member: prepared(spot.scope(it.body, source), it, family)
        for member in family
        if (it := method(member, "forward"))
    }
    may_hide = len(family) == 1 and facade.is_possible(source, cls)
    may_hide &= not any(spot.files.others_matching(facade.other_use(cls), but=source.path))
    # A tensor that stays an attribute of ctx is lost to a backward under vmap.
    attributes = backward.savable_attributes(family, forwards)
    yield from _splits(spot, family, forwards, attributes, may_hide)
    for edit in _splits(spot, family, forwards, {}, may_hide) if attributes else ():
        yield replace(edit, is_last_resort=True)


def _splits(
    spot: Spot,
    family: Sequence[cst.ClassDef],
    given: Mapping[cst.ClassDef, Forward],
    saved: Mapping[str, bool],
    may_hide: bool,
) -> Iterator[Edit]:
    root, forwards = family[0], {cls: it.saving(saved) for cls, it in given.items()}
    source, originals = forwards[root].scope.source, [it.original for it in forwards.values()]
    summary = f"`{root.name.value}.forward` is split into `forward` and `setup_context`"

    def rewritten(cls: cst.ClassDef, parts: Split | None, has_extras: bool = False) -> cst.ClassDef:
        changes = backward.changes(cls, saved, forwards.get(cls, forwards[root]), has_extras)
        new = replaced(cls, changes | ({forwards[cls].original: parts.methods} if parts else {}))
        return with_generated_rule(new) if cls is root else new

    splits = {cls: split(forward) for cls, forward in forwards.items()}
    costly = ", ".join(f"`{name}`" for it in splits.values() for name in it.costly)
    hazard = next((it.hazard for it in splits.values() if it.hazard), None)
    doubts = [*backward.assumptions_of_saving(given[root], saved)]
    for cls in family:
        doubts += backward.assumptions_of_defaults(cls, forwards.get(cls, forwards[root]))
    should_hide = may_hide and (costly or hazard)
    if parts := should_hide and facade.returning_intermediates(forwards[root], splits[root]):
        classes = facade.around(rewritten(root, parts, has_extras=True), forwards[root])
        told = f"{summary}, and `apply` hides the outputs that are only saved"
        hidden = Assumption(
            f"nobody subclasses `{root.name.value}`, or uses more of it than `apply`"
        )
        yield Edit(source, told, {root: classes}, originals, assumptions=[hidden, *doubts])
    elif hazard:
        raise Refusal(hazard)
    if hazard:
        return
    for cls, it in splits.items():
        forward = forwards[cls]
        if computes(it.methods[-1], forward.ctx) and (effect := first_effect(spot, forward.scope)):
            doubts.append(Assumption(effect))
    costs = [f"`setup_context` computes {costly} again"] * bool(costly)
    helpers = {}
    if batched := with_batched_output(forwards[root], splits[root]):
        splits[root], helpers = batched, {READY_FOR: HELPERS[READY_FOR].format(torch=source.torch)}
        doubts += assumptions_of_copying(forwards[root])
        costs.append(
            "one more copy of the output, if an input that only `backward` reads is a tensor"
        )
    changes: Changes = {cls: rewritten(cls, splits.get(cls)) for cls in family}
    assumptions, cost = list(dict.fromkeys(doubts)), "; ".join(costs) or None
    yield Edit(source, summary, changes, originals, False, assumptions, cost, helpers)
