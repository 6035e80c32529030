"""Gives a backward of the user's the cotangents that `t()` and `sum()` would give it."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import picked
from compliance.engine import diagnosis, phases, wording
from compliance.engine.causes import Cause, notes_on
from compliance.engine.conversions import Conversion
from compliance.numerics import gradients
from subclasses import location
from subclasses.location import Site
from subclasses.recorder import Log

_READS_LAYOUT = re.compile(r"as_strided|data_ptr|stride\(|storage|\.view\b|ctypes|order=")


def strided_cotangent(forward: phases.Forward, backward: phases.Backward) -> Cause | None:
    comparer, seeds = forward.sample.subject.comparer, backward.seeds.values()
    if not all(layouts.is_ordinary(seed) and seed.numel() for seed in seeds):
        return None
    for how, lay_out in (("transposed", _transposed), ("expanded", _expanded)):
        dense = functools.partial(_run, forward, backward, lambda t, f=lay_out: f(t).contiguous())
        expected, actual = dense(), _run(forward, backward, lay_out)
        if expected.error is not None:
            continue
        given = f"for a cotangent that is {how}"
        if actual.error is not None:
            place = location.where_raised(actual.error)
            message = f"{given}, backward raises {wording.first_line(actual.error)}"
            return Cause("strided-cotangent", message, place.site, notes_on(place))
        if comparer.agree(actual.value, expected.value):
            continue
        names = picked(forward.sample.names, backward.inputs)
        for name, *found in zip(names, actual.value, expected.value, dense().value, strict=True):
            if (how_far := comparer.difference(*found[:2])) and not comparer.difference(*found[1:]):
                site = _formula_line(forward.run().log.value)
                return Cause(
                    "strided-cotangent", f"{given}, the gradient of `{name}` {how_far}", site
                )
    return None


def _run(forward: phases.Forward, backward: phases.Backward, lay_out: Any) -> Log:
    made = forward.run()

    def differentiate() -> Any:
        outputs = [made.log.value[index] for index in backward.seeds]
        cotangents = [lay_out(seed) for seed in backward.seeds.values()]
        return gradients.pull_back(outputs, picked(made.leaves, backward.inputs), cotangents)

    return Conversion().record(differentiate)


def _transposed(seed: Tensor) -> Tensor:
    """With gaps too, as a vector has no other way to be strided."""
    memory = seed.new_zeros(*reversed(seed.shape), 2)[..., 0]
    return memory.permute(tuple(reversed(range(seed.dim())))).copy_(seed)


def _expanded(seed: Tensor) -> Tensor:
    """In memory that is large enough for a kernel that takes it for contiguous."""
    return seed.flatten().clone()[0].expand(seed.shape)


def _formula_line(outputs: Sequence[Any]) -> Site | None:
    site = diagnosis.custom_formula(outputs, "backward")
    if site is None or site.code is None:
        return site
    lines = sorted({line for *_, line in site.code.co_lines() if line})
    sites = (Site(site.file, line, site.name, site.code) for line in lines)
    return next((it for it in sites if _READS_LAYOUT.search(it.source or "")), site)
