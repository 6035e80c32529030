"""`__tensor_flatten__` round-trips, and the subclass works under compile."""

from collections.abc import Callable

import torch
from torch import Tensor

from opinfo import private
from opinfo.probe import Kit, NotOffered, must_not_raise, probe, require
from opinfo.protocol.parameters import require_twin

_FLATTEN, _UNFLATTEN = "__tensor_flatten__", "__tensor_unflatten__"


def _require_offer(kit: Kit, x: Tensor) -> None:
    offered = [name for name in (_FLATTEN, _UNFLATTEN) if hasattr(x, name)]
    if not offered:
        kit.skip(f"the subclass has no {_FLATTEN}, which is optional")
    require(len(offered) == 2, f"it has only {offered[0]}, and torch needs both", offered[0])


@probe("broken-flatten", "t", "t.t()", "t[8:]", "t.double()")
def flatten(kit: Kit, tensor: Tensor, code: str) -> None:
    x, other = (kit.wrap(kit.run(code, t=tensor.clone())) for _ in range(2))
    _require_offer(kit, x)
    with must_not_raise(f"`{_FLATTEN}`", _FLATTEN):
        names, context = getattr(x, _FLATTEN)()
        inner = {name: getattr(x, name) for name in names}
    for name, value in inner.items():
        is_traceable = isinstance(value, Tensor) or private.is_opaque(value)
        require(is_traceable, f"it names `{name}`, which is no tensor", _FLATTEN)
    with must_not_raise(f"`{_UNFLATTEN}`", _UNFLATTEN):
        rebuilt = getattr(type(x), _UNFLATTEN)(dict(inner), context, x.shape, x.stride())
    what = f"`wrap({code})`, flattened and unflattened,"
    require_twin(kit, what, rebuilt, x, other, _UNFLATTEN)
    for name, value in inner.items():
        found = getattr(rebuilt, name)
        is_shared = found is value or (
            type(found) is type(value) is Tensor and found.is_set_to(value)
        )
        require(is_shared, f"{what} does not hold the `{name}` that it was given", _UNFLATTEN)


def _call(
    function: Callable[[Tensor, Tensor], Tensor], x: Tensor, plain: Tensor
) -> tuple[Tensor, bool]:
    return function(x, plain), torch.compiler.is_compiling()


def _was_declined(error: BaseException | None) -> bool:
    """Dynamo may fail in its turn, as it prints the operands."""
    if error is None:
        return False
    return "Multiple dispatch failed" in str(error) or _was_declined(error.__context__)


_COMPILED = {
    "(x * x + x).t()": lambda x, _: (x * x + x).t(),
    "F.linear(plain, x)": lambda x, plain: torch.nn.functional.linear(plain, x),
}


@probe("broken-flatten", *_COMPILED)
def compiled(kit: Kit, tensor: Tensor, code: str) -> None:
    def outcome(x: Tensor, result: Tensor) -> dict[str, Tensor]:
        if kit.inference_only:
            return {f"`{code}`": result}
        return {f"`{code}`": result, "the gradient": torch.autograd.grad(result.sum(), x)[0]}

    function, other = _COMPILED[code], tensor.flip(0)
    x, plain = (it.requires_grad_(not kit.inference_only) for it in kit.pair(tensor))
    _require_offer(kit, x)
    eager = outcome(x, function(x, other))  # what fails here has nothing to do with compile
    expected = outcome(plain, function(plain, other))
    with kit.compiled(_call) as call, must_not_raise(f"compiling `{code}`", _FLATTEN):
        try:
            result, was_compiled = call(function, x, other)
        except Exception as error:
            if "plain" not in code or not _was_declined(error):
                raise
            raise NotOffered(
                f"`{code}` does not compile, as the handler returns NotImplemented for FakeTensor "
                "or FunctionalTensor, which stand for plain tensors there",
                "__torch_dispatch__",
            ) from None
        found = outcome(x, result)
    if not was_compiled:
        kit.skip("torch.compile is turned off in this process")
    for name, value in found.items():
        kit.same(f"without compile, {name}", eager[name], expected[name])
        kit.same(f"under compile, {name}", value, expected[name], _UNFLATTEN)
