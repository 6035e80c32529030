"""The private torch APIs with which the engine follows a run operator by operator."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _python_dispatch

from subclasses.operators import OperatorInfo, info_of, tensors_in
from subclasses.private import decompose, tree_map_only

_torch: Any = torch


@dataclass
class OperatorCall:
    info: OperatorInfo
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """`mul_` for "aten.mul_.Tensor"."""
        return self.info.name.split(".")[1]

    @property
    def operands(self) -> list[Tensor]:
        return [it for value in (*self.args, *self.kwargs.values()) for it in tensors_in(value)]

    @property
    def written(self) -> list[Tensor]:
        bound = self.info.bind(self.args, self.kwargs)
        return [it for each in self.info.writes(bound) for it in tensors_in(bound[each.name])]

    @property
    def is_about_memory(self) -> bool:
        """Whether it makes views or asks where a tensor lies, so that no copy can stand in."""
        info = self.info
        by_position = "as_strided" in self.name or self.name == "is_set_to"
        return info.operator.is_view or info.resizes or info.reshapes_in_place or by_position

    @property
    def draws(self) -> bool:
        """Whether it draws random numbers, from any generator."""
        if not self.has(torch.Tag.nondeterministic_seeded):
            return False
        given = {it.name: it.default_value for it in self.info.operator._schema.arguments}
        given |= self.info.bind(self.args, self.kwargs)
        return all(given.get(switch, True) for switch in ("dropout_p", "training", "train"))

    def has(self, tag: torch.Tag) -> bool:
        return tag in self.info.operator.tags

    def converted(self, convert: Callable[[Tensor], Tensor]) -> "OperatorCall":
        args, kwargs = tree_map_only(Tensor, convert, (self.args, self.kwargs))
        return OperatorCall(self.info, args, kwargs)

    def run(self) -> object:
        return self.info.operator(*self.args, **self.kwargs)


class OperatorMode(_python_dispatch.TorchDispatchMode, abc.ABC):
    """It sees torch's operators on plain tensors: below any subclass, and inside a custom op."""

    supports_higher_order_operators = True

    @abc.abstractmethod
    def perform(self, call: OperatorCall) -> object: ...

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, _torch._ops.HigherOrderOperator):
            return func(*args, **kwargs or {})
        # Reading a parameter's `.data` arrives with its class, which has no handler to go on to.
        if any(cls.__torch_dispatch__ is not Tensor.__torch_dispatch__ for cls in types):
            return NotImplemented
        call = OperatorCall(info_of(func), args, kwargs or {})
        if call.info.is_composite_for(args):  # it arrives whole where autograd is off
            with self:
                return decompose(func, args, call.kwargs)
        if call.info.is_builtin or not call.operands:
            return self.perform(call)
        device = _torch._C._dispatch_key_for_device(call.operands[0].device.type)
        with self:
            keys = _torch._C.DispatchKeySet(getattr(_torch._C.DispatchKey, device))
            return func.redispatch(keys, *args, **call.kwargs)


@contextlib.contextmanager
def mode_suspended() -> Iterator[contextlib.AbstractContextManager[object]]:
    """Dynamo compiles nothing under a mode. It gives ours, to run the compiled graph under."""
    mode = _python_dispatch._get_current_dispatch_mode()
    if not isinstance(mode, OperatorMode):
        yield contextlib.nullcontext()
        return
    mode.__exit__(None, None, None)
    try:
        yield mode
    finally:
        mode.__enter__()
