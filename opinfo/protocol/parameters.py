"""The subclass as a module's Parameter."""

import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from opinfo.probe import Kit, NotOffered, must_not_raise, probe, require
from opinfo.protocol.copies import require_class, require_own_memory
from opinfo.protocol.metadata import disagreement, require_agreement

_NEEDS_NEW_EMPTY = "__deepcopy__() for non-wrapper subclasses"


def _modules(kit: Kit, tensor: Tensor) -> tuple[nn.ParameterDict, nn.ParameterDict]:
    """One whose `weight` is the subclass, and a plain one."""
    weights = (nn.Parameter(it, not kit.inference_only) for it in kit.pair(tensor))
    first, second = (nn.ParameterDict({"weight": weight}) for weight in weights)
    return first, second


def _require_training(kit: Kit) -> None:
    if kit.inference_only:
        kit.skip("the subclass is for inference only")


def require_twin(kit: Kit, what: str, twin: Tensor, x: Tensor, other: Tensor, at: str) -> None:
    """`other` is wrapped from the same values: an attribute that differs there may differ."""
    require_class(what, twin, x, at)
    kit.same(what, twin, kit.unwrap(x), at)
    if not disagreement(kit, what, x, kit.unwrap(x)):
        require_agreement(kit, what, twin, kit.unwrap(x), at)
    for name, value in vars(x).items():
        if isinstance(value, str | int | float) and vars(other).get(name) == value:
            found = getattr(twin, name, None)
            require(found == value, f"{what} has `{name}` {found!r}, not {value!r}", at)


@probe("broken-parameter", "torch.nn.Parameter(x, requires_grad)")
def requires_grad(kit: Kit, tensor: Tensor, code: str) -> None:
    x, plain = kit.pair(tensor)
    for wanted in [False] if kit.inference_only else [False, True]:
        weight = kit.run(code, x=x, requires_grad=wanted)
        what = f"`Parameter(x, requires_grad={wanted})`"
        require(isinstance(weight, nn.Parameter) and weight.is_leaf, f"{what} is no leaf Parameter")
        require(weight.requires_grad == wanted, f"{what} has requires_grad={not wanted}")
        kit.same(what, weight, plain)
        is_tracked = kit.run("x.clone()", x=weight).requires_grad
        require(is_tracked == wanted, f"a clone of {what} has requires_grad={is_tracked}")
        with torch.no_grad():
            is_tracked = kit.run("x.clone()", x=weight).requires_grad
        require(not is_tracked, f"under no_grad, a clone of {what} requires grad")
    require(not x.requires_grad, "making a Parameter of `x` makes `x` require grad")


@probe("broken-parameter", "weight * plain", "weight * weight + weight", "F.linear(plain, weight)")
def gradients(kit: Kit, tensor: Tensor, code: str) -> None:
    _require_training(kit)
    ours, theirs = _modules(kit, tensor)
    for passes in ("one backward pass", "two backward passes"):
        for module in (ours, theirs):
            kit.run(f"({code}).sum().backward()", weight=module["weight"], plain=tensor.flip(0))
        kit.same(
            f"after {passes} of `{code}`, `weight.grad`", ours["weight"].grad, theirs["weight"].grad
        )


@probe(
    "broken-parameter",
    *("SGD(weights, 1.0)", "SGD(weights, 1.0, 0.9, foreach=True)", "AdamW(weights, 2.0)"),
)
def optimizer(kit: Kit, tensor: Tensor, code: str) -> None:
    _require_training(kit)
    modules, slopes = _modules(kit, tensor), tensor.flip(0).sigmoid() + 1
    for module in modules:
        stepper = kit.run(f"torch.optim.{code}", weights=module.parameters())
        for _ in range(2):
            stepper.zero_grad()
            (module["weight"] * slopes).sum().backward()
            kit.run("optimizer.step()", optimizer=stepper)
    kit.same(f"after two steps of `{code}`, `weight`", modules[0]["weight"], modules[1]["weight"])


@probe(
    "broken-parameter",
    *("load_state_dict(state)", "load_state_dict(state, assign=True)", "load_state_dict(plain)"),
)
def state_dict(kit: Kit, tensor: Tensor, code: str) -> None:
    (source, plain), (target, _) = _modules(kit, tensor), _modules(kit, tensor.flip(0))
    states = {"state": source.state_dict(), "plain": plain.state_dict()}
    require_class("`state_dict()`", states["state"]["weight"], source["weight"])
    kit.run(f"module.{code}", module=target, **states)
    require_class(f"`{code}`", target["weight"], source["weight"])
    kit.same(f"after `{code}`, `weight`", target["weight"], plain["weight"])


def _require_module_copy(
    kit: Kit, tensor: Tensor, what: str, copied: Callable[[nn.Module], Any], at: str
) -> None:
    (module, _), (other, _) = _modules(kit, tensor), _modules(kit, tensor)
    weight = copied(module)["weight"]
    require_twin(kit, what, weight, module["weight"], other["weight"], at)
    require(isinstance(weight, nn.Parameter), f"{what} is no Parameter", at)
    is_alike = weight.requires_grad == module["weight"].requires_grad
    require(is_alike, f"{what} has requires_grad={weight.requires_grad}", at)
    require_own_memory(kit, what, weight, module["weight"], at)


@probe("broken-parameter", "copy.deepcopy(module)")
def deepcopy(kit: Kit, tensor: Tensor, code: str) -> None:
    def copied(module: nn.Module) -> object:
        try:
            return kit.run(code, module=module)
        except RuntimeError as error:
            if _NEEDS_NEW_EMPTY not in str(error):
                raise
            needs = "torch's own `__deepcopy__` needs a `new_empty` method that gives the subclass"
            raise NotOffered(f"`{code}` raises, as {needs}", "__deepcopy__") from None

    _require_module_copy(kit, tensor, "a deep copy of `weight`", copied, "__deepcopy__")


@probe("broken-parameter", "pickle")
def pickling(kit: Kit, tensor: Tensor, code: str) -> None:
    def copied(module: nn.Module) -> object:
        with must_not_raise("pickling `weight`", "__reduce_ex__"):
            return _pickled(module)

    _require_module_copy(kit, tensor, "an unpickled `weight`", copied, "__reduce_ex__")


def _pickled(value: object) -> object:
    """Classes and named functions go by identity, since a test may define them in a function."""
    file, kept = io.BytesIO(), list[object]()

    class Writer(pickle.Pickler):
        def persistent_id(self, obj: object) -> int | None:
            if not isinstance(obj, type | FunctionType) or obj.__name__ == "<lambda>":
                return None
            kept.append(obj)
            return len(kept) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, pid: int) -> object:
            return kept[pid]

    Writer(file).dump(value)
    return Reader(io.BytesIO(file.getvalue())).load()
