"""Runs forward, backward and forward AD on a sample, with its tensors converted in any way."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.autograd import forward_ad

from compliance import private
from compliance.calls import layouts
from compliance.calls.copies import Copier
from compliance.calls.results import Leaves
from compliance.calls.snapshot import Copies
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked, shifted, those
from compliance.calls.torch_errors import says_leaf_was_written
from compliance.engine.conversions import Conversion
from compliance.engine.sample import Op, Sample
from compliance.numerics import gradients
from subclasses.recorder import Log
from subclasses.wrapper import unwrap

NO_GRAD = None  # in place of the tensors that require grad: grad mode is off
Seeds = Mapping[int, torch.Tensor]  # cotangents, by the index of their output
Gradients = Sequence[torch.Tensor | None]


@dataclass(slots=True)
class Pass:
    """A finished forward pass, which backward can go through."""

    conversion: Conversion
    leaves: list[torch.Tensor]
    inputs: list[torch.Tensor]  # what the op got: the leaves, or copies that it may write
    log: Log  # its value is what `outputs_and_writes` gives


class Forward:
    """`function` stands in for the op."""

    def __init__(self, sample: Sample, requires_grad: TensorSet | None, function: Op | None = None):
        self.sample, self.requires_grad, self.function = sample, requires_grad, function

    def run(self, conversion: Conversion | None = None) -> Pass:
        """On plain tensors, if there is no conversion."""
        made = self._run(conversion or Conversion(), self.sample.mutated | self.sample.computed)
        if says_leaf_was_written(made.log.error) and self._plain_run_writes_a_leaf:
            return self._run(made.conversion, self.sample.everything)
        return made

    @functools.cached_property
    def _plain_run_writes_a_leaf(self) -> bool:
        return says_leaf_was_written(self._run(Conversion(), self.sample.mutated).log.error)

    def _run(self, conversion: Conversion, writable: TensorSet) -> Pass:
        sample, requires_grad = self.sample, self.requires_grad or NO_TENSORS
        leaves = converted_leaves(sample, conversion, requires_grad)
        inputs = leaves.copy()

        def forward() -> Leaves:
            for index in writable & requires_grad:  # autograd refuses writes to a leaf
                inputs[index] = leaves[index].clone()
            return outputs_and_writes(sample, conversion, inputs, self.function)

        private.set_grad_enabled(self.requires_grad is not NO_GRAD)
        try:
            return Pass(conversion, leaves, inputs, conversion.record(forward))
        finally:
            private.set_grad_enabled(True)


class Backward:
    """Its sources are the sample's tensors, then one cotangent for each output."""

    def __init__(self, sample: Sample, inputs: TensorSet, seeds: Seeds, reentrant: bool) -> None:
        self.sample, self.inputs, self.seeds, self.reentrant = sample, inputs, seeds, reentrant
        self.first_cotangent = len(sample.everything)
        self.sources = sample.mixable | shifted(seeds, self.first_cotangent)

    def run(self, made: Pass, conversion: Conversion, *, retain_graph: bool) -> Log:
        """The log's value is the gradients of the inputs."""
        return conversion.record(lambda: self._differentiate(made, conversion, retain_graph))

    def _differentiate(self, made: Pass, conversion: Conversion, retain: bool) -> Gradients:
        cotangents = converted_seeds(self.seeds, conversion, self.first_cotangent)
        inputs = picked(made.leaves, self.inputs)
        return self._pull_back(conversion, self._outputs(made), inputs, cotangents, retain)

    def _outputs(self, made: Pass) -> list[torch.Tensor]:
        values = made.log.value
        for index in self.seeds:
            if not getattr(values[index], "requires_grad", False):
                name = output_name(self.sample, index, values)
                raise RuntimeError(f"{name} no longer requires grad")
        return [values[index] for index in self.seeds]

    def _pull_back(
        self,
        conversion: Conversion,
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        cotangents: Sequence[torch.Tensor],
        retain: bool,
        create_graph: bool = False,
    ) -> Gradients:
        self.sample.subject.reseed(only_torch=self.sample.is_torch_builtin)
        given = outputs, inputs, cotangents, retain, create_graph, self.reentrant
        return conversion.call(lambda _: gradients.pull_back(*given), ())


