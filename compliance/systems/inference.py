"""`inference`: the op's first call under `inference_mode`, and then a plain training step."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch

from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause, made_at, notes_on
from compliance.engine.sample import Op
from compliance.explaining.known_errors import UNDER_INFERENCE
from compliance.explaining.parting import Parting
from compliance.explaining.recording import Recording
from compliance.explaining.traits import ON_PLAIN_TENSORS
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems.converted import PLAIN, Converter
from compliance.systems.following import FollowedSystem
from compliance.systems.harness import SystemRun
from compliance.systems.series import Series, labelled


class _Inferring(Converter):
    def through(self, op: Op) -> Op:
        def inferring(*args: object, **kwargs: object) -> object:
            with torch.inference_mode():
                return op(*args, **kwargs)

        return inferring


class Inference(FollowedSystem):
    agreement = SAME_FUNCTION
    traits = replace(ON_PLAIN_TENSORS, own_errors=UNDER_INFERENCE)
    takes_any_tensor = True
    leaves_tensors = focuses = False

    def runs(self, call: Call) -> Iterator[SystemRun]:
        stage: list[str] = []

        def calls(converter: Converter, second: bool, backward: bool) -> Values:
            series = Series(call)
            stage.clear()
            values = labelled("in the first call", series.step(converter, backward=False))
            if second:
                stage.append("a training step follows")
                values |= labelled("in the step after it", series.step(backward=backward))
                stage.clear()
            return values

        # As much as works in a plain run.
        for second, backward in ((True, True), (True, False), (False, False)):
            expected = functools.partial(calls, PLAIN, second, backward)
            if (plain := self.record(expected)).error is None:
                break
            what = "backward" if backward else "a second call"
            self.tally.note(f"{what} was left out: it raises {wording.first_line(plain.error)}")
        actual = functools.partial(calls, _Inferring(), second, backward)
        when = "the first call is under inference_mode"
        yield SystemRun(when, actual, expected, call.given, plain.value, stage)

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        """Says which line of the first call made the tensor that the second cannot use."""
        cause = super().refusal(run, error)
        if cause.rule != "inference-tensor" or not run.stage:
            return cause
        trace = self.traced(run.actual)
        there = [step for step in trace.steps if step.place.site == cause.site]
        for tensor in (it for step in reversed(there) for it in step.operands):
            # Views of it that the second call has made are inference tensors too.
            makers = (it for it in trace.history_of(tensor) if not it.has_grad_mode)
            if tensor.is_inference() and (maker := next(makers, None)) and maker.place.site:
                made = made_at(maker.place.site, "in the first call, the tensor", maker.name)
                notes = dict.fromkeys((made, *notes_on(maker.place), *cause.notes))
                return replace(cause, notes=tuple(notes))
        return cause

    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        return parting.cause("needs-autograd", "inference", how)


CHECK = Inference
