"""`meta`: forward and backward with every tensor on the meta device."""

import contextlib
import itertools
import traceback
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import torch
from torch import Tensor, nn

from compliance.calls import signatures
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.sample import Op
from compliance.explaining import refusals
from compliance.explaining.advice import IN_CONSTRUCTOR
from compliance.explaining.strays import Strays
from compliance.numerics.agreement import SAME_SHAPES
from compliance.systems import private
from compliance.systems.converted import WITHOUT_VALUES, Converter, ConvertingSystem
from compliance.systems.fake import wrong_fake_kernels
from compliance.systems.harness import SystemRun
from opinfo.samples import Make

_META = torch.device("meta")


class _ToMeta(Converter):
    def through(self, op: Op) -> Op:
        """A `device` that the op or its module was given is the meta device too."""

        def on_meta(*args: object, **kwargs: object) -> object:
            with contextlib.ExitStack() as stack:
                for owner in (op, *args[:1]):
                    if isinstance(owner, nn.Module) and private.moves_more_than_usual(owner):
                        stack.enter_context(_moved_by_its_own_code(owner))
                    for part in owner.modules() if isinstance(owner, nn.Module) else [owner]:
                        held = getattr(part, "__dict__", None)
                        if isinstance(held, dict) and _is_device("device", held.get("device")):
                            stack.enter_context(mock.patch.dict(held, device=_META))
                names = signatures.positional_names(op, len(args))
                args = tuple(map(_moved, names, args))
                return op(*args, **{name: _moved(name, it) for name, it in kwargs.items()})

        return on_meta

    def to_system(self, tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        return plain.to(output.device)


@contextlib.contextmanager
def _moved_by_its_own_code(module: nn.Module) -> Iterator[None]:
    """What that rebinds is put back, or it would seem to have escaped from the call."""
    before = [(vars(part), dict(vars(part))) for part in module.modules()]
    module.to(_META)
    rebound = [
        (now, key, it) for now, old in before for key, it in old.items() if now.get(key) is not it
    ]
    try:
        yield
    finally:
        for attributes, name, value in rebound:
            attributes[name] = value


def _is_device(name: str, value: object) -> bool:
    return isinstance(value, torch.device) or (name == "device" and isinstance(value, str))


def _moved(name: str, value: object) -> object:
    return _META if _is_device(name, value) else value


class Meta(ConvertingSystem):
    agreement = SAME_SHAPES
    traits = replace(WITHOUT_VALUES, kind="a meta tensor")
    when = "every tensor is on the meta device"

    def converter(self) -> Converter:
        return _ToMeta()

    def conclude(self) -> None:
        """A large model is built on the meta device, so the samples' modules are built there."""
        chosen = self.sample_set.chosen
        firsts = (it.arguments().args[:1] for it in chosen if it.holds_objects)
        if not (kinds := tuple({type(it) for args in firsts for it in args if _is_own_module(it)})):
            return
        built: list[object] = []

        def build() -> None:
            with _META:
                samples = self.subject.op.samples(Make(_META, self.subject.make.dtype))
                built.extend(itertools.islice(samples, chosen[-1].number))

        self.subject.reseed()
        error = self.record(build).error
        sample = next((it for it in chosen if it.number == len(built) + 1), None)
        if error and sample and _is_in_constructor(error, kinds):
            cause = refusals.cause_of("meta", self.traits, error, lambda: None)
            cause = replace(cause, help=IN_CONSTRUCTOR)
            self.report(sample, cause, when=f"it is built on the meta device ({sample.describe()})")

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterator[Cause]:
        if first is None:
            return
        self.empty_caches()
        strays = Strays(run.actual, lambda tensor: tensor.is_meta, _ToMeta().to_system)
        yield from strays.causes(
            "wrong-device", "{} is given a meta tensor and one on another device", first
        )
        if first.is_vague:
            yield from wrong_fake_kernels(self, call, strides=False)


def _is_own_module(value: object) -> bool:
    return isinstance(value, nn.Module) and not type(value).__module__.startswith("torch.")


def _is_in_constructor(error: Exception, kinds: tuple[type, ...]) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    constructors = (frame for frame in frames if frame.f_code.co_name == "__init__")
    return any(isinstance(frame.f_locals.get("self"), kinds) for frame in constructors)


CHECK = Meta
