"""The wrapper subclass: it passes every operator through, and tells its recorder what it saw."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import is_inference_mode_enabled

from subclasses import private
from subclasses.operators import Bound, OperatorInfo, info_of, known_operators, tensors_in
from subclasses.private import Operator, call_kernel, forbid_data_ptr, is_zero_tensor, make_hollow
from subclasses.recorder import Recorder
from subclasses.rules import inspect_call

_Tensor = torch.Tensor
_STRIDED = torch.strided


def _reading(rule: str, method: str) -> Callable[..., Any]:
    """A method that records the read and then answers from the wrapped tensor."""

    def read(self: Wrapper, *args: object, **kwargs: object) -> object:
        answer = getattr(self.plain.detach(), method)(*args, **kwargs)
        self.recorder.note(rule, f"Tensor.{method}")
        return answer

    return read


T = TypeVar("T")


class Wrapper(torch.Tensor):
    """Like DTensor or a quantized weight, it has sizes and strides but no memory of its own."""

    __slots__ = ("origins", "plain", "recorder")

    plain: torch.Tensor
    origins: int  # the inputs it derives from, as bits
    recorder: Recorder

    __torch_function__ = private.no_torch_function

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        operator: Operator,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        info = known_operators.get(id(operator)) or info_of(operator)
        if info.is_view and (log := args[0].recorder.log) is not None and not kwargs:
            # Nearly half of all calls. They read no values, so they need none of the care below.
            base, *sizes = args
            log.trace.append(info.name)
            if base.recorder.is_surveying:
                base.recorder.survey(info.name, [base.origins])
            return wrap(info.kernel(base.plain, *sizes), base.origins, base.recorder)
        if info.is_elementwise and not kwargs and (quick := _elementwise(info, args)) is not None:
            return quick
        if info.compares_sizes:  # forward AD asks twice for every tangent
            return info.kernel(unwrap(args[0]), unwrap(args[1]))
        operands: list[torch.Tensor] = []
        plain_args = _unwrap_all(args, operands)
        kwargs = kwargs or {}
        named = kwargs and dict(zip(kwargs, _unwrap_all(kwargs.values(), operands), strict=True))
        origins, log, meets_scratch = 0, None, False
        for operand in operands:
            if type(operand) is Wrapper and operand.recorder.log is not None:
                origins |= operand.origins
                recorder = operand.recorder
                log = recorder.log
            elif private.may_have_been_written(operand):
                meets_scratch = True
        if log is None:
            return call_kernel(info.kernel, plain_args, named)
        log.trace.append(info.name)
        log.meets_scratch |= meets_scratch
        if recorder.is_surveying:
            recorder.survey(info.name, list(map(origins_of, operands)))
        if not info.needs_a_look:
            result = call_kernel(info.kernel, plain_args, named)
            if type(result) is _Tensor:
                return wrap(result, origins, recorder)
            return _wrap_all(result, origins, recorder, {})
        if info.is_composite_for(args):
            return private.decompose(operator, args, kwargs)
        bound = info.bind(args, kwargs)
        with inspect_call(info, bound, recorder, origins_of), private.as_in_a_kernel():
            result = info.kernel(*plain_args, **named)
            written = _catch_up_written(info, bound)
        return _wrap_all(result, origins, recorder, written)

    data_ptr = _reading("data-access", "data_ptr")
    const_data_ptr = _reading("data-access", "const_data_ptr")
    numpy = _reading("data-access", "numpy")
    tolist = _reading("data-access", "tolist")
    storage = _reading("data-access", "storage")
    untyped_storage = _reading("data-access", "untyped_storage")
    __array__ = _reading("data-access", "__array__")
    __dlpack__ = _reading("data-access", "__dlpack__")
    __reduce_ex__ = _reading("data-access", "__reduce_ex__")
    # torch.tensor([a, b]) calls these with dispatch turned off.
    __bool__ = _reading("item", "__bool__")
    __int__ = _reading("item", "__int__")
    __index__ = _reading("item", "__index__")
    __float__ = _reading("item", "__float__")
    __complex__ = _reading("item", "__complex__")

    @property
    def __cuda_array_interface__(self) -> object:
        interface = self.plain.detach().__cuda_array_interface__
        self.recorder.note("data-access", "Tensor.__cuda_array_interface__")
        return interface

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.plain)

    def __format__(self, specification: str) -> str:
        if specification:
            self.recorder.note("item", "Tensor.__format__")
        return format(self.plain, specification)

    def __copy__(self) -> torch.Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self))
        return copy


def wrap(tensor: torch.Tensor, origins: int, recorder: Recorder) -> torch.Tensor:
    """A wrapper around `tensor`. It does not require grad, whether or not the tensor does."""
    if tensor.is_nested:  # autograd aborts the process on a subclass of a C++ nested tensor
        return tensor
    if is_inference_mode_enabled() and not tensor.is_inference():  # a view of a normal tensor
        with torch.inference_mode(False):
            return wrap(tensor, origins, recorder)
    dtype = tensor.dtype
    if tensor.layout is not _STRIDED or tensor.is_quantized:
        # These have a C++ type of their own, which only a real tensor can provide.
        wrapper: Wrapper = private.make_sharing(Wrapper, tensor)
    else:
        size, stride, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
        wrapper = make_hollow(Wrapper, size, stride, offset, None, dtype, _STRIDED, tensor.device)
        forbid_data_ptr(wrapper)
        if dtype.is_complex or tensor.is_neg():
            private.set_math_bits(wrapper, tensor.is_conj(), tensor.is_neg())
    wrapper.plain = tensor
    wrapper.origins = origins
    wrapper.recorder = recorder
    return wrapper


def can_wrap(tensor: torch.Tensor) -> bool:
    """A wrapper around another subclass would hide that class's attributes and methods."""
    return type(tensor) in (_Tensor, torch.nn.Parameter) and not tensor.is_nested


