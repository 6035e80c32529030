"""Whether `unwrap` undoes `wrap`, and how much is lost on the way."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import Parameter

from compliance.calls import layouts
from compliance.engine import wording
from compliance.engine.isolation import isolated
from compliance.errors import UsageError, located
from compliance.numerics.comparison import Comparer
from compliance.options import Subclass
from opinfo.samples import Make, summarize

_SHAPES = ((16, 128), (128,), (2, 16, 128), (16, 16, 4, 4))  # quantizers want whole groups
_SLIGHT_LOSS = 0.005  # of the largest element: that of 8 bits
_EXACT = Comparer({})


class NoRoundTrip(Exception):
    """`wrap` or `unwrap` raises for this tensor, or gives the wrong kind of thing."""


def takes(subclass: Subclass, tensor: Tensor) -> bool:
    try:
        return subclass.takes is None or bool(subclass.takes(tensor))
    except Exception as error:
        problem = f"`takes` raises for {summarize(tensor)}: {wording.error_and_site(error)}"
        raise UsageError(problem) from None


def takes_in_some_form(subclass: Subclass, tensor: Tensor) -> bool:
    return takes(subclass, tensor) or takes(subclass, Parameter(tensor, layouts.is_inexact(tensor)))


def round_trip(subclass: Subclass, tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The wrapped tensor, and what it unwraps to."""
    step = "wrap"
    try:
        wrapped = subclass.wrap(tensor)
        if not isinstance(wrapped, Tensor) or type(wrapped) in (Tensor, Parameter):
            raise NoRoundTrip(f"`wrap` must give a subclass of Tensor, not {_kind(wrapped)}")
        step = "unwrap"
        back = subclass.unwrap(wrapped)
    except NoRoundTrip:
        raise
    except Exception as error:
        raise NoRoundTrip(f"`{step}` raises {wording.error_and_site(error)}") from None
    if type(back) not in (Tensor, Parameter):
        raise NoRoundTrip(f"`unwrap` must give a plain tensor, not {_kind(back)}")
    if how := _EXACT.difference(back, tensor, values=False):
        raise NoRoundTrip(f"it does not round-trip: unwrap(wrap(t)) {how}")
    return wrapped, back.detach()


def require_round_trip(subclass: Subclass, device: str, dtypes: Iterable[str]) -> None:
    """One refusal before the run, in place of a finding for every op."""
    with located(repr(subclass)), isolated(torch.device(device)):
        takes(subclass, torch.zeros(()))  # it must have an answer for any tensor
        refusals, works = [], False
        for tensor in _candidates(subclass, torch.device(device), dtypes):
            try:
                _require_likeness(subclass, tensor)
                works = True
            except NoRoundTrip as refusal:
                refusals.append(f"for {summarize(tensor)}, {refusal}")
        if refusals and not works:  # otherwise each result names the tensors that stayed plain
            raise UsageError(refusals[0])


def loss_of(subclass: Subclass, make: Make) -> float:
    """What a round trip loses, as a share of the largest element."""
    for tensor in _candidates(subclass, make.device, [str(make.dtype).removeprefix("torch.")]):
        try:
            return _loss(round_trip(subclass, tensor.clone())[1], tensor)
        except NoRoundTrip:
            continue
    return 0.0


def _require_likeness(subclass: Subclass, tensor: Tensor) -> None:
    """A loss is slight, or declared, or else a rounding: a second trip then changes nothing."""
    back = round_trip(subclass, tensor.clone())[1]
    if _loss(back, tensor) <= max(_SLIGHT_LOSS, subclass.tolerance or 0):
        return
    again = round_trip(subclass, back.clone())[1]
    is_alike = torch.dist(_wide(back), _wide(tensor)) < 0.9 * _wide(tensor).norm()
    if is_alike and _loss(again, back) <= _SLIGHT_LOSS:
        return
    raise UsageError(
        f"it does not round-trip: for {summarize(tensor)}, unwrap(wrap(t)) "
        f"{_EXACT.difference(back, tensor)}. If it is meant to lose that much, set `tolerance`"
    )


def _candidates(
    subclass: Subclass, device: torch.device, dtypes: Iterable[str]
) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(0)
    for dtype, shape in itertools.product(dict.fromkeys([*dtypes, "float32"]), _SHAPES):
        values = torch.rand(shape, generator=generator, device="cpu") * 9
        tensor = (values if dtype == "uint8" else 2 * values - 9).to(device, getattr(torch, dtype))
        forms = (tensor, tensor.T) if tensor.dim() == 2 else (tensor,)
        yield from (it for it in forms if takes_in_some_form(subclass, it))


def _loss(back: Tensor, tensor: Tensor) -> float:
    return float((_wide(back) - _wide(tensor)).abs().max() / _wide(tensor).abs().max())


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.complex128)


def _kind(value: object) -> str:
    return "a plain tensor" if type(value) is Tensor else type(value).__name__
