"""The production systems as a user would run them: plain torch, and nothing of the checker's.

`by_hand.verdict(SYSTEMS[name], function, args, kwargs)` runs one.
"""

import copy
from collections.abc import Callable
from typing import Any

import by_hand
import torch
from by_hand import Call, NotApplicable
from torch import Tensor
from torch.distributed._local_tensor import LocalTensor, LocalTensorMode
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.fx.experimental import _config as shape_config
from torch.utils import _pytree as pytree
from torch.utils import checkpoint as checkpointing


def _batch(call: Call) -> list[int]:
    tensors = call.tensors()
    shaped = [i for i, it in enumerate(tensors) if i >= call.state_count and it.dim()]
    return [i for i in shaped if len(tensors[i]) == len(tensors[shaped[0]])]


def sharded(call: Call) -> None:
    tensors = call.tensors()
    if not tensors:
        raise NotApplicable
    expected = call.both_passes(tensors)
    layouts = [{}, {i: 0 for i in _batch(call) if len(tensors[i]) > 1}]
    layouts += [{i: it.dim() - 1} for i, it in enumerate(tensors) if it.dim() and it.size(-1) > 1]

    def whole(it: Tensor) -> Tensor:
        return it.full_tensor() if isinstance(it, DTensor) else it

    for layout in layouts:
        with by_hand.mesh_of(2) as mesh, LocalTensorMode(2) as mode:
            leaves = [
                distribute_tensor(
                    mode.rank_map(lambda _, it=it: it.detach().clone()),
                    mesh,
                    [Shard(layout[i]) if i in layout else Replicate()],
                    src_data_rank=None,
                ).requires_grad_(it.requires_grad)
                for i, it in enumerate(tensors)
            ]
            outputs = list(map(whole, call(*leaves)))
            cotangents = [mode.rank_map(lambda _, c=c: c.clone()) for c in call.cotangents]
            found = [*outputs, *map(whole, call.gradients(leaves, outputs, cotangents))]
            found = [it.wait() if hasattr(it, "wait") else it for it in found]
        for rank in range(2):
            parts = [t._local_tensors[rank] if isinstance(t, LocalTensor) else t for t in found]
            call.compare(parts, expected)


def _resized(call: Call) -> list[list[Tensor]]:
    """The tensors at up to three batch sizes that the op takes."""
    batch, found = _batch(call), []
    if not batch or not (size := len(call.tensors()[batch[0]])):
        return []
    for other in (n for n in (size, size + 1, size + 2, size + 4) if n > 1):
        tensors = [
            it.detach()[torch.arange(other) % size].requires_grad_(it.requires_grad)
            if i in batch
            else it
            for i, it in enumerate(call.tensors())
        ]
        try:
            call(*_copies(tensors))
            found.append(tensors)
        except Exception:
            continue
    return found[:3] if len(found) > 1 else []


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    return [it.detach().clone().requires_grad_(it.requires_grad) for it in tensors]


def _step(call: Call, tensors: list[Tensor]) -> list[Tensor]:
    """Outputs, gradients, and the tensors afterwards."""
    outputs, generator = call(*tensors), torch.Generator().manual_seed(0)
    cotangents = [
        torch.randn(outputs[i].shape, generator=generator).to(outputs[i]) for i in call.used
    ]
    return [*outputs, *call.gradients(tensors, outputs, cotangents), *tensors]


def _compiled(call: Call, batches: list[list[Tensor]], **options: Any) -> None:
    expected = [_step(call, _copies(it)) for it in batches]
    torch._dynamo.reset()
    call.compiled = torch.compile(call.function, fullgraph=True, **options)
    for number, tensors in enumerate(batches):
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            call.compare(_step(call, tensors), expected[number])


def dynamic(call: Call) -> None:
    if not (batches := _resized(call)):
        raise NotApplicable
    with shape_config.patch(use_duck_shape=False):
        _compiled(call, batches, dynamic=True, backend="aot_eager")


def inductor(call: Call) -> None:
    with torch._inductor.config.patch(compile_threads=1):
        _compiled(call, [call.tensors()])


def export(call: Call) -> None:
    class Whole(torch.nn.Module):
        def forward(self, tensors: list[Tensor]) -> list[Tensor]:
            return call(*tensors)

    program = torch.export.export(Whole(), (call.tensors(),), strict=False).module()
    for change in (torch.clone, lambda it: it * 0.9 if it.is_floating_point() else it):
        call.compare(program(call.tensors(change)), call(*call.tensors(change)))
    if batches := _resized(call):
        batch = _batch(call)
        shapes = [
            {0: torch.export.Dim.DYNAMIC} if i in batch else None for i in range(len(batches[0]))
        ]
        program = torch.export.export(
            Whole(), (_copies(batches[0]),), dynamic_shapes=(shapes,), strict=False
        ).module()
        for tensors in batches:
            call.compare(program(_copies(tensors)), call(*_copies(tensors)))


def autocast(call: Call) -> None:
    wide = [i for i, it in enumerate(call.tensors()) if it.dtype is torch.float32]
    if not wide:
        raise NotApplicable

    def rounded(first: int | None, dtype: torch.dtype) -> list[Tensor]:
        given = enumerate(call.tensors())
        return _copies([it.bfloat16().to(dtype) if i == first else it for i, it in given])

    for first in [None, *[i for i in wide if i >= call.state_count][:1]]:
        try:
            expected = call.both_passes(rounded(first, torch.float32))
        except Exception:
            continue
        tensors = rounded(first, torch.bfloat16)
        with torch.autocast("cpu"):
            outputs = call(*tensors)
        cotangents = [
            c.to(outputs[i].dtype) for c, i in zip(call.cotangents, call.used, strict=True)
        ]
        actual = [*outputs, *call.gradients(tensors, outputs, cotangents)]
        for got, wanted in zip(actual, expected, strict=True):
            got, wanted = (it.to(torch.cfloat)[wanted.isfinite()] for it in (got, wanted))
            assert got.isfinite().all(), "it is not finite"
            is_near = (got - wanted).norm() <= 0.15 * wanted.norm() + 1e-6
            assert call.is_random or is_near, "it is off by more than 15%"


def checkpoint(call: Call) -> None:
    if not call.used:
        raise NotApplicable

    def step(run: Callable[..., list[Tensor]]) -> list[Tensor]:
        torch.manual_seed(0)
        tensors = call.tensors()
        return [*call.both_passes(tensors, run=run), *tensors]

    expected = step(call)
    call.is_random = False
    call.compare(
        step(lambda *it: checkpointing.checkpoint(call, *it, use_reentrant=False)), expected
    )


def inference(call: Call) -> None:
    """A cache outside the module is filled already, so this can miss what the checker finds."""
    plain = copy.copy(call)
    if isinstance(call.unused, torch.nn.Module):
        plain.function, call.function = copy.deepcopy(call.unused), call.unused
    tensors = call.tensors()
    with torch.inference_mode():
        first = call(*tensors)
    actual = pytree.tree_leaves([first, call.both_passes(call.tensors())])
    call.compare(actual, [*plain(*plain.tensors()), *plain.both_passes(plain.tensors())])


SYSTEMS = {
    it.__name__: it for it in (sharded, dynamic, export, inductor, autocast, checkpoint, inference)
}
