"""An op under one set of options."""

import weakref
import zlib

import torch

from compliance.calls import signatures
from compliance.calls.spill import SpillStore
from compliance.engine.isolation import reseed
from compliance.engine.judging import Observations
from compliance.numerics.comparison import Comparer
from compliance.options import Options
from compliance.progress import Progress
from compliance.project.named_subclasses import rerun_command
from opinfo import OpInfo
from opinfo.samples import Make


class Subject:
    """`compliance COMMAND TARGET` runs it again."""

    def __init__(
        self, op: OpInfo, options: Options, target: str | None = None, command: str = "check"
    ) -> None:
        self.op = op
        self.options = options
        self.target = target
        self.command = command
        self.make = Make(torch.device(options.device), getattr(torch, options.dtype))
        # From the name, so that an op's samples do not depend on which other ops run.
        self.seed = zlib.crc32(f"{options.seed}:{op.name}".encode(errors="replace"))
        self.comparer = Comparer(options.tolerances, op.tolerance(self.make))
        self.writes = signatures.declared_writes(op.op)
        self.progress: Progress = [0, 0, 0]
        self.store = SpillStore()
        # By sample and scenario. `backward` makes most of the runs that `forward` needs.
        self.forward_runs: weakref.WeakKeyDictionary[object, dict[object, Observations]]
        self.forward_runs = weakref.WeakKeyDictionary()
        self._generator = torch.Generator()
        self._accelerator = () if options.device == "cpu" else (self.make.device,)

    def reseed(self, draw: int = 0, *, only_torch: bool = False) -> None:
        """Each `draw` gives other random numbers."""
        reseed((self.seed + draw) % 2**32, *self._accelerator, only_torch=only_torch)

    def fresh_generator(self) -> torch.Generator:
        """For cotangents and tangents. It is seeded apart from the samples, so they differ."""
        return self._generator.manual_seed(self.seed + 1)

    def rerun(self, check: str, sample: int | None = None, *, search: bool = False) -> str | None:
        """The command that runs this check again, if the op can be named on a command line."""
        return rerun_command(self.command, self.target, self.options, check, sample, search=search)
