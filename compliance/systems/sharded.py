"""`sharded`: forward and backward on DTensors over two ranks, which torch simulates here."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine import batching, wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.failures import Skip, Unavailable
from compliance.engine.phases import Seeds
from compliance.engine.tally import Tally
from compliance.explaining.known_errors import ON_SHARDS
from compliance.explaining.parting import Parting
from compliance.explaining.recording import Recording, plain_copies
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems import private
from compliance.systems.converted import forward_and_backward
from compliance.systems.dtensor import DTensor, ToDTensor, plain_operands
from compliance.systems.following import FollowedSystem
from compliance.systems.harness import SystemRun
from compliance.systems.series import labelled
from compliance.systems.sizes import batch_of

RANKS = 2
Layout = dict[int, int]  # the dimension of each tensor that is sharded. The rest are replicated
_HELP = {"number": "a number is only this rank's: keep it in a tensor, or read `x.full_tensor()`"}
_RULES = {"write": "lost-write", "ranks": "ranks-disagree"}


class _OverRanks(ToDTensor):
    def __init__(self, mesh: DeviceMesh, simulator: private.Simulator) -> None:
        super().__init__(mesh)
        self.simulator = simulator

    def running(self) -> contextlib.AbstractContextManager[object]:
        return self.simulator.running()

    def placed(self, tensor: Tensor, dim: int | None) -> Tensor:
        """Sharded as `torch.chunk` would, or else replicated."""
        placement, parts = self._api.Replicate(), [tensor.clone() for _ in range(RANKS)]
        if dim is not None:
            placement, first = self._api.Shard(dim), -(-tensor.size(dim) // RANKS)
            chunks = tensor.tensor_split([first], dim)
            parts = [it.clone(memory_format=torch.contiguous_format) for it in chunks]
        whole = tensor.contiguous() if dim is not None else parts[0]
        local = self.simulator.joined(parts)
        with self.running():
            made: Tensor = self._api.DTensor.from_local(
                local, self._mesh, [placement], shape=whole.shape, stride=whole.stride()
            )
        return made

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        """It lies as the output does, as after `full_tensor()`."""
        if not self.is_converted(output):
            return plain
        (placement,) = self._api.DTensor.placements.__get__(output)
        return self.placed(plain, placement.dim if type(placement) is self._api.Shard else None)

    def to_plain(self, tensor: Tensor) -> Tensor:
        """The whole tensor, as every rank sees it."""
        with self.running():
            return super().to_plain(tensor)

    def copies(self, tensor: Tensor) -> list[Tensor]:
        """For a recording. A tensor that is no DTensor may rightly differ between the ranks."""
        parts = self.simulator.parts_of(self.to_plain(tensor))
        if not self.is_converted(tensor) and not all(parts[0].equal(it) for it in parts):
            return []
        return [copy for part in parts for copy in plain_copies(part)]


class Sharded(FollowedSystem):
    agreement = SAME_FUNCTION
    traits = replace(DTensor.traits, own_errors=ON_SHARDS)

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        try:
            simulator = private.Simulator(RANKS)
        except ImportError:
            raise Unavailable("this torch cannot simulate ranks in one process") from None
        with super().conditions(), private.fake_mesh(self.subject.make.device, RANKS) as mesh:
            self._converter = _OverRanks(mesh, simulator)
            yield

    def twin(self, tally: Tally) -> "Sharded":
        other = Sharded(self.sample_set, tally)
        other._converter = self._converter
        return other

    def runs(self, call: Call) -> Iterator[SystemRun]:
        if not call.given:
            raise Skip("there is no tensor to convert among the arguments")
        seeds, known = self.usable_seeds(call, lambda seeds: self._plain(call, seeds))
        for number, (layout, when) in enumerate(_layouts(call)):
            actual = functools.partial(self._over_ranks, call, seeds, layout)
            mix = frozenset(layout) or call.given
            yield SystemRun(when, actual, lambda: self._plain(call, seeds), mix, known)
            if self.tally.findings and not number:
                self.tally.note("shards were not tried, as it fails on replicated tensors")
                return

    def _plain(self, call: Call, seeds: Seeds) -> Values:
        return _by_rank([forward_and_backward(call, seeds)] * RANKS)

    def _over_ranks(self, call: Call, seeds: Seeds, layout: Layout) -> Values:
        simulator = self._converter.simulator
        try:
            return _by_rank(self._simulated(call, seeds, layout))
        except Exception as error:
            if not simulator.is_its_own(error):
                raise
        ranks = []
        for rank in range(RANKS):  # most likely they have read different numbers
            self.empty_caches()
            with simulator.reading_on(rank):
                ranks.append(self._simulated(call, seeds, layout)[rank])
        return _by_rank(ranks)

    def _simulated(self, call: Call, seeds: Seeds, layout: Layout) -> list[Values]:
        converter, tensors = self._converter, call.sample.copies()
        for index in call.given:
            tensors[index] = converter.placed(tensors[index], layout.get(index))
        self.subject.reseed()  # each rank starts with the state that the simulator finds
        leaves = call.sample.snapshot.as_leaves(tensors, call.inputs)
        ranks: list[Values] = [{} for _ in range(RANKS)]
        for name, it in forward_and_backward(call, seeds, converter, leaves).items():
            parts = converter.simulator.parts_of(it) if isinstance(it, Tensor) else [it] * RANKS
            for values, part in zip(ranks, parts, strict=True):
                values[name] = part
        return ranks

    def counts(self, call: Call, run: SystemRun) -> bool:
        error = self.record(run.actual).error
        if error is None or not self._converter.simulator.is_its_own(error):
            return True
        self.tally.note(f"not checked where {run.when}, which torch cannot simulate")
        return False

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        """A kernel that gets a shard which it cannot use raises an error of its own."""
        cause = super().refusal(run, error)
        if cause.rule != "system-error" or not private.is_from_dtensors_dispatch(error):
            return cause
        is_torchs = (cause.operator or "aten.").startswith("aten.")
        return replace(cause, rule="unsupported-placement", torch_gap=is_torchs)

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        if first is None or first.rule != "mixed-operands":
            return ()
        return plain_operands(self, run, self._converter, first)

    def recorded(self, run: SystemRun) -> tuple[Recording, Values]:
        recording = Recording(self._converter.copies)
        self.empty_caches()
        return recording, recording.follow(run.actual).log.value or {}

    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        cause = parting.cause(_RULES.get(parting.kind, "wrong-on-shards"), "sharded", how)
        given = parting.shown_by.operands if parting.shown_by else []
        is_torchs = parting.kind == "result" and "::" not in parting.name
        is_torchs &= any(self._converter.is_converted(it.tensor) for it in given)
        return replace(cause, torch_gap=is_torchs, help=_HELP.get(parting.kind))


def _by_rank(ranks: list[Values]) -> Values:
    values = dict(ranks[0])
    for rank in range(1, RANKS):
        values |= labelled(f"on rank {rank}", ranks[rank])
    return values


def _layouts(call: Call) -> Iterator[tuple[Layout, str]]:
    """A dimension of 1 is never sharded."""
    tensors = call.sample.copies()
    layouts: list[Layout] = []
    batch, size = batch_of(call)
    if size >= RANKS:
        layouts.append(dict.fromkeys(sorted(batch), 0))
    wide: TensorSet = frozenset(
        i for i in call.given if tensors[i].dim() and tensors[i].size(-1) >= RANKS
    )
    for mix in batching.mixes(call, wide)[len(wide) > 1 :] if wide else ():
        for index in sorted(mix):
            if (layout := {index: tensors[index].dim() - 1}) not in layouts:
                layouts.append(layout)
    yield {}, "every tensor is replicated on two ranks"
    for layout in layouts:
        index, dim = next(iter(layout.items()))
        size, names = tensors[index].size(dim), picked(call.sample.names, frozenset(layout))
        are = "is" if len(names) == 1 else "are"
        shards = f"as {size - size // RANKS} + {size // RANKS}"
        yield layout, f"{wording.listed(names)} {are} sharded on dimension {dim}, {shards}"


CHECK = Sharded
