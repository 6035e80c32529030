"""Views alias their base. In-place and out= calls write their target, and return it."""

import contextlib
import operator

import torch
from torch import Tensor

from opinfo import private
from opinfo.probe import Broken, Kit, NotOffered, probe, require

_ONE_OF_SEVERAL = ("x.split(8)[1]", "x.split([4, 12])[1]", "x.unbind()[1]")


def outer_aliasing_fault(kit: Kit, tensor: Tensor, message: str) -> Broken:
    """A wrapper need not keep its own storage and sizes in step, but one that does must always."""
    x = kit.wrap(tensor.clone())
    if private.share_storage(x, x.detach()):
        return Broken(message)
    return NotOffered(f"{message}; `return_and_correct_aliasing` would see to that")


def require_alias(kit: Kit, tensor: Tensor, code: str) -> None:
    """That writes go both ways between `x` and what the case gives."""
    x, plain = kit.pair(tensor)
    view, expected = kit.run(code, x=x), kit.run(code, x=plain)
    kit.same(f"`{code}`", view, expected)
    before, values = private.version(x), -expected
    kit.write(view, values)
    expected.copy_(values)
    kit.same(f"after a write through `{code}`, `x`", x, plain)
    is_counted = private.version(x) > before or code == "x.data"
    require(is_counted, f"a write through `{code}` does not bump the version of `x`")
    values = plain.flip(0, 1)
    kit.write(x, values)
    plain.copy_(values)
    kit.same(f"after a write to `x`, `{code}`", view, expected)


@probe(
    "broken-view",
    *("x.view(-1)", "x.t()", "x.transpose(0, 1)", "x.permute(1, 0)", "x[1]", "x[2:6]"),
    *("x[:, ::2]", "x[...]", "x.unsqueeze(0)", "x.squeeze()", "x.squeeze(0)", "x.diagonal()"),
    *("x.expand(1, -1, -1)", *_ONE_OF_SEVERAL),
    *("x.unfold(1, 2, 2)", "x.as_strided((4, 4), (1, 4), 3)", "x.reshape(32, -1)", "x.data"),
)
def views(kit: Kit, tensor: Tensor, code: str) -> None:
    require_alias(kit, tensor, code)
    x = kit.wrap(tensor.clone())
    view = kit.run(code, x=x)
    if type(view) is type(x) and not private.share_storage(view, x):
        message = (
            f"`{code}` has another storage than `x`, so torch takes it for no alias; "
            "`return_and_correct_aliasing` would see to that"
        )
        # torch's own DTensor leaves that out where an operator gives several views.
        raise NotOffered(message) if code in _ONE_OF_SEVERAL else Broken(message)


def _require_write(kit: Kit, tensor: Tensor, code: str) -> None:
    (x, plain_x), (y, plain_y) = kit.pair(tensor), kit.pair(tensor.flip(0))
    before, alias = private.version(x), x.detach()
    result = kit.run(code, x=x, y=y, plain=tensor.flip(1))
    is_returned = kit.run(code, x=plain_x, y=plain_y, plain=tensor.flip(1)) is plain_x
    kit.same(f"after `{code}`, `x`", x, plain_x)
    kit.same(f"after `{code}`, `y`", y, plain_y)
    require(result is x or not is_returned, f"`{code}` does not return `x`")
    require(private.version(x) > before, f"`{code}` does not bump the version of `x`")
    kit.same(f"after `{code}`, an earlier `x.detach()`", alias, plain_x)


@probe(
    "broken-write",
    *("x.add_(y)", "x.add_(plain, alpha=2)", "x.sub_(y)", "x.mul_(2)", "x.mul_(y)", "x.div_(2)"),
    *("x.neg_()", "x.relu_()", "x.zero_()", "x.fill_(2)", "x.clamp_(min=0)", "x.addcmul_(y, y)"),
    *("x.masked_fill_(plain > 0, 1)", "x.__iadd__(y)", "x.__setitem__(1, 2.0)"),
    "x.__setitem__(plain > 0, 2.0)",
)
def inplace(kit: Kit, tensor: Tensor, code: str) -> None:
    _require_write(kit, tensor, code)


@probe(
    "broken-write",
    *("torch.add(y, y, out=x)", "torch.mul(y, plain, out=x)", "torch.neg(plain, out=x)"),
    *("torch.sin(y, out=x)", "torch.cat([y], out=x)", "torch.cumsum(y, 0, out=x)"),
)
def out(kit: Kit, tensor: Tensor, code: str) -> None:
    _require_write(kit, tensor, code)


_WRITES = (
    *("aten.add_.Tensor(x, y)", "aten.mul_.Tensor(x, y)", "aten.copy_.default(x, y)"),
    *("aten.add.out(y, y, out=x)", "aten.mul.out(y, y, out=x)"),
)


@probe("broken-write", *_WRITES)
def returns_target(kit: Kit, tensor: Tensor, code: str) -> None:
    """Anywhere else than here, torch drops what the handler returns."""

    def write(code: str) -> tuple[Tensor, Tensor]:
        with torch.inference_mode():
            x = kit.wrap(tensor.clone())
            return kit.run(code, x=x, y=kit.wrap(tensor.clone())), x

    def returns_it(code: str) -> bool:
        with contextlib.suppress(Exception):
            return operator.is_(*write(code))
        return False

    is_offered = any(map(returns_it, _WRITES))
    result, x = write(code)
    if result is not x:
        message = f"`{code}` returns another tensor than `x`"
        require(type(result) is type(x) and not is_offered, message)
        raise outer_aliasing_fault(kit, tensor, message)
