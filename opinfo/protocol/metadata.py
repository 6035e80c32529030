"""A subclass reports the sizes, strides, offset, dtype, device and bits of what it wraps."""

import torch
from torch import Tensor

from opinfo import private
from opinfo.probe import Broken, Kit, probe
from opinfo.protocol.aliasing import outer_aliasing_fault

_KIND = ("shape", "dtype", "device")
_LAYOUT = ("stride()", "storage_offset()", "is_conj()", "is_neg()")


def disagreement(kit: Kit, what: str, x: Tensor, plain: Tensor) -> str | None:
    """`plain` is what plain tensors give in its place."""
    inner = kit.unwrap(x)
    # An `unwrap` that computes its result, as a quantized tensor's does, may lay it out anew.
    is_computed = not private.share_storage(inner, kit.unwrap(x))
    for name in (*_KIND, *_LAYOUT):
        ours, inside, usual = (_read(it, name) for it in (x, inner, plain))
        if name in _KIND and ours != usual:
            return f"{what} has {name} {ours}, not {usual}"
        if ours != inside and not (is_computed and name in _LAYOUT and ours == usual):
            return f"{what} has {name} {ours}, but what it wraps has {inside}"
    return None


def _read(tensor: Tensor, name: str) -> object:
    value = getattr(tensor, name.removesuffix("()"))
    value = value() if name.endswith("()") else value
    return list(value) if isinstance(value, tuple) else value


def require_agreement(kit: Kit, what: str, x: Tensor, plain: Tensor, at: str | None = None) -> None:
    if problem := disagreement(kit, what, x, plain):
        raise Broken(problem, at)


@probe(
    "wrong-metadata",
    *("t", "t.t()", "t[8:]", "t[:, ::2]", "t[:1].expand(16, -1)", "t[0]", "t[0, 0]", "t[:0]"),
    *("t.view(2, 8, -1).permute(2, 0, 1)", "t.double()", "t.half()", "t.long()", "t > 0"),
    "t.to('meta')",
)
def metadata(kit: Kit, tensor: Tensor, code: str) -> None:
    plain = kit.run(code, t=tensor)
    require_agreement(kit, f"`wrap({code})`", kit.wrap(plain), plain, "__new__")


@probe(
    "wrong-metadata",
    *("x.t()", "x[8:]", "x[:, 1::2]", "x[1]", "x.view(32, -1)", "x.expand(2, -1, -1)"),
    *("x.t().detach()", "x.t().clone()", "x.t() * 2", "x.sum(0)", "x.sum()", "x > 0"),
    *("x.double()", "x.argmax(0)", "torch.cat([x, x])", "x.view(torch.uint8)"),
    *("x + x", "x @ x.t()", "x.max(0)[1]"),
)
def result_metadata(kit: Kit, tensor: Tensor, code: str) -> None:
    x, plain = kit.pair(tensor)
    result, expected = kit.run(code, x=x), kit.run(code, x=plain)
    require_agreement(kit, f"`{code}`", result, expected)
    kit.same(f"`{code}`", result, expected)
    kit.same(f"after `{code}`, `x`", x, plain)


@probe(
    "wrong-metadata",
    *("x.t_()", "x.transpose_(0, 1)", "x.unsqueeze_(0)", "x.as_strided_((4, 4), (1, 4))"),
)
def reshaped_in_place(kit: Kit, tensor: Tensor, code: str) -> None:
    x, plain = kit.pair(tensor)
    kit.run(code, x=x)
    if problem := disagreement(kit, f"after `{code}`, `x`", x, kit.run(code, x=plain)):
        raise outer_aliasing_fault(kit, tensor, problem)


@probe("wrong-metadata", "z.conj()", "z.conj().imag", "z.conj().conj()", "z.mH")
def lazy_bits(kit: Kit, tensor: Tensor, code: str) -> None:
    """Inside `__torch_dispatch__`, torch ignores the bits of the inner tensor."""
    z, plain = kit.pair(torch.complex(tensor.float(), tensor.float().flip(0)))
    expected = kit.run(code, z=plain)
    require_agreement(kit, f"`wrap({code})`", kit.wrap(expected), expected, "__new__")
    result = kit.run(code, z=z)
    require_agreement(kit, f"`{code}`", result, expected)
    kit.same(f"`{code} * 2`", kit.run("x * 2", x=result), expected * 2)
