"""`dtensor`: forward and backward on replicated DTensors, on one rank in this process."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.failures import Unavailable
from compliance.engine.tally import Tally
from compliance.explaining.advice import (
    OPAQUE_DISTRIBUTED,
    VALIDATE_TRACED,
)
from compliance.explaining.strays import Strays
from compliance.explaining.traits import (
    Advice,
    Traits,
    all_converted,
    operator_name,
)
from compliance.numerics.agreement import SAME_FUNCTION
from compliance.systems import private
from compliance.systems.base import System
from compliance.systems.converted import Converter, ConvertingSystem
from compliance.systems.harness import SystemRun
from subclasses.recorder import Event


class ToDTensor(Converter):
    def __init__(self, mesh: DeviceMesh) -> None:
        self._mesh, self._api = mesh, importlib.import_module("torch.distributed.tensor")

    def is_converted(self, tensor: Tensor) -> bool:
        return isinstance(tensor, self._api.DTensor)

    def to_system(self, tensor: Tensor) -> Tensor:
        return self.replicated(tensor)

    def replicated(self, tensor: Tensor) -> Tensor:
        placements = [self._api.Replicate()]
        made: Tensor = self._api.DTensor.from_local(tensor, self._mesh, placements, run_check=False)
        return made

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        return self.to_system(plain) if self.is_converted(output) else plain

    def to_plain(self, tensor: Tensor) -> Tensor:
        if not self.is_converted(tensor):
            return tensor
        whole: Tensor = self._api.DTensor.full_tensor(tensor.detach())
        return whole


def _breaks(event: Event) -> bool:
    """It has real values, but no memory of its own."""
    return event.rule == "data-access" and operator_name(event) in ("numpy", "tolist", "__array__")


class DTensor(ConvertingSystem):
    agreement = SAME_FUNCTION
    traits = Traits(
        kind="a DTensor",
        is_compiled=False,
        needs=(),
        wrapper_runs=all_converted,
        breaks=_breaks,
        advice=Advice(VALIDATE_TRACED, OPAQUE_DISTRIBUTED),
    )
    when = "every tensor is a replicated DTensor"

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        if not torch.distributed.is_available():
            raise Unavailable("this build of torch has no torch.distributed")
        with super().conditions(), private.fake_mesh(self.subject.make.device, 1) as mesh:
            self._converter = ToDTensor(mesh)
            yield

    def twin(self, tally: Tally) -> "DTensor":
        other = DTensor(self.sample_set, tally)
        other._converter = self._converter
        return other

    def converter(self) -> Converter:
        return self._converter

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        return plain_operands(self, run, self._converter, first) if first else ()


def plain_operands(
    system: System, run: SystemRun, converter: ToDTensor, first: Cause
) -> Iterable[Cause]:
    """Every plain tensor that the run is refused for. `first` is what stopped it."""
    system.empty_caches()
    strays = Strays(run.actual, converter.is_converted, converter.replicated)
    return strays.causes("mixed-operands", "{} is given a DTensor and a plain tensor", first)


CHECK = DTensor
