"""The `backward` check: gradients, with frozen inputs and unused outputs too."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compliance import private
from compliance.calls import layouts, signatures
from compliance.checks.base import PlainFailure, Skip, derivative_failure, require_grad
from compliance.checks.forward import ForwardScenario, Pass, output_name
from compliance.checks.mixed import MixedCheck
from compliance.engine.isolation import reseed
from compliance.engine.sample import Sample, bits, mask_of
from compliance.engine.scenario import EarlierPhaseFailed, Scenario
from subclasses.location import Site
from subclasses.recorder import Log, Recorder
from subclasses.scratch import ScratchMode
from subclasses.wrapper import unwrap


class BackwardScenario(Scenario):
    """Its sources are the sample's tensors, then one cotangent for each output in `used`."""

    def __init__(
        self, forward: ForwardScenario, used: int, main_scenario: BackwardScenario | None = None
    ) -> None:
        """With no `main_scenario`, it is the main one."""
        sample = forward.sample
        self.forward = forward
        self.used = used
        self.inputs = list(bits(forward.requires_grad or 0))
        self.first_cotangent = sample.tensor_count
        super().__init__(sample, sample.mixable | used << self.first_cotangent, not main_scenario)
        is_alike = main_scenario and forward.repeats_stand_in and not used & ~main_scenario.used
        self._like = main_scenario if is_alike else None
        self.has_stand_in = self._like is not None

    @property
    def label(self) -> Any:
        return self.forward.label, self.used

    def describe(self) -> str | None:
        if self.used == differentiable_outputs(self.forward.outputs):
            return self.forward.describe()
        outputs = ", ".join(self.forward.value_name(index) for index in bits(self.used))
        return f"a gradient comes only from {outputs}"

    def source_name(self, index: int) -> str:
        if index < self.first_cotangent:
            return super().source_name(index)
        is_alone = differentiable_outputs(self.forward.outputs).bit_count() == 1
        return "grad_output" if is_alone else f"grad_output[{index - self.first_cotangent}]"

    def value_name(self, index: int) -> str:
        return f"the gradient of `{self.sample.names[self.inputs[index]]}`"

    def stand_in(self) -> Sequence[Any] | None:
        if self._like is None:
            return None
        gradients = dict(zip(self._like.inputs, self._like.reference.value, strict=True))
        return [gradients[index] for index in self.inputs]

    def earlier_mismatch(self, mix: int) -> bool:
        inputs = mix & self.sample.everything
        return bool(inputs) and self.forward.observe(inputs).mismatch is not None

    def run(self, mix: int, *, scratch: bool = False, alone: bool = False) -> Log:
        made = self.forward.judged_pass(mix & self.sample.everything, alone)
        if made.log.error is not None or len(made.log.value) != len(self.forward.outputs):
            log = Log()
            log.error = EarlierPhaseFailed(
                "some mixes never got here, as they fail in the forward pass: see `forward`"
            )
            return log
        return made.recorder.record(self.differentiate, made, mix, scratch, alone)

    def differentiate(self, made: Pass, mix: int, scratch: bool, alone: bool) -> Sequence[Any]:
        cotangents = self.cotangents(mix, made.recorder)
        inputs = [made.leaves[i] for i in self.inputs]
        return self.pull_back(self.outputs(made), inputs, cotangents, made, scratch, not alone)

    def outputs(self, made: Pass) -> list[torch.Tensor]:
        outputs = [made.log.value[index] for index in bits(self.used)]
        for index, output in zip(bits(self.used), outputs, strict=True):
            if not getattr(output, "requires_grad", False):
                name = output_name(self.sample, index, len(made.log.value))
                raise RuntimeError(f"{name} no longer requires grad")
        return outputs

    def cotangents(self, mix: int, recorder: Recorder) -> list[torch.Tensor]:
        return self.mixed_seeds(self._seeds, mix, recorder, self.first_cotangent)

    def pull_back(
        self,
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        cotangents: Sequence[torch.Tensor],
        made: Pass,
        scratch: bool,
        retain_graph: bool,
        create_graph: bool = False,
    ) -> Sequence[Any]:
        reseed(self.sample.subject.seed, only_torch=self.sample.is_torch_builtin)
        keep = {"retain_graph": retain_graph, "create_graph": create_graph}
        if not scratch:
            return private.gradients(outputs, inputs, cotangents, **keep)
        with ScratchMode(made.recorder):
            return private.gradients(outputs, inputs, cotangents, **keep)

    def mixed_seeds(
        self, seeds: dict[int, torch.Tensor], mix: int, recorder: Recorder, first: int
    ) -> list[torch.Tensor]:
        return [
            self.mixed([seed.clone()], mix, recorder, first + index)[0]
            for index, seed in seeds.items()
        ]

    @functools.cached_property
    def _seeds(self) -> dict[int, torch.Tensor]:
        if self._like is not None:
            return {index: self._like._seeds[index] for index in bits(self.used)}
        return random_cotangents(self.sample, self.forward.outputs, self.used)


def random_cotangents(sample: Sample, outputs: Sequence[Any], used: int) -> dict[int, torch.Tensor]:
    """Random, since a formula that ignores its cotangent is right for ones."""
    generator = sample.subject.fresh_generator()
    return {index: layouts.random_like(unwrap(outputs[index]), generator) for index in bits(used)}


def differentiable_outputs(outputs: Sequence[Any]) -> int:
    return mask_of(
        i for i, t in enumerate(outputs) if isinstance(t, torch.Tensor) and t.requires_grad
    )


def nodes_behind(outputs: Sequence[Any]) -> set[Any]:
    """Every autograd node that a gradient from the outputs can reach."""
    pending = [getattr(output, "grad_fn", None) for output in outputs]
    nodes = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [child for child, _ in node.next_functions]
    return nodes


def custom_formula(outputs: Sequence[Any], method: str) -> Site | None:
    """The definition of `backward` or `jvp`, if the graph holds exactly one custom Function."""
    classes = set(filter(None, map(private.function_class_of, nodes_behind(outputs))))
    return signatures.definition_of(getattr(classes.pop(), method)) if len(classes) == 1 else None


class Backward(MixedCheck):
    scenario_type = BackwardScenario
    derivative = "backward"

    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        require_grad(sample)
        forward = ForwardScenario(sample, sample.requires_grad, sample.differentiable_form)
        if error := forward.reference.error:
            if ForwardScenario(sample, None, sample.differentiable_form).plain_error:
                raise PlainFailure("the op", error)
            raise derivative_failure("backward", error)
        used = differentiable_outputs(forward.reference.value)
        if not used:
            raise Skip("nothing to differentiate: no output requires grad")
        main = self.scenario_type(forward, used)
        if error := main.reference.error:
            raise error if isinstance(error, Skip) else derivative_failure(self.derivative, error)
        yield main
        for part in self.parts(used):
            yield self.scenario_type(forward, part, main)
        forward.release_passes()
        for part in self.parts(sample.requires_grad):
            frozen = ForwardScenario(sample, part, sample.differentiable_form, like=forward)
            if used := differentiable_outputs(frozen.outputs):
                yield self.scenario_type(frozen, used, main)
            frozen.release_passes()

    def formula_site(self, scenario: Scenario) -> Site | None:
        assert isinstance(scenario, BackwardScenario)
        return custom_formula(scenario.forward.outputs, "backward")


CHECK = Backward
