"""An op under one set of options, with the samples that all its checks share."""

from __future__ import annotations

import functools
import shlex
import zlib

import torch

from compliance.calls import signatures
from compliance.calls.spill import SpillStore
from compliance.engine.isolation import reseed
from compliance.engine.sample import Sample
from compliance.numerics.comparison import Comparer
from compliance.options import Options
from opinfo import OpInfo
from opinfo.samples import Make


class Subject:
    def __init__(self, op: OpInfo, options: Options, target: str | None = None) -> None:
        self.op = op
        self.options = options
        self.target = target
        self.make = Make(torch.device(options.device), getattr(torch, options.dtype))
        # From the name, so that an op's samples do not depend on which other ops run.
        self.seed = zlib.crc32(f"{options.seed}:{op.name}".encode(errors="replace"))
        self.comparer = Comparer(options.tolerances, op.tolerance(self.make))
        self.writes = signatures.declared_writes(op.op)
        self.sample_count = 0
        self.store = SpillStore()
        self._generator = torch.Generator()

    @functools.cached_property
    def samples(self) -> list[Sample]:
        """The descriptor's samples, or the one that the options pick."""
        reseed(self.seed)
        samples = [Sample(self, s, n) for n, s in enumerate(self.op.samples(self.make), start=1)]
        self.sample_count = len(samples)
        for argument in self.op.mutates:
            if samples and not any(sample.select([argument]) for sample in samples):
                known = ", ".join(dict.fromkeys(n for sample in samples for n in sample.names))
                problem = f"names {argument!r}, which holds no tensor in any sample"
                self.op.reject("mutates", f"{problem} (the tensors are {known})")
        return [sample for sample in samples if self.options.sample in (None, sample.number)]

    def release(self) -> None:
        """Frees the samples now. They refer back to this, so they would wait for the collector."""
        vars(self).pop("samples", None)

    def fresh_generator(self) -> torch.Generator:
        """For cotangents and tangents. It is seeded apart from the samples, so they differ."""
        return self._generator.manual_seed(self.seed + 1)

    def rerun(self, check: str, sample: int | None = None, *, search: bool = False) -> str | None:
        """The command that runs this check again, if the op can be named on a command line."""
        if self.target is None:
            return None
        words = ["compliance", "check", self.target, "--checks", check]
        for name in ("device", "dtype", "seed", "mixing", *(["search"] if search else [])):
            if getattr(self.options, name) != getattr(Options, name):
                words += [f"--{name}", str(getattr(self.options, name))]
        return shlex.join(words + (["--sample", str(sample)] if sample else []))
