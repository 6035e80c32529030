"""Explains a wrong answer, from what the run under the system did that the plain run did not."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import CodeType

from compliance.calls import layouts
from compliance.engine import wording
from compliance.engine.causes import Cause, Notes, notes_on, reached_from
from compliance.engine.tracing import Step, Trace, Visit
from compliance.explaining.traits import Traits
from compliance.numerics.comparison import metadata_difference
from subclasses.location import Site

_ASKS_THE_SYSTEM = re.compile(r"is_(dynamo_)?compiling|isinstance|type\(|is_meta|is_fake")


def cause_of(system: str, traits: Traits, how: str, plain: Trace, under: Trace | None) -> Cause:
    """`how` says what differs. Compiled code leaves no trace, so then `under` is None."""
    if under is None:
        asked = (
            it for it in _sites(plain) if "is_compiling" in (it.source or "").replace("dynamo_", "")
        )
        return Cause("mismatch", f"under {system}, {how}", next(asked, None))
    suspects = [*_grad_branches(how, plain, under)]
    if "jvp" in traits.needs:
        suspects += _lost_and_stray_tangents(how, plain)
    suspects += _wrong_rules(traits, how, plain, under)
    suspects += [
        Cause("mismatch", f"under {system} the op takes another branch, and {how}", site)
        for site in branches(plain, under)
    ]
    if not suspects:
        return Cause("mismatch", f"under {system}, {how}")
    first, sites = suspects[0], dict.fromkeys(it.site for it in suspects if it.site)
    others = [
        f"or else the cause is at {wording.shown_site(it)}" for it in sites if it != first.site
    ]
    return replace(first, notes=(*first.notes, *others[:3]))


def wrong_fake_kernel(plain: Trace, fake: Trace, *, strides: bool) -> Iterator[Cause]:
    """Only the first, as the later ops got wrong operands."""
    calls = ([step for step in trace.steps if step.custom_op] for trace in (plain, fake))
    for real, faked in zip(*calls, strict=False):
        if real.custom_op != faked.custom_op or faked.result is None:
            return
        counts = len(faked.results), len(real.results)
        problems = [] if counts[0] == counts[1] else ["gives {} tensors, not {}".format(*counts)]
        for index, pair in enumerate(zip(faked.results, real.results, strict=False)):
            if how := metadata_difference(*pair, strides=strides):
                problems.append(
                    f"gives {f'output {index}, which' if counts[1] > 1 else 'an output that'} {how}"
                )
        if problems:
            message = f"the fake kernel of {real.custom_op} {problems[0]}"
            kernels = (it for it in fake.visits.items() if it[1].step is faked)
            site, notes = (
                _within(*kernel) if (kernel := next(kernels, None)) else (real.place.site, ())
            )
            yield Cause("wrong-fake-kernel", message, site, notes, operator=_operator(real))
            return


def _grad_branches(how: str, plain: Trace, under: Trace) -> Iterator[Cause]:
    def answers(trace: Trace) -> dict[Site | None, tuple[bool, Step]]:
        reads = (it for it in trace.steps if it.name in ("requires_grad", "grad_fn"))
        own = (it for it in reads if it.place.site and it.name in (it.place.site.source or it.name))
        return {step.place.site: (bool(step.result), step) for step in own}

    before = answers(plain)
    for site, (answer, step) in answers(under).items():
        if site in before and before[site][0] != answer:
            message = f"`{step.name}` reads {step.result and 'True'} under the transform, so {how}"
            yield Cause("requires-grad-branch", message, site, notes_on(step.place))


def _lost_and_stray_tangents(how: str, plain: Trace) -> Iterator[Cause]:
    formulas = {code for cls, _ in plain.applied for code in codes_of(cls)}
    for step in plain.steps:
        place, is_tracked = step.place, any(it.requires_grad for it in step.operands)
        if not is_tracked or any(it.code in formulas for it in (place.user, *place.callers) if it):
            continue
        if step.custom_op and any(it.requires_grad for it in step.results):
            message = f"{step.custom_op} drops its tangent, so {how}"
            yield Cause(
                "dropped-tangent", message, place.site, notes_on(place), operator=_operator(step)
            )
        elif not step.has_grad_mode and place.user and _passes_tangents_on(step):
            message = f"no_grad does not stop tangents, so {how}"
            yield Cause("stray-tangent", message, place.site, notes_on(place))


def _passes_tangents_on(step: Step) -> bool:
    is_constant = re.fullmatch(r"detach|data|\w+_like|new_\w+", step.name)
    return not is_constant and any(map(layouts.is_inexact, step.results))


def codes_of(
    function_class: type, methods: tuple[str, ...] = ("forward", "backward")
) -> list[CodeType]:
    found = (getattr(function_class, name) for name in methods)
    unwrapped = (it for each in found for it in (each, getattr(each, "__wrapped__", None)))
    return [code for it in unwrapped if (code := getattr(it, "__code__", None))]


def _wrong_rules(traits: Traits, how: str, plain: Trace, under: Trace) -> Iterator[Cause]:
    """A rule is a function that torch calls only under the system."""
    jvps = {code for cls, _ in plain.applied for code in codes_of(cls, ("jvp",))}
    vmaps = {code for cls, _ in plain.applied for code in codes_of(cls, ("vmap",))}
    batches_operators = traits.is_transform and "jvp" not in traits.needs
    for code, visit in under.visits.items():
        is_custom = code not in plain.visits and visit.step is not None and visit.step.custom_op
        site, notes = _within(code, visit)
        if code in jvps or code.co_name == "jvp":
            yield Cause("wrong-gradient", f"this jvp disagrees with backward: {how}", site, notes)
        elif code in vmaps or code.co_name == "vmap" or (is_custom and batches_operators):
            yield Cause(
                "wrong-vmap-rule", f"this vmap rule differs from a loop: {how}", site, notes
            )


def branches(plain: Trace, under: Trace) -> Iterator[Site]:
    """In each function, the line before the first one that only one of the runs reaches."""
    for code in (code for code in plain.visits if code in under.visits):
        runs = plain.visits[code].lines, under.visits[code].lines
        for ours, theirs in (runs, runs[::-1]):
            if index := next((i for i, line in enumerate(ours) if line not in theirs), 0):
                yield Site(code.co_filename, ours[index - 1], code.co_name, code)
    yield from (
        site
        for site in _sites(plain)
        if " if " in (site.source or "").strip() and _ASKS_THE_SYSTEM.search(site.source or "")
    )


def _sites(trace: Trace) -> Iterator[Site]:
    for code, visit in trace.visits.items():
        yield from (
            Site(code.co_filename, n, code.co_name, code) for n in dict.fromkeys(visit.lines)
        )


def last_lines(visits: Mapping[CodeType, Visit]) -> Iterator[Site]:
    """Of each function, the outermost first."""
    return (_within(code, visit)[0] for code, visit in visits.items())


def _within(code: CodeType, visit: Visit) -> tuple[Site, Notes]:
    """The last line that a function ran, and notes on where it starts and is called."""
    lines = visit.lines or [code.co_firstlineno]
    first, last = (Site(code.co_filename, lines[i], code.co_name, code) for i in (0, -1))
    notes: Notes = ()
    if first != last:
        notes += (f"its body starts at {wording.shown_site(first)}",)
    if visit.caller:
        notes += (reached_from(visit.caller),)
    return last, notes


def _operator(step: Step) -> str:
    return str(step.custom_op).replace("::", ".")
