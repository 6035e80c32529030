"""What a handler must expect: whole composites, other subclasses, and random operators."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from opinfo import private
from opinfo.probe import Kit, NotOffered, must_not_raise, probe, require

_VIEW_OF_A_NORMAL_TENSOR = "Cannot set version_counter for inference tensor"


@probe(
    "unhandled-composite",
    *("F.linear(plain, x)", "F.linear(x, y, plain[:, 0])", "x @ plain.t()", "x.square()"),
    *("x.softmax(-1)", "F.layer_norm(x, x.shape[1:])", "torch.einsum('ij,kj', x, y)"),
    *("F.dropout(x, training=False)", "x.reshape(32, -1)", "x.flatten()", "x.chunk(2)[1]"),
    *("x.narrow(0, 2, 4)", "x.t().contiguous()", "x.to(torch.float64)"),
)
def composites(kit: Kit, tensor: Tensor, code: str) -> None:
    """With tensors made under inference_mode, and then with older ones, as a model's are."""

    def operands() -> dict[str, Tensor]:
        return {"x": kit.wrap(tensor.clone()), "y": kit.wrap(tensor.flip(0)), "plain": tensor}

    def kind(result: Tensor, x: Tensor) -> str:
        is_view = private.share_storage(kit.unwrap(result), kit.unwrap(x))
        name = f"a {type(result).__name__}"
        return f"{name} that is a view of `x`" if is_view and "F." not in code else name

    older = operands()
    expected = kit.run(code, **{name: kit.unwrap(it) for name, it in older.items()})
    usual = kind(kit.run(code, **older), older["x"])  # a failure here is none of inference_mode's
    what = f"under inference_mode, `{code}`"
    with torch.inference_mode():
        for given in (operands(), older):
            with must_not_raise(what):
                try:
                    result = kit.run(code, **given)
                except RuntimeError as error:
                    if _VIEW_OF_A_NORMAL_TENSOR not in str(error):
                        raise
                    raise NotOffered(
                        f"{what} raises if `x` was made outside it. To mend that, wrap a view of "
                        "such a tensor under `torch.inference_mode(False)`",
                        "__new__",
                    ) from None
            kit.same(what, result, expected)
            found = kind(result, given["x"])
            require(found == usual, f"{what} gives {found}, but otherwise {usual}")


def _stranger(tensor: Tensor, like: Tensor, asked: list[bool]) -> Tensor:
    """Of a class that has the same kind of handler. It notes whether its turn comes in time."""

    def handle(
        cls: type,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if type(like) in types:
            asked.append(True)
            return args[0] if isinstance(args[0], Tensor) else like
        with private.without_dispatch(), private.without_subclass_functions():
            return func(*args, **kwargs or {})

    name = "__torch_dispatch__" if private.has_dispatch(like) else "__torch_function__"
    return private.make_subclass(type("Stranger", (Tensor,), {name: classmethod(handle)}), tensor)


@probe(
    "unknown-subclass",
    *("torch.add(x, other)", "torch.mul(x, other)", "torch.cat([x, other])", "x.add_(other)"),
)
def unknown_subclass(kit: Kit, tensor: Tensor, code: str) -> None:
    x, asked = kit.wrap(tensor.clone()), list[bool]()
    kit.run(code, x=x, other=tensor)  # what fails here has nothing to do with the stranger
    what = f"with `other` of a subclass that it does not know, `{code}`"
    with must_not_raise(what):
        kit.run(code, x=x, other=_stranger(tensor, x, asked))
    require(asked, f"{what} does not leave the call to that class")


@probe(
    "wrong-draws",
    *("x.normal_()", "x.uniform_()", "x.bernoulli_(0.5)", "torch.rand_like(x)"),
    *("torch.randn_like(x)", "torch.bernoulli(x)", "F.dropout(x)", "torch.multinomial(x, 1)"),
)
def random(kit: Kit, tensor: Tensor, code: str) -> None:
    seed, draws = torch.initial_seed(), []
    for x in kit.pair(tensor.sigmoid() / 2 + 0.25):
        torch.manual_seed(seed)
        kit.run(code, x=x)
        draws.append(torch.rand(4, device=tensor.device).tolist())
    require(draws[0] == draws[1], f"after `{code}`, the next random numbers are not the usual ones")