def unwrap(value: T) -> T | torch.Tensor:
    return value.plain if isinstance(value, Wrapper) else value


def origins_of(tensor: torch.Tensor) -> int:
    """The inputs that a wrapper derives from. A plain tensor has none."""
    return tensor.origins if type(tensor) is Wrapper and tensor.recorder.log is not None else 0


def catch_up(wrapper: Wrapper) -> None:
    """Gives the wrapper the sizes and strides that its tensor has now."""
    private.replace_contents(wrapper, wrap(wrapper.plain, wrapper.origins, wrapper.recorder))


def _elementwise(info: OperatorInfo, args: Sequence[Any]) -> torch.Tensor | None:
    """A quarter of all calls. Their arguments are flat, and their kernels call no other operator.

    None means that the call needs the general path.
    """
    plain_args, origins, recorder, meets_scratch = [], 0, None, False
    for value in args:
        kind = type(value)
        if kind is Wrapper:
            recorder = value.recorder
            if recorder.log is None or is_zero_tensor(value.plain):
                return None
            origins |= value.origins
            value = value.plain
        elif kind is _Tensor and private.may_have_been_written(value):
            meets_scratch = True
        plain_args.append(value)
    if recorder is None or recorder.is_surveying:
        return None
    recorder.log.trace.append(info.name)
    recorder.log.meets_scratch |= meets_scratch
    return wrap(info.kernel(*plain_args), origins, recorder)


def _unwrap_all(values: Iterable[Any], tensors: list[torch.Tensor]) -> list[object]:
    """The values with no wrapper among them. Every tensor on the way is added to `tensors`."""
    unwrapped = []
    for value in values:
        kind = type(value)
        if kind is Wrapper:
            tensors.append(value)
            plain = value.plain
            # Some kernels save more for backward when an operand requires grad.
            if plain.requires_grad is not value.requires_grad:
                plain.requires_grad = value.requires_grad
            value = plain
        elif kind is _Tensor:
            tensors.append(value)
        elif (kind is list or kind is tuple) and value and type(value[0]) is not int:
            value = _unwrap_all(value, tensors)
        unwrapped.append(value)
    return unwrapped


def _wrap_all(
    result: object, origins: int, recorder: Recorder, written: dict[int, torch.Tensor]
) -> object:
    if isinstance(result, _Tensor):
        return written[id(result)] if id(result) in written else wrap(result, origins, recorder)
    if isinstance(result, list | tuple):
        return type(result)([_wrap_all(item, origins, recorder, written) for item in result])
    return result


def _catch_up_written(info: OperatorInfo, bound: Bound) -> dict[int, torch.Tensor]:
    """Updates the written wrappers. Maps the id of what the kernel wrote to what was passed."""
    passed = {}
    for argument in info.written:
        for tensor in tensors_in(bound.get(argument.name)):
            inner = unwrap(tensor)
            passed[id(inner)] = tensor
            if type(tensor) is Wrapper and (
                info.reshapes_in_place
                or info.resizes
                or inner.layout is not _STRIDED
                or inner.shape != tensor.shape
            ):
                catch_up(tensor)
    return passed
