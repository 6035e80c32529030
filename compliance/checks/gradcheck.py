"""The `gradcheck` check: reverse and forward mode against finite differences."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from compliance.checks.base import Check
from compliance.engine import plain, wording
from compliance.engine.causes import Cause
from compliance.engine.diagnosis import custom_formula
from compliance.engine.failures import PlainFailure, Skip, derivative_failure
from compliance.engine.phases import Forward
from compliance.engine.promoted import Promoted
from compliance.engine.sample import Sample
from compliance.numerics.judge import Disagreement, Judge, Mode
from compliance.numerics.maps import Map
from compliance.numerics.slopes import OPEN
from subclasses import location
from subclasses.location import Site

# Takes the inputs that vary, by name. The others stay as the sample has them, without grad.
Varying = Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]

_MOST_FROZEN_RUNS = 8


class Gradcheck(Check):
    derivatives: Mapping[Mode, str] = {"reverse": "backward", "forward": "jvp"}

    def examine(self, sample: Sample) -> None:
        plain.require_grad(sample)
        if plain.usable_grad(sample) is None:
            error = Forward(sample, sample.requires_grad).run().log.error
            raise derivative_failure("backward", error or RuntimeError("it fails now and then"))
        try:
            self._examine(Promoted(sample, double=True))
        except PlainFailure as failure:  # perhaps over a float32 constant of the op's own
            self._examine(Promoted(sample, double=False))
            reason = wording.first_line(failure.__cause__ or failure)
            self.tally.note(f"checked in the sample's own precision, since double raises {reason}")

    def problem(self, call: Promoted) -> tuple[Varying, dict[str, Tensor], list[Mode]]:
        """The function to differentiate, its inputs, and the modes that it has."""
        modes = self.modes_of(call, call.inputs, Gradcheck.derivatives)
        return call, call.inputs, modes

    def modes_of(
        self, function: Varying, inputs: dict[str, Tensor], derivatives: Mapping[Mode, str]
    ) -> list[Mode]:
        """Those of the modes that the function implements. It skips if there is none."""
        mapping = _as_map(function, inputs)
        if not mapping.domain.size or not mapping.range.size:
            raise Skip("nothing to differentiate: the inputs or the outputs are empty")
        if not mapping.is_repeatable():
            raise Skip("the op differs from run to run, even with the same seed")
        modes, lacking = [], []
        for mode, derivative in derivatives.items():
            try:
                if mode == "reverse":
                    mapping.pull(torch.ones_like(mapping.value))
                elif all(t is None for t in mapping.tangents(torch.ones_like(mapping.point))):
                    raise NotImplementedError("no output has a tangent")
                modes.append(mode)
            except Exception as error:
                failure = derivative_failure(derivative, error)
                if not isinstance(failure, Skip):
                    raise failure from error
                lacking.append(failure)
        if not modes:
            raise lacking[0]
        for failure in lacking:
            self.tally.note(str(failure))
        return modes

    def formula_site(self, call: Promoted, mode: Mode) -> Site | None:
        outputs = Forward(call.sample, call.sample.requires_grad).run().log.value
        return custom_formula(outputs, Gradcheck.derivatives[mode])

    def _examine(self, call: Promoted) -> None:
        function, inputs, modes = self.problem(call)
        if len(call.inputs) < len(call.sample.requires_grad):
            self.tally.note("sparse and nested inputs were held constant")
        try:
            judge = Judge(_as_map(function, inputs), self.subject.seed)
            sound = [mode for mode in modes if self._agrees(call, judge, mode, None)]
            if not judge.measurable and sound == modes:
                raise Skip("finite differences say nothing: the op is not finite around the sample")
            # A formula branches on which inputs need a gradient or have a tangent.
            filled = [name for name in call.inputs if inputs[name].numel()]
            for name in filled[:_MOST_FROZEN_RUNS] if len(call.inputs) > 1 else []:
                frozen = call.inputs.keys() - {name}
                varying = {key: value for key, value in inputs.items() if key not in frozen}
                try:
                    judge = Judge(_as_map(function, varying), self.subject.seed)
                except (PlainFailure, Skip):  # an op need not support every side branch
                    continue
                sound = [mode for mode in sound if self._agrees(call, judge, mode, name)]
        finally:
            self.tally.runs += call.runs

    def _agrees(self, call: Promoted, judge: Judge, mode: Mode, alone: str | None) -> bool:
        sample = call.sample
        when = sample.describe()
        if alone is not None:
            varies = "requires grad" if mode == "reverse" else "has a tangent"
            when = f"only `{alone}` {varies} ({when})"
        try:
            disagreements = judge.disagreements(mode)
        except Exception as error:
            failure = derivative_failure(self.derivatives[mode], error)
            if isinstance(failure, Skip):
                self.tally.note(str(failure))
                return True
            # It ran in `modes_of`, so this much is all that is new.
            if alone is None:
                seed = "non-contiguous cotangent" if mode == "reverse" else "random tangent"
                when = f"it gets a {seed} ({when})"
            message = f"the {self.derivatives[mode]} raises {wording.first_line(error)}"
            cause = Cause("wrong-gradient", message, location.where_raised(error).site)
            self.report(sample, cause, key=mode, when=when)
            return False
        for found in disagreements:
            site = self.formula_site(call, mode)
            notes = (f"at {found.at}",) if found.at else ()
            cause = Cause("wrong-gradient", _message(found), site, notes)
            self.report(sample, cause, key=(mode, found.input), when=when)
        return not disagreements


def _as_map(function: Varying, inputs: dict[str, Tensor]) -> Map:
    def positional(tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        return function(dict(zip(inputs, tensors, strict=True)))

    try:
        return Map(positional, inputs)
    except (Skip, PlainFailure):
        raise
    except Exception as error:
        raise PlainFailure("the op", error) from error


def _message(found: Disagreement) -> str:
    if found.kink is None:
        wanted = f"finite differences give {found.estimate + 0:.6g}"
    elif max(map(abs, found.kink)) > OPEN**0.5:
        wanted = "it must be finite where the op jumps"
    else:
        low, high = (f"{bound + 0:.2g}" for bound in found.kink)
        wanted = f"at this kink it must be from {low} to {high}"
    return f"in {found.mode} mode, {found.element} is {found.derivative + 0:.6g}, but {wanted}"


CHECK = Gradcheck
