"""The quick systems as a user would run them: plain torch, and nothing of the checker's.

`verdict(system, function, args, kwargs)` is "passed", "skipped" or the error. It is the second
opinion on the checker's verdicts, and the floor of its cost.
"""

import contextlib
import copy
import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, func
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
from torch.nn.utils.stateless import _reparametrize_module  # as in `functional_call`
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils import _pytree as pytree


class NotApplicable(Exception):
    pass


class Call:
    """A call as a function of its tensors, a module's parameters and buffers among them."""

    def __init__(self, function: Any, args: Any, kwargs: Any) -> None:
        self.function, state = function, {}
        self.compiled: Any = None
        self.unused = function  # as it was before any call
        if isinstance(function, torch.nn.Module):
            self.function, self.unused = copy.deepcopy(function), copy.deepcopy(function)
            state = dict(function.named_parameters()) | dict(function.named_buffers())
        self._flat, self._spec = pytree.tree_flatten((state, tuple(args), kwargs))
        self._tensors = [it for it in self._flat if isinstance(it, Tensor)]
        self.state_count = len(state)  # the first tensors are the module's
        self.varying = [i for i, it in enumerate(self._tensors) if it.requires_grad]
        torch.manual_seed(0)
        before = torch.get_rng_state()
        self.outputs = self(*self.tensors())
        self.is_random = not torch.equal(before, torch.get_rng_state())
        self.used = [i for i, it in enumerate(self.outputs) if it.requires_grad]
        self.cotangents = [_random_like(self.outputs[i]) for i in self.used]

    def tensors(self, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> list[Tensor]:
        return [convert(t.detach().clone()).requires_grad_(t.requires_grad) for t in self._tensors]

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        given = list(tensors)
        flat = [given.pop(0) if isinstance(it, Tensor) else it for it in self._flat]
        state, args, kwargs = pytree.tree_unflatten(flat, self._spec)
        is_module = isinstance(self.function, torch.nn.Module)
        with (
            _reparametrize_module(self.function, state, tie_weights=True)
            if is_module
            else contextlib.nullcontext()
        ):
            result = (self.function if self.compiled is None else self.compiled)(*args, **kwargs)
        return [it for it in pytree.tree_leaves(result) if isinstance(it, Tensor)]

    def of_varying(self, tensors: list[Tensor]) -> tuple[Any, tuple[Tensor, ...]]:
        if not self.used:
            raise NotApplicable

        def function(*primals: Tensor) -> list[Tensor]:
            given = dict(zip(self.varying, primals, strict=True))
            outputs = self(*(given.get(i, it) for i, it in enumerate(tensors)))
            return [outputs[i] for i in self.used]

        return function, tuple(tensors[i] for i in self.varying)

    def gradients(
        self, tensors: list[Tensor], outputs: list[Tensor], cotangents: Any
    ) -> list[Tensor]:
        inputs, used = [tensors[i] for i in self.varying], [outputs[i] for i in self.used]
        found = torch.autograd.grad(used, inputs, cotangents, allow_unused=True) if used else ()
        return [
            torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=False)
        ]

    def both_passes(
        self, tensors: list[Tensor], convert: Any = torch.clone, run: Any = None
    ) -> Any:
        outputs = (run or self)(*tensors)
        return [*outputs, *self.gradients(tensors, outputs, [convert(c) for c in self.cotangents])]

    def compare(self, actual: Any, expected: Any, values: bool = True) -> None:
        for got, wanted in zip(actual, expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), "other shapes or dtypes"
            if values and not self.is_random:
                scale = (
                    max([1, *wanted.nan_to_num(0, 0, 0).abs().flatten().tolist()])
                    if wanted.is_floating_point()
                    else 1
                )
                torch.testing.assert_close(
                    got, wanted, rtol=1e-3, atol=1e-3 * scale, equal_nan=True
                )


def _random_like(tensor: Tensor) -> Tensor:
    return torch.randn_like(tensor) if tensor.layout is torch.strided else tensor.detach() * 0.5


def _other_row(tensor: Tensor) -> Tensor:
    return tensor * 0.9 if tensor.is_floating_point() else tensor.clone()


def _batched(call: Call, mix: Any, function: Any, plain: Any) -> None:
    def rows() -> list[list[Tensor]]:
        other = zip(call.tensors(), call.tensors(_other_row), strict=True)
        return [call.tensors(), [pair[i in mix] for i, pair in enumerate(other)]]

    stacked = [
        torch.stack(it) if i in mix else it[0] for i, it in enumerate(zip(*rows(), strict=True))
    ]
    dims = tuple(0 if i in mix else None for i in range(len(stacked)))
    actual = func.vmap(function, dims, randomness="different")(*stacked)
    call.compare(actual, map(torch.stack, zip(*(plain(*row) for row in rows()), strict=True)))


def vmap(call: Call) -> None:
    count = len(call.tensors())
    if not count:
        raise NotApplicable
    for mix in [range(count), *([i] for i in range(count) if count > 1)]:
        _batched(call, mix, call, call)
        _backward_through_vmap(call, mix, ())
    for last in (range(0, count, 2), range(1, count, 2)):
        _backward_through_vmap(call, range(count), last)
    _unlike_rows(call)


