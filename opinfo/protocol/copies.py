"""clone, detach, contiguous, to, and copying to and from plain tensors."""

import contextlib

from torch import Tensor

from opinfo.probe import Kit, probe, require
from opinfo.protocol.aliasing import require_alias


def require_class(what: str, result: Tensor, x: Tensor, at: str | None = None) -> None:
    names = type(result).__name__, type(x).__name__
    require(type(result) is type(x), "{} gives a {}, not a {}".format(what, *names), at)


def require_own_memory(kit: Kit, what: str, copy: Tensor, x: Tensor, at: str | None = None) -> None:
    before = kit.unwrap(x).clone()
    kit.write(copy.detach(), -kit.unwrap(copy))
    kit.same(f"after a write to {what}, the original", x, before, at)


def _require_copy(kit: Kit, tensor: Tensor, code: str) -> tuple[Tensor, Tensor]:
    x, plain = kit.pair(tensor)
    copy, expected = kit.run(code, x=x), kit.run(code, x=plain)
    kit.same(f"`{code}`", copy, expected)
    # A subclass whose operators give plain results, as a quantized one's may, is free to here.
    if code == "x.clone()" or _stays_wrapped(x):
        require_class(f"`{code}`", copy, x)
    require_own_memory(kit, f"`{code}`", copy, x)
    return copy, expected


def _stays_wrapped(x: Tensor) -> bool:
    with contextlib.suppress(Exception):
        return type(x.t().neg()) is type(x)
    return False


@probe("broken-copy", "x.clone()", "x.t().clone()", "x[2:].clone()")
def clone(kit: Kit, tensor: Tensor, code: str) -> None:
    _require_copy(kit, tensor, code)


@probe("broken-copy", "x.detach()")
def detach(kit: Kit, tensor: Tensor, code: str) -> None:
    x = kit.wrap(tensor.clone()).requires_grad_(not kit.inference_only)
    result = kit.run(code, x=x)
    require_class(f"`{code}`", result, x)
    require(not result.requires_grad, f"`{code}` requires grad")
    require(kit.inference_only or x.requires_grad, f"after `{code}`, `x` does not require grad")
    require_alias(kit, tensor, code)


@probe("broken-copy", "x.t().contiguous()", "x[:, ::2].contiguous()")
def contiguous(kit: Kit, tensor: Tensor, code: str) -> None:
    x, plain = kit.pair(tensor)
    kit.same("`x.contiguous()`", kit.run("x.contiguous()", x=x), plain)
    if kit.run(code.removesuffix(".contiguous()"), x=x).is_contiguous():
        kit.skip("the subclass says that it is always contiguous")
    copy, _ = _require_copy(kit, tensor, code)
    require(copy.is_contiguous(), f"`{code}` is not contiguous")


@probe(
    "broken-copy",
    *("x.to(copy=True)", "x.to(torch.float64, copy=True)", "x.to(torch.float16, copy=True)"),
    "x.to('meta')",
)
def to(kit: Kit, tensor: Tensor, code: str) -> None:
    if "meta" in code:
        x, plain = kit.pair(tensor)
        copy, expected = kit.run(code, x=x), kit.run(code, x=plain)
    else:
        copy, expected = _require_copy(kit, tensor, code)
    found = copy.dtype, copy.device
    require(found == (expected.dtype, expected.device), "`{}` is {} on {}".format(code, *found))


@probe(
    "broken-copy",
    *("x.copy_(y)", "x.copy_(plain)", "plain.copy_(x)", "x.copy_(plain[0])"),
    "x.copy_(plain.double())",
)
def copy_(kit: Kit, tensor: Tensor, code: str) -> None:
    (x, plain_x), (y, plain_y) = kit.pair(tensor), kit.pair(tensor.flip(0))
    ours = {"x": x, "y": y, "plain": tensor.flip(1)}
    theirs = {"x": plain_x, "y": plain_y, "plain": tensor.flip(1)}
    target, alias = code.partition(".")[0], x.detach()
    result = kit.run(code, **ours)
    require(result is x or target == "plain", f"`{code}` does not return `x`")
    kit.run(code, **theirs)
    for name in ours:
        kit.same(f"after `{code}`, `{name}`", ours[name], theirs[name])
    kit.same(f"after `{code}`, an earlier `x.detach()`", alias, plain_x)
    for name in sorted(ours.keys() - {target}):  # it must not have taken its source's memory
        kit.write(ours[name], -theirs[name])
    kit.same(f"after `{code}` and a write to the source, `{target}`", ours[target], theirs[target])