class DoubleBackward(Backward):
    """Its last sources are the `second_seeds`: cotangents for the gradients."""

    def __init__(self, first: Backward, second_seeds: Seeds) -> None:
        super().__init__(first.sample, first.inputs, first.seeds, first.reentrant)
        self.second_seeds = second_seeds
        self.first_second = self.first_cotangent + max(first.seeds) + 1
        self.sources |= shifted(second_seeds, self.first_second)

    def _differentiate(self, made: Pass, conversion: Conversion, retain: bool) -> Gradients:
        """The gradients, then their gradients in the inputs and in the cotangents."""
        seeds = converted_seeds(self.seeds, conversion, self.first_cotangent)
        cotangents = [seed.requires_grad_() for seed in seeds]
        inputs = picked(made.leaves, self.inputs)
        writable = [cotangent.clone() for cotangent in cotangents]  # autograd guards leaves
        outputs = self._outputs(made)
        first = self._pull_back(conversion, outputs, inputs, writable, True, create_graph=True)
        if not self.second_seeds:
            return list(first)
        seeds = converted_seeds(self.second_seeds, conversion, self.first_second)
        outputs = [it for index in self.second_seeds if (it := first[index]) is not None]
        return [*first, *self._pull_back(conversion, outputs, inputs + cotangents, seeds, retain)]


class ForwardAD:
    """Its sources are the sample's tensors, then their tangents."""

    def __init__(self, sample: Sample, tangents: Mapping[int, Copies]) -> None:
        self.sample, self.tangents = sample, tangents
        self.first_tangent = len(sample.everything)
        self.sources = sample.mixable | shifted(tangents, self.first_tangent)

    def run(self, conversion: Conversion | None = None) -> Log:
        """The log's value is each output, followed by its tangent or None."""
        conversion = conversion or Conversion()
        push_forward = functools.partial(self._push_forward, conversion)
        log = conversion.record(push_forward)
        if not conversion.mix and private.lacks_jvp_decomposition(log.error):
            private.load_jvp_decompositions()
            log = conversion.record(push_forward)
        return log

    def _push_forward(self, conversion: Conversion) -> Leaves:
        sample, values = self.sample, list[object]()
        tensors = converted_leaves(sample, conversion, NO_TENSORS)
        with forward_ad.dual_level():
            for index, copies in self.tangents.items():
                tangent = conversion.apply(copies()[0], self.first_tangent + index)
                tensors[index] = private.make_dual(tensors[index], tangent)
            outputs = outputs_and_writes(sample, conversion, tensors, sample.differentiable_form)
            for output in outputs:
                is_tensor = isinstance(output, torch.Tensor)
                values += private.unpack_dual(output) if is_tensor else (output, None)
        return outputs.with_values(values)


def converted_leaves(
    sample: Sample, conversion: Conversion, requires_grad: TensorSet
) -> list[torch.Tensor]:
    copies = sample.copies()
    if mix := conversion.mix:
        for index, leader in enumerate(sample.snapshot.leaders):
            if leader in mix:
                copies[index] = conversion.convert(copies[index], leader)
    return sample.snapshot.as_leaves(copies, requires_grad)


def converted_seeds(seeds: Seeds, conversion: Conversion, first: int) -> list[torch.Tensor]:
    return [conversion.apply(seed.clone(), first + index) for index, seed in seeds.items()]


def outputs_and_writes(
    sample: Sample, conversion: Conversion, tensors: list[torch.Tensor], function: Op | None
) -> Leaves:
    """The op's outputs, then the arguments that it is meant to write."""
    values = conversion.call(sample.call, tensors, function)
    if sample.mutated:
        values += picked(tensors, sample.mutated)
    return values


def output_name(sample: Sample, index: int, values: Leaves, *, per_output: int = 1) -> str:
    """The name of one of the values that `outputs_and_writes` gave."""
    outputs = len(values) // per_output - len(sample.mutated)
    if index >= outputs:
        return f"`{picked(sample.names, sample.mutated)[index - outputs]}`"
    return values.name(index, outputs)


def differentiable(outputs: Sequence[object]) -> TensorSet:
    return those(outputs, lambda value: isinstance(value, torch.Tensor) and value.requires_grad)


def random_cotangents(sample: Sample, outputs: Leaves, used: TensorSet | None = None) -> Seeds:
    """Random, since a formula that ignores its cotangent is right for ones."""
    generator = sample.subject.fresh_generator()
    indices = sorted(differentiable(outputs) if used is None else used)
    return {index: layouts.random_like(unwrap(outputs[index]), generator) for index in indices}


def random_tangents(sample: Sample) -> dict[int, Copies]:
    generator, primals = sample.subject.fresh_generator(), sample.copies()
    indices = sorted(sample.requires_grad)
    return {index: Copier([layouts.random_twin(primals[index], generator)]) for index in indices}
