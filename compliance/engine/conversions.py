"""What a run turns its tensors into. The phases know nothing else of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from compliance.calls.fatal import raise_if_fatal
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from subclasses.recorder import Log, Recorder
from subclasses.scratch import ScratchMode
from subclasses.wrapper import wrap

_FROM_EVERY_INPUT = -1
T = TypeVar("T")


class Conversion:
    """Converts the sources in `mix`: the sample's tensors, then the cotangents or tangents.

    This base leaves them plain. One that goes on with a pass is given the pass's own, as `after`.
    """

    def __init__(self, mix: TensorSet = NO_TENSORS, after: Conversion | None = None) -> None:
        self.mix = mix
        self.recorder: Recorder = after.recorder if after else Recorder()

    def apply(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        return self.convert(tensor, source) if source in self.mix else tensor

    def convert(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        """The result does not require grad."""
        return tensor

    def record(self, action: Callable[[], object]) -> Log:
        """Runs a phase. The log holds what it returned or raised."""
        log = self.recorder.record(action)
        if log.error is not None:
            raise_if_fatal(log.error)
        return log

    def call(self, op: Callable[..., T], inputs: Sequence[torch.Tensor], *more: object) -> T:
        """Within a phase, `op(inputs, *more)` is the user's code."""
        self.recorder.inputs = inputs
        result = op(inputs, *more)
        self.recorder.inputs = ()
        return result


class Wrapping(Conversion):
    """Into our wrapper. Those `forced` are wrapped in every mix, so no write to them is suspect."""

    def __init__(self, mix: TensorSet, after: Conversion | None, forced: TensorSet) -> None:
        super().__init__(mix, after)
        self._forced = forced

    def convert(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        origins = _FROM_EVERY_INPUT if source in self._forced else 1 << source
        return wrap(tensor, origins, self.recorder)


class WrappingScratchToo(Wrapping):
    """It also watches the plain tensors that the op makes."""

    def call(self, op: Callable[..., T], inputs: Sequence[torch.Tensor], *more: object) -> T:
        with ScratchMode(self.recorder):
            return super().call(op, inputs, *more)


class Surveying(Wrapping):
    """It logs each operator's line, and what each operand derives from."""

    def __init__(self, mix: TensorSet, after: Conversion | None, forced: TensorSet) -> None:
        super().__init__(mix, after, forced)
        self.recorder.is_surveying = True


def sources_outside(mix: TensorSet, origins: int) -> TensorSet:
    """Those of the mix that a wrapper with these origins does not derive from."""
    return frozenset([source for source in mix if not origins >> source & 1])
