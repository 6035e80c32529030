"""Plants one error in a sound op, and counts how often the checker finds it.

    python benchmarks/mutations.py [--planted N] [--sound N] [--seed N]

Each case draws an op, the place of the error, its kind, a scale and a surrounding. The same ops
without an error count the false alarms. The status is 1 under 98% caught, or with a false alarm.
"""

import argparse
import collections
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from tables import table
from torch import Tensor

import compliance

Formula = Callable[[Tensor, Tensor], Tensor]
SIZE = 12  # both operands are square, so that a wrong dimension changes no shape

# Each op is a sum of two terms. The second goes along the dimension `d`.
OPS: dict[str, Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]] = {
    "centre": lambda x, w, d: (x * w, -x.mean(d, keepdim=True)),
    "linear": lambda x, w, d: (x @ w, w.sum(d)),
    "softmax": lambda x, w, d: (w.sigmoid(), x.softmax(d)),
    "log_softmax": lambda x, w, d: (x * w, -x.logsumexp(d, keepdim=True)),
    "rms_norm": lambda x, w, d: (w, x * x.square().mean(d, keepdim=True).rsqrt()),
    "running_sum": lambda x, w, d: (x.tanh(), (x * w).cumsum(d)),
    "gelu": lambda x, w, d: (F.gelu(x @ w), F.gelu(3 * x).roll(1, d)),
    "attention": lambda x, w, d: (x, (x @ w.T / 3).softmax(d) @ w),
    "cosine": lambda x, w, d: (x.sum(1) / SIZE, F.cosine_similarity(x, w, d)),
    "loss": lambda x, w, d: (F.mse_loss(x, w), x.var(d).square().mean()),
}
ERRORS = {"a sign": (-1, 1), "a factor of 1.1": (1.1, 1), "a dropped term": (0, 1)}
ERRORS["a wrong dimension"] = (1, 0)  # the second term's factor, and its dimension
# With the system that should find an error there.
PLACES = {
    "vmap rule": "vmap",
    "gradient of a vmap rule": "vmap",
    "backward": "jvp",
    "jvp": "jvp",
    "compiled path": "compile",
    "gradient of a compiled path": "compile",
}
SCALES = (1e-6, 1e-3, 1, 1e3, 1e6)
SURROUNDINGS: dict[str, Callable[[Tensor, Tensor], object]] = {
    "alone": lambda y, x: y,
    "beside a huge output": lambda y, x: (y, x * 1e12),
    "beside huge elements": lambda y, x: torch.cat([y.flatten(), x.flatten() * 1e12]),
    "beside a random output": lambda y, x: (y, torch.randn_like(x)),
    "beside random elements": lambda y, x: torch.cat([y.flatten(), torch.rand_like(x[0])]),
}


@dataclass(frozen=True)
class Case:
    op: str
    place: str
    error: str | None
    scale: float
    scales_inputs: bool  # as well as the output. Otherwise the gradients are scaled too
    surrounding: str
    inner_dtype: torch.dtype
    seed: int

    @property
    def unit(self) -> float:
        return self.scale if self.scales_inputs else 1

    def formula(self, place: str | None) -> Formula:
        """With the error, if this is its place."""
        factor, dim = ERRORS[self.error] if self.error and place == self.place else (1, 1)
        terms, unit, scale, dtype = OPS[self.op], self.unit, self.scale, self.inner_dtype

        def formula(x: Tensor, w: Tensor) -> Tensor:
            first, second = terms((x / unit).to(dtype), (w / unit).to(dtype), dim)
            if place is None:
                return (first + second).float() * scale
            # Every other path rounds in a way of its own, as a hand-written one would.
            return second.float() * (factor * scale) + first.float() * scale

        return formula

    def path(self, name: str) -> Formula:
        """Its values and its gradients may each hold the error."""
        values, slopes = self.formula(name), self.formula(f"gradient of a {name}")

        def path(x: Tensor, w: Tensor) -> Tensor:
            y = slopes(x, w)
            return values(x, w).detach() + (y - y.detach())

        return path


def build(case: Case) -> Callable[[Tensor, Tensor], object]:
    compiled, surround = case.path("compiled path"), SURROUNDINGS[case.surrounding]

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(x, w):
            return case.formula(None)(x, w)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return torch.func.vjp(case.formula("backward"), *ctx.saved_tensors)[1](grad)

        @staticmethod
        def jvp(ctx, *tangents):
            return torch.func.jvp(case.formula("jvp"), ctx.saved_tensors, tangents)[1]

        @staticmethod
        def vmap(info, in_dims, x, w):
            return torch.func.vmap(case.path("vmap rule"), in_dims)(x, w), 0

    def op(x: Tensor, w: Tensor) -> object:
        return surround(compiled(x, w) if torch.compiler.is_compiling() else Op.apply(x, w), x)

    return op


def draw(rng: random.Random) -> Case:
    inner_dtype = rng.choices([torch.float32, torch.float16, torch.bfloat16], [8, 1, 1])[0]
    return Case(
        op=rng.choice(list(OPS)),
        place=rng.choice(list(PLACES)),
        error=rng.choice(list(ERRORS)),
        scale=1 if inner_dtype is torch.float16 else rng.choice(SCALES),  # which ends at 65504
        scales_inputs=rng.random() < 0.5,
        surrounding=rng.choice(list(SURROUNDINGS)),
        inner_dtype=inner_dtype,
        seed=rng.randrange(1 << 30),
    )


def results(case: Case, *systems: str) -> tuple[compliance.Result, ...]:
    generator = torch.Generator().manual_seed(case.seed)
    args = [torch.randn(SIZE, SIZE, generator=generator) * case.unit for _ in range(2)]
    args = [arg.requires_grad_() for arg in args]
    return compliance.check(build(case), args, checks="none", under=systems).results


def is_caught(case: Case) -> bool:
    """As a wrong answer: a failure for any other reason does not count."""
    (result,) = results(case, PLACES[case.place])
    wrong_answers = {"mismatch", "wrong-vmap-rule", "wrong-gradient", "stray-tangent"}
    return any(finding.rule in wrong_answers for finding in result.findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planted", type=int, default=600)
    parser.add_argument("--sound", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rng = random.Random(options.seed)

    alarms = 0
    for case in [replace(draw(rng), error=None) for _ in range(options.sound)]:
        for result in results(case, "vmap", "grad", "jvp", "compile"):
            if result.status != "passed":
                alarms += 1
                why = [finding.message for finding in result.findings] or result.reason
                print(f"false alarm under {result.check}: {case}: {why}", flush=True)

    planted, caught = collections.Counter[str](), collections.Counter[str]()
    for case in [draw(rng) for _ in range(options.planted)]:
        groups = "all", f"in the {case.place}", str(case.error), f"at {case.scale:g}"
        groups += case.surrounding, f"{case.inner_dtype} inside".removeprefix("torch.")
        planted.update(groups)
        if is_caught(case):
            caught.update(groups)
        else:
            print(f"missed: {case}", flush=True)

    rows = (
        [it, planted[it], caught[it], f"{caught[it] / planted[it]:.1%}"] for it in sorted(planted)
    )
    print(table(["errors", "planted", "caught", "share"], *rows))
    print(f"{alarms} false alarms in {4 * options.sound} verdicts on {options.sound} sound ops")
    sys.exit(bool(alarms) or caught["all"] < 0.98 * planted["all"])


if __name__ == "__main__":
    main()
