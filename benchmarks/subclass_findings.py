"""Confirms what the checker finds in the subclasses of `real_subclasses.py`, with torch alone.

    python benchmarks/subclass_findings.py TWO|MASKED|INT8 [REPORT.json]

It repeats each finding of the protocol. Given the report of a run on torch's database, it also runs
each op that failed there by hand.
"""

import collections
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import real_subclasses
import torch
import torch.nn.functional as F
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.logging_tensor import LoggingTensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# Each runs with `x` and `y` wrapped, and then with them plain. It must give another answer.
PROTOCOL = {
    "TWO": [
        "unwrap(wrap(plain * 1j).conj() * 2)",
        "seeded(x.normal_)",
        "(x + Stranger(plain), Stranger.asked.pop())[1]",
        "inferring(lambda: x.chunk(2)[1].shape)",
    ],
    "MASKED": [
        *(f"({view}.copy_(-{view}), unwrap(x))[1]" for view in ("x.view(-1)", "x.data")),
        "(x.detach().copy_(y), unwrap(x))[1]",
        *(f"unwrap((x.detach(), x.{it})[0])" for it in ("add_(y)", "neg_()", "copy_(y)")),
        "unwrap(x.add_(plain, alpha=2))",
        *(f"unwrap(torch.{it}, out=x))" for it in ("add(y, y", "neg(plain", "cat([y]")),
        "unwrap(x.view(torch.uint8))",
        "unwrap(torch.cat([x, plain]))",
        *(f"{it}.stride()" for it in ("wrap(plain.t())", "x.t()", "x.t().detach()", "(x.t() * 2)")),
        "x.argmax(0).dtype",
        "inferring(lambda: x.softmax(-1).shape)",
        "inferring(lambda: x.t().contiguous().shape)",
        *(f"(x.{it}(Stranger(plain)), Stranger.asked.pop())[1]" for it in ("add", "mul", "add_")),
    ],
    "INT8": [
        "unwrap(x.copy_(plain))",
        "plain.copy_(x)",
        "inferring(lambda: torch.ops.aten.copy_.default(z := wrap(plain), wrap(plain)) is z)",
        "wrap(plain.t()).stride()",
        "x.double().dtype",
        "(x.to(copy=True).copy_(y), unwrap(x))[1]",
        "inferring(lambda: F.dropout(x, training=False).shape)",
    ],
}


class Stranger(LoggingTensor):
    """It answers any call in which it comes second, and notes whether the first is as given."""

    asked: list[bool] = []  # noqa: RUF012
    first: Any = None

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        cls.asked.append(args[0] is cls.first)
        return args[-1]


def seeded(draw: Callable[[], Any]) -> torch.Tensor:
    torch.manual_seed(0)
    draw()
    return torch.rand(2)


def is_same(first: Any, second: Any, tolerance: float = 1e-3) -> bool:
    try:
        torch.testing.assert_close(first, second, rtol=tolerance, atol=tolerance, equal_nan=True)
    except TypeError:  # no tensor
        return bool(first == second)
    except AssertionError:
        return False
    return True


def unwrapper(subclass: Any) -> Callable[[Any], Any]:
    kind = type(subclass.wrap(torch.ones(2, 2)))
    return lambda value: subclass.unwrap(value) if isinstance(value, kind) else value


def outcome(code: str, wrap: Any, unwrap: Any) -> Any:
    torch.manual_seed(0)
    x, y, plain = wrap(torch.randn(4, 8)), wrap(torch.randn(4, 8)), torch.randn(4, 8)
    Stranger.first, inferring = x, lambda action: torch.inference_mode()(action)()
    return eval(code, {**globals(), **locals(), "F": F})


def confirm_protocol(subclass: Any, codes: list[str]) -> None:
    unwrap = unwrapper(subclass)
    for code in codes:
        expected = outcome(code, torch.clone, unwrap)
        try:
            is_right = is_same(outcome(code, subclass.wrap, unwrap), expected, 0.1)
            verdict = "NOT CONFIRMED" if is_right else "confirmed: it differs"
        except Exception as error:
            verdict = f"confirmed: {type(error).__name__}"
        print(f"{verdict:32}{code}")


def run_sample(op: Any, sample: Any, convert: Callable[[int, Any], Any], unwrap: Any) -> list[Any]:
    """The outputs, and the gradients of the first if a tensor requires grad."""
    values, spec = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    for index, value in enumerate(values):
        if isinstance(value, torch.Tensor):
            values[index] = convert(index, value.detach().clone())
            values[index].requires_grad_(value.requires_grad)
    args, kwargs = tree_unflatten(values, spec)
    outputs = tree_leaves(op(*args, **kwargs))
    inputs, roots = (
        [t for t in it if getattr(t, "requires_grad", False)] for it in (values, outputs)
    )
    if inputs and (roots := roots[:1]):  # `eig` refuses a random cotangent for its second
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(it.shape, dtype=it.dtype, generator=generator) for it in roots]
        wrapped = [
            it if unwrap(y) is y else convert(-1, it) for y, it in zip(roots, seeds, strict=True)
        ]
        outputs += torch.autograd.grad(roots, inputs, wrapped, allow_unused=True)
    return [unwrap(it) for it in outputs]


def failures(op: Any, subclass: Any, unwrap: Any) -> Iterator[bool]:
    """With every tensor wrapped, and then each alone."""

    def converter(only: int | None, then: Any) -> Callable[[int, Any], Any]:
        def convert(index: int, tensor: Any) -> Any:
            try:
                is_chosen = only in (None, index) and (not subclass.takes or subclass.takes(tensor))
                is_dense = tensor.layout is torch.strided
                return then(subclass.wrap(tensor)) if is_chosen and is_dense else tensor
            except Exception:  # the checker leaves it plain too
                return tensor

        return convert

    trains = op.supports_autograd and not subclass.inference_only
    for sample in op.sample_inputs("cpu", torch.float32, requires_grad=trains):
        values = tree_leaves(((sample.input, *sample.args), sample.kwargs))
        for only in (None, *(i for i, it in enumerate(values) if isinstance(it, torch.Tensor))):
            try:
                expected = run_sample(op, sample, converter(only, unwrap), unwrap)
            except Exception:
                continue
            try:
                actual = run_sample(op, sample, converter(only, lambda it: it), unwrap)
                yield len(actual) != len(expected) or not all(map(is_same, actual, expected))
            except Exception:
                yield True


def confirm_database(subclass: Any, report: Path) -> None:
    results = {it["op"]: it for it in json.loads(report.read_text())["results"]}
    unwrap, unconfirmed, counts = unwrapper(subclass), [], collections.Counter[bool]()
    for op in op_db:
        result = results.get(".".join(filter(None, [op.name, op.variant_test_name])))
        if result and result["status"] == "failed":
            counts[is_confirmed := any(failures(op, subclass, unwrap))] += 1
            unconfirmed += [result["op"]] * (not is_confirmed)
    print(f"{counts[True]} of {counts.total()} failing ops fail by hand; not {unconfirmed}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    name, *reports = sys.argv[1:]
    confirm_protocol(getattr(real_subclasses, name), PROTOCOL[name])
    for path in reports:
        confirm_database(getattr(real_subclasses, name), Path(path))
