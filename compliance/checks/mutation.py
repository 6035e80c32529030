"""The `mutation` check: forward and backward leave inputs and cotangents as they were."""

from torch import Tensor

from compliance.calls.layouts import is_identical
from compliance.calls.tensor_sets import picked, those
from compliance.checks.base import Check
from compliance.engine import plain
from compliance.engine.causes import Cause
from compliance.engine.diagnosis import custom_formula
from compliance.engine.failures import Skip, derivative_failure
from compliance.engine.phases import NO_GRAD, Forward, Pass, random_cotangents
from compliance.engine.sample import Sample
from subclasses.location import Site
from subclasses.private import storage_id

_Named = dict[str, Tensor]


class Mutation(Check):
    def examine(self, sample: Sample) -> None:
        if not sample.everything:
            raise Skip("there is no tensor among the arguments")
        for requires_grad in dict.fromkeys([NO_GRAD, plain.usable_grad(sample) or NO_GRAD]):
            if (made := Forward(sample, requires_grad).run()).log.error is None:
                before = _protected(sample, sample.copies())
                self._compare(sample, "the op", _protected(sample, made.inputs), before, None)
                if requires_grad:
                    self._backward(sample, made)

    def _backward(self, sample: Sample, made: Pass) -> None:
        cotangents = random_cotangents(sample, plain.outputs_in(sample, made.log.value))
        tensors = _protected(sample, made.inputs) | {
            "grad_output" if len(cotangents) == 1 else f"grad_output[{index}]": cotangent
            for index, cotangent in cotangents.items()
        }
        before = {name: tensor.detach().clone() for name, tensor in tensors.items()}
        site = custom_formula(made.log.value, "backward")
        try:
            plain.pull_back(made, sample.requires_grad, cotangents)
        except Exception as error:
            failure = derivative_failure("backward", error)
            # A write to an input that autograd saved makes backward raise, and is the cause.
            if not isinstance(failure, Skip) and not self.tally.findings:
                raise failure from error
            self.tally.note(str(failure))
        self._compare(sample, "backward", tensors, before, site)

    def _compare(
        self, sample: Sample, who: str, now: _Named, before: _Named, site: Site | None
    ) -> None:
        self.tally.runs += 1
        for name, tensor in now.items():
            if not is_identical(tensor, before[name]):
                message = f"{who} changes `{name}`"
                self.report(sample, Cause("undeclared-mutation", message, site), key=(who, name))


def _protected(sample: Sample, tensors: list[Tensor]) -> dict[str, Tensor]:
    """All but the declared writes, what shares their memory, and a module's own buffers."""
    originals = sample.copies()
    written = set(map(storage_id, picked(originals, sample.mutated))) - {None}
    exempt = sample.mutated | those(originals, lambda tensor: storage_id(tensor) in written)
    protected = (sample.select(sample.snapshot.places) | sample.requires_grad) - exempt
    return {sample.names[index]: tensors[index] for index in sorted(protected)}


CHECK = Mutation
