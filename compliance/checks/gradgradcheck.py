"""The `gradgradcheck` check: `gradcheck`, with the op's backward as the function."""

from collections.abc import Mapping

import torch
from torch import Tensor

from compliance import private
from compliance.calls import layouts
from compliance.checks.gradcheck import Gradcheck, Varying
from compliance.engine.failures import Skip, derivative_failure
from compliance.engine.promoted import Promoted
from compliance.numerics.gradients import is_reentrant, nodes_behind, pull_back
from compliance.numerics.judge import Mode
from subclasses.location import Site


class Gradgradcheck(Gradcheck):
    derivatives: Mapping[Mode, str] = {"reverse": "double backward", "forward": "jvp of backward"}

    def problem(self, call: Promoted) -> tuple[Varying, dict[str, Tensor], list[Mode]]:
        _, _, first_modes = super().problem(call)
        outputs = call(call.inputs)
        if "reverse" not in first_modes or not any(t.requires_grad for t in outputs.values()):
            raise Skip("the op has no backward to differentiate")
        if is_reentrant([*outputs.values()]):
            raise Skip("the op has no double backward: it holds a reentrant checkpoint")
        generator = self.subject.fresh_generator()
        cotangents = {f"grad_{n}": layouts.random_like(t, generator) for n, t in outputs.items()}
        inputs = call.inputs | cotangents

        def backward(varying: Mapping[str, Tensor]) -> dict[str, Tensor]:
            tracked = {name: t.clone().requires_grad_() for name, t in varying.items()}
            primals = {name: t for name, t in tracked.items() if name in call.inputs}
            results = {n: t for n, t in call(primals).items() if t.requires_grad}
            seeds = [tracked[f"grad_{name}"].clone() for name in results]
            found = pull_back([*results.values()], [*primals.values()], seeds, True, True)
            return {
                f"{name}.grad": torch.zeros_like(x) if gradient is None else gradient.to_dense()
                for (name, x), gradient in zip(primals.items(), found, strict=True)
            }

        try:
            gradients = list(backward(inputs).values())
        except Exception as error:
            raise derivative_failure("double backward", error) from error
        if any(node.name() == private.REFUSING_NODE for node in nodes_behind(gradients)):
            raise Skip("the op has no double backward: its backward is once_differentiable")
        # Without a first jvp, the tangents that the backward needs are missing or refused.
        derivatives = {mode: self.derivatives[mode] for mode in first_modes}
        modes = self.modes_of(backward, inputs, derivatives)
        if "reverse" not in modes:
            raise Skip("the op has no double backward")
        return backward, inputs, modes

    def formula_site(self, call: Promoted, mode: Mode) -> Site | None:
        return super().formula_site(call, "reverse")


CHECK = Gradgradcheck
