"""Runs again before a difference counts, to rule out chance and rounding."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from compliance import private
from compliance.calls.fatal import raise_if_fatal
from compliance.engine import rounding, wording
from compliance.engine.failures import PlainFailure
from compliance.engine.private import OperatorMode
from compliance.engine.touched import Touched
from compliance.numerics.agreement import Agreement, Values, difference
from compliance.numerics.comparison import Comparer, elements_of, is_opaque, largest, usual_size
from subclasses.wrapper import unwrap

Run = Callable[[], Values]

# A sound op stops at the first few. Fewer would leave some element of a large result unmoved.
_PLAIN_RUNS, _OWN_RUNS = 12, 4
_MARGIN = 3  # times the distance that an element was seen to move
_NARROW_STEPS = 2
_OWN_SIZE = 0.5  # as a share of the norm
# Rounding is measured some 400 times as large as it is, so such a value has no right digit.
_ALL_NOISE = 60


class Confirmation:
    """Whether `other` really gives another answer than `plain`. `notes` say what went unjudged."""

    def __init__(self, other: Run, plain: Run, comparer: Comparer, agreement: Agreement) -> None:
        self.notes: list[str] = []
        self._other, self._plain = other, plain
        self._comparer, self._agreement = comparer, agreement
        self._actual: Values = {}
        self._expected: Values = {}
        self._dtypes: set[torch.dtype] | None = None  # that the plain run has, once that is known

    def difference(self, slack: dict[str, Tensor] | None = None) -> str | None:
        """Beyond `slack`. It raises what `other` raises, and `PlainFailure` if `plain` does."""
        try:
            with private.deterministic():  # which also fills uninitialised memory
                expected, actual, again = self._plain_run(), self._other(), self._plain_run()
        except Exception:  # not every system can fill memory
            expected, actual, again = self._plain_run(), self._other(), self._plain_run()
        comparer, agreement = self._comparer, self._agreement
        shapes = agreement.of_shapes()
        if difference(comparer, again, expected, shapes):
            self.notes.append("shapes that differ from run to run were not compared")
            return None
        if (how := difference(comparer, actual, expected, shapes)) or not agreement.values:
            return how
        for name, value in expected.items():
            if not comparer.difference(again[name], value):
                self._actual[name], self._expected[name] = actual[name], value
                if comparer.overflow_hides(actual[name], value):
                    self.notes.append(f"{name} was not compared where it overflows float16")
            elif is_opaque(value):
                self.notes.append(f"{name} was not compared: a {type(value).__name__} has no `==`")
            else:
                self.notes.append(f"{name} differs from run to run, so it was not compared")
        return self._beyond_chance(slack or {}) if self._difference(slack or {}) else None

    def _plain_run(self) -> Values:
        try:
            return self._plain()
        except Exception as error:
            raise_if_fatal(error)
            raise PlainFailure("the op, run again,", error) from error

    def _difference(self, slack: dict[str, Tensor]) -> str | None:
        return difference(self._comparer, self._actual, self._expected, self._agreement, slack)

    def _beyond_chance(self, chance: dict[str, Tensor]) -> str | None:
        if not self._agreement.compares_random:
            chance = _added(chance, self._touched(self._plain, mode := Touched()))
            self._dtypes = mode.dtypes
        if not self._difference(chance):
            return None
        if self._agreement.share_of_norm:
            return self._difference(_added(chance, self._noise()))
        slack = _added(chance, self._narrow(torch.bfloat16) or self._narrow(torch.float16))
        slack = self._with_rounding(self._plain, _PLAIN_RUNS, slack, None)
        if self._difference(slack) and not self._agreement.compares_random:
            # A compiler turns NumPy's draws into torch's, so the plain run does not show them all.
            slack = _added(slack, self._touched(self._other, Touched()))
        visible = {name: self._comparer.rough_slack(it) for name, it in self._expected.items()}
        share = self._agreement.own_rounding
        most = {name: visible[name] + share * largest(it) for name, it in self._expected.items()}
        if self._difference(slack) and not self._difference(_added(slack, most)):
            slack = self._with_rounding(self._other, _OWN_RUNS, slack, most)
        if how := self._difference(slack):
            return how
        if not self._difference(slack := _added(chance, visible)):
            return None
        if self._agreement.drops_rounding:
            whole = replace(self._agreement, share_of_norm=_OWN_SIZE)
            slack = _added(slack, self._noise())
            if how := difference(self._comparer, self._actual, self._expected, whole, slack):
                return how
        self.notes.append("it differs from the plain run only by rounding")
        return None

    def _noise(self) -> dict[str, Tensor]:
        """Endless slack for a value that is zero but for rounding, as some gradients are."""
        noise = {}
        for name, moved in self._with_rounding(self._plain, _OWN_RUNS, {}, None).items():
            elements = elements_of(self._expected[name])
            if elements is not None and moved.norm() > _ALL_NOISE * elements.norm():
                noise[name] = torch.tensor(torch.inf, device="cpu")
        if noise:
            names = wording.in_a_row(list(noise))
            self.notes.append(f"what is zero but for rounding was not compared: {names}")
        return noise

    def _touched(self, run: Run, mode: Touched) -> dict[str, Tensor]:
        """Endless slack for the elements that a random number reaches."""
        masks = {name: mode.mask(unwrap(it)) for name, it in self._under(mode, run).items()}
        touched = {name: mask for name, mask in masks.items() if mask.any()}
        if touched:
            names = wording.in_a_row(list(touched))
            self.notes.append(f"what random numbers touch was not compared, in {names}")
        return {name: torch.where(mask, torch.inf, 0.0) for name, mask in touched.items()}

    def _narrow(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """Slack for what has been in this type, which has too few steps to measure them all."""
        if self._dtypes is not None and dtype not in self._dtypes:
            return {}
        mode, slack = Touched(dtype), {}
        for name, value in self._under(mode, self._plain).items():
            mask, elements = mode.mask(unwrap(value)), elements_of(self._expected[name])
            if elements is not None and mask.any():
                sizes = elements.abs().nan_to_num(0.0, 0.0) * mask
                steps = _NARROW_STEPS * torch.finfo(dtype).eps * self._comparer.strictness(value)
                slack[name] = steps * (sizes + usual_size(sizes, 0.25)) * mask
        return slack

    def _with_rounding(
        self, run: Run, count: int, slack: dict[str, Tensor], most: dict[str, Tensor] | None
    ) -> dict[str, Tensor]:
        """`slack`, and what this run is seen to round, as soon as that explains the difference."""
        spreads: dict[str, rounding.Spread] = {}
        widened = slack
        for mode in (rounding.Unchanged(), *map(rounding.Rerounding, range(count))):
            for name, value in self._under(mode, run).items():
                if (elements := elements_of(value)) is not None:
                    spreads.setdefault(name, rounding.Spread(elements)).add(elements)
            moved = {
                name: it.distance * _MARGIN * self._comparer.strictness(self._expected[name])
                for name, it in spreads.items()
            }
            if most:
                moved = {name: distance.minimum(most[name]) for name, distance in moved.items()}
            if not self._difference(widened := _added(slack, moved)):
                break
        return widened

    def _under(self, mode: OperatorMode, run: Run) -> Values:
        """The values that are compared. A run that fails, as a validation may, excuses nothing."""
        try:
            with mode:
                values = run()
        except Exception as error:
            raise_if_fatal(error)
            return {}
        return {
            name: values[name]
            for name, expected in self._expected.items()
            if name in values
            and not self._comparer.difference(values[name], expected, values=False)
        }


def _added(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    return first | second | {name: first[name] + second[name] for name in first.keys() & second}
