"""Gives a backward of the user's the cotangents that `t()` and `sum()` would give it."""

import functools
import re
from collections.abc import Callable, Sequence

from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import picked
from compliance.engine import diagnosis, phases, wording
from compliance.engine.causes import Cause, notes_on
from compliance.engine.confirming import Confirmation
from compliance.engine.conversions import Conversion
from compliance.numerics import gradients
from compliance.numerics.agreement import SAME_STEPS, Values, difference
from compliance.numerics.maps import scattered
from subclasses import location
from subclasses.location import Site

_READS_LAYOUT = re.compile(r"as_strided|data_ptr|stride\(|storage|\.view\b|ctypes|order=")


def strided_cotangent(forward: phases.Forward, backward: phases.Backward) -> Cause | None:
    comparer, seeds = forward.sample.subject.comparer, backward.seeds.values()
    if not all(layouts.is_ordinary(seed) and seed.numel() for seed in seeds):
        return None
    for layout, lay_out in (("transposed", scattered), ("expanded", _expanded)):
        given = f"for a cotangent that is {layout}"
        strided = functools.partial(_gradients, forward, backward, lay_out, contiguous=False)
        dense = functools.partial(strided, contiguous=True)
        expected, actual = Conversion().record(dense), Conversion().record(strided)
        if expected.error is not None:
            continue
        if actual.error is not None:
            place = location.where_raised(actual.error)
            message = f"{given}, backward raises {wording.first_line(actual.error)}"
            return Cause("strided-cotangent", message, place.site, notes_on(place))
        if not difference(comparer, actual.value, expected.value):
            continue
        if how := Confirmation(strided, dense, comparer, SAME_STEPS).difference():
            site = _formula_line(forward.run().log.value)
            return Cause("strided-cotangent", f"{given}, {how}", site)
    return None


def _gradients(
    forward: phases.Forward,
    backward: phases.Backward,
    lay_out: Callable[[Tensor], Tensor],
    contiguous: bool,
) -> Values:
    made = forward.run()
    outputs = [made.log.value[index] for index in backward.seeds]
    cotangents = [lay_out(seed) for seed in backward.seeds.values()]
    if contiguous:
        cotangents = [cotangent.contiguous() for cotangent in cotangents]
    found = gradients.pull_back(outputs, picked(made.leaves, backward.inputs), cotangents)
    names = picked(forward.sample.names, backward.inputs)
    return {wording.gradient_of(name): it for name, it in zip(names, found, strict=True)}


def _expanded(seed: Tensor) -> Tensor:
    """In memory that is large enough for a kernel that takes it for contiguous."""
    return seed.flatten().clone()[0].expand(seed.shape)


def _formula_line(outputs: Sequence[object]) -> Site | None:
    site = diagnosis.custom_formula(outputs, "backward")
    if site is None or site.code is None:
        return site
    lines = sorted({line for *_, line in site.code.co_lines() if line})
    sites = (Site(site.file, line, site.name, site.code) for line in lines)
    return next((it for it in sites if _READS_LAYOUT.search(it.source or "")), site)