def _backward_through_vmap(call: Call, mix: Any, last: Any) -> None:
    """Some have the batch dimension last. Both rows are the sample, so both give its gradients."""
    try:
        expected = call.both_passes(call.tensors())
    except Exception:
        return
    leaves, given, dims = call.tensors(), [], []
    for index, leaf in enumerate(leaves):
        dim = -1 if index in last else 0
        given.append(torch.stack([leaf, leaf]).movedim(0, dim) if index in mix else leaf)
        dims.append(dim if index in mix else None)
    outputs = func.vmap(call, tuple(dims), randomness="different")(*given)
    halves = [torch.stack([c, c]) * 0.5 for c in call.cotangents]
    call.compare([*(it[0] for it in outputs), *call.gradients(leaves, outputs, halves)], expected)


def _unlike_rows(call: Call) -> None:
    """A shape that depends on values shows beside a row of zeros or of ones."""
    for fill in (torch.zeros_like, torch.ones_like):
        try:
            call(*call.tensors(fill))
        except Exception:
            continue
        batches = map(torch.stack, zip(call.tensors(), call.tensors(fill), strict=True))
        func.vmap(call, randomness="different")(*batches)


def grad(call: Call) -> None:
    def pullback(*tensors: Tensor) -> Any:
        function, primals = call.of_varying(list(tensors))
        return func.vjp(function, *primals)[1]

    def plain(*tensors: Tensor, scale: float = 1) -> list[Tensor]:
        return call.gradients(list(tensors), call(*tensors), [c * scale for c in call.cotangents])

    call.compare(pullback(*call.tensors())(call.cotangents), plain(*call.tensors()))
    actual = func.vmap(pullback(*call.tensors()))(
        [torch.stack([c, c * -2]) for c in call.cotangents]
    )
    expected = plain(*call.tensors()), plain(*call.tensors(), scale=-2)
    call.compare(actual, map(torch.stack, zip(*expected, strict=True)))
    with contextlib.suppress(NotApplicable):
        try:
            vmap(call)
        except Exception:
            return
        _batched(
            call, range(len(call.tensors())), lambda *it: pullback(*it)(call.cotangents), plain
        )


def jvp(call: Call) -> None:
    copies = [call.tensors(), call.tensors()]

    def push(*tangents: Tensor) -> Any:
        return func.jvp(*call.of_varying(copies.pop()), tangents)[1]

    primals = call.of_varying(call.tensors())[1]
    tangents = [_random_like(primal) for primal in primals]
    for index, primal in enumerate(primals):
        if (
            primal.layout is torch.strided
            and primal.dim() > 1
            and primal.shape == primal.mT.shape
            and primal.allclose(primal.mH)
        ):
            tangents[index] = tangents[index] + tangents[index].mH
    found = push(*tangents)
    batch = func.vmap(push, randomness="same")(*(torch.stack([t, t]) for t in tangents))
    call.compare([it[1] for it in batch], found)
    gradients = call.both_passes(call.tensors())[len(call.outputs) :]
    pairs = zip(found, call.cotangents, strict=True), zip(gradients, tangents, strict=True)
    forward, reverse = (torch.cat([(a.conj() * b).real.flatten() for a, b in it]) for it in pairs)
    gap, size = (forward.sum() - reverse.sum()).abs(), forward.norm() + reverse.norm()
    assert call.is_random or not reverse.isfinite().all() or gap <= 1e-3 * size + 1e-4, (
        "the modes differ"
    )


def fake(call: Call) -> None:
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    tensors = call.tensors(mode.from_tensor)
    with mode:
        actual = call.both_passes(tensors, mode.from_tensor)
    call.compare(actual, call.both_passes(call.tensors()), values=False)


def meta(call: Call) -> None:
    if not call.tensors():
        raise NotApplicable
    actual = call.both_passes(call.tensors(lambda t: t.to("meta")), lambda t: t.to("meta"))
    call.compare(actual, call.both_passes(call.tensors()), values=False)


@contextlib.contextmanager
def mesh_of(ranks: int) -> Iterator[Any]:
    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    sys.excepthook = sys.__excepthook__
    try:
        yield init_device_mesh("cpu", (ranks,))
    finally:
        dist.destroy_process_group()


def dtensor(call: Call) -> None:
    if not call.tensors():
        raise NotApplicable
    with mesh_of(1) as mesh:

        def convert(tensor: Tensor) -> Tensor:
            return DTensor.from_local(tensor, mesh, [Replicate()])

        found = call.both_passes(call.tensors(convert), convert)
        actual = [it.full_tensor() if isinstance(it, DTensor) else it for it in found]
    call.compare(actual, call.both_passes(call.tensors()))


def compile(call: Call) -> None:
    torch._dynamo.reset()
    call.compiled = torch.compile(call.function, fullgraph=True, backend="aot_eager")
    tensors, plain = call.tensors(), call.tensors()
    actual = call.both_passes(tensors)
    for _ in range(10):  # past the recompile limit
        call(*call.tensors())
    call.compiled = None
    call.compare([*actual, *tensors], [*call.both_passes(plain), *plain])


SYSTEMS = {system.__name__: system for system in (vmap, grad, jvp, fake, meta, dtensor, compile)}


def verdict(
    system: Callable[[Call], None], function: Any, args: Any, kwargs: Any = None
) -> str | Exception:
    logging.disable(logging.CRITICAL)
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        call = Call(function, args, kwargs or {})
        try:
            system(call)
        except NotApplicable:
            return "skipped"
        except Exception as error:
            return error
    return "passed"
