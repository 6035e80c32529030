"""Correct subclasses in the usual styles. A test plants a fault by overriding one of their steps."""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map, tree_map_only

import compliance

aten = torch.ops.aten


def hollow(cls, inner, **changed):
    like = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
    like |= {"dtype": inner.dtype, "device": inner.device}
    self = torch.Tensor._make_wrapper_subclass(
        cls, changed.pop("size", inner.shape), **like | changed
    )
    torch._C._set_conj(self, inner.is_conj())
    torch._C._set_neg(self, inner.is_neg())
    return self


class Naive(torch.Tensor):
    """It wraps whatever comes back, even the target of a write."""

    @staticmethod
    def __new__(cls, inner):
        return hollow(cls, inner, **cls.claims(inner))

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return f"{type(self).__name__}({self.inner!r})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if not cls.knows(func, types):
            return NotImplemented
        plain = tree_map_only(cls, lambda t: t.inner, (args, kwargs or {}))
        return cls.finish(func, args, kwargs or {}, cls.compute(func, *plain))

    @staticmethod
    def claims(inner):
        return {}

    @classmethod
    def knows(cls, func, types):
        return all(issubclass(cls, t) for t in types)

    @staticmethod
    def compute(func, args, kwargs):
        return func(*args, **kwargs)

    @classmethod
    def finish(cls, func, args, kwargs, result):
        return tree_map_only(torch.Tensor, cls, result)


class ByHand(Naive):
    @classmethod
    def finish(cls, func, args, kwargs, result):
        returns = [it.alias_info for it in func._schema.returns]
        if len(returns) == 1 and returns[0] and returns[0].is_write:
            return kwargs.get("out", args[0])
        return super().finish(func, args, kwargs, result)


class Corrected(Naive):
    @classmethod
    def finish(cls, func, args, kwargs, result):
        return return_and_correct_aliasing(
            func, args, kwargs, super().finish(func, args, kwargs, result)
        )


class Flattens:
    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __tensor_unflatten__(cls, inner, context, size, stride):
        return cls(inner["inner"])


class Traceable(Flattens, Corrected):
    pass


class NaiveTraceable(Flattens, Naive):
    pass


class Labelled(Corrected):
    """It has state beside its tensor."""

    def __init__(self, inner):
        self.inner, self.unit = inner, "none"

    def __tensor_flatten__(self):
        return ["inner"], self.unit

    @classmethod
    def __tensor_unflatten__(cls, inner, context, size, stride):
        self = cls(inner["inner"])
        self.unit = context
        return self

    @classmethod
    def wrap(cls, tensor):
        self = cls(tensor)
        self.unit = "metre"
        return self


class Decomposing(Corrected):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        result = func.decompose(*args, **kwargs or {})
        return (
            super().__torch_dispatch__(func, types, args, kwargs)
            if result is NotImplemented
            else result
        )


class BothHandlers(Traceable):
    __repr__ = torch.Tensor.__repr__  # which reads values

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


class Copying(Traceable):
    """Neither direction shares memory with the plain tensor."""

    @classmethod
    def wrap(cls, tensor):
        return cls(tensor.clone())

    def unwrap(self):
        return self.inner.clone()


class SharesMemory(torch.Tensor):
    """No wrapper: it has memory of its own, and runs each operator with dispatch turned off."""

    @staticmethod
    def __new__(cls, tensor):
        return torch.Tensor._make_subclass(cls, tensor)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if not all(issubclass(cls, t) for t in types):
            return NotImplemented
        result = super().__torch_dispatch__(func, types, args, kwargs or {})
        return tree_map(lambda t: cls(t) if type(t) is torch.Tensor else t, result)

    def unwrap(self):
        with torch._C._DisableTorchDispatch():
            return self.detach()


class Bare(torch.Tensor):
    """It has torch's own `__torch_function__`."""

    @classmethod
    def wrap(cls, tensor):
        return tensor.as_subclass(cls)

    def unwrap(self):
        return self.as_subclass(torch.Tensor)


class Logging(Bare):
    calls = 0

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        Logging.calls += 1
        return super().__torch_function__(func, types, args, kwargs or {})

    def new_empty(self, *args, **kwargs):
        return super().new_empty(*args, **kwargs).as_subclass(type(self))


class Unwrapping(Bare):
    """Its functions give plain results."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if not all(issubclass(cls, t) for t in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            return cls.wrap(result) if func in (torch.Tensor.detach, torch.Tensor.clone) else result


class Int8(torch.Tensor):
    """A quantized weight: few operators, which give plain results."""

    @staticmethod
    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(
            cls, codes.shape, strides=codes.stride(), dtype=scale.dtype, device=codes.device
        )

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __repr__(self):
        return f"Int8({self.unwrap()!r})"

    @classmethod
    def wrap(cls, tensor):
        scale = tensor.abs().max() / 127
        return cls((tensor / scale).round().to(torch.int8), scale)

    def unwrap(self):
        return self.codes * self.scale

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func in (aten.detach.default, aten.t.default):
            return cls(func(args[0].codes), args[0].scale)
        if func in (aten.mm.default, aten.addmm.default):
            return func(*tree_map_only(cls, cls.unwrap, args), **kwargs)
        raise NotImplementedError(f"Int8 has no {func}")


class Rounding(Corrected):
    """It rounds to bfloat16 after every operator."""

    @classmethod
    def wrap(cls, tensor):
        return cls(cls.rounded(tensor.clone()))

    @staticmethod
    def rounded(tensor):
        return tensor.copy_(tensor.bfloat16()) if tensor.is_floating_point() else tensor

    @classmethod
    def compute(cls, func, args, kwargs):
        result = func(*args, **kwargs)
        return result if func.is_view else tree_map_only(torch.Tensor, cls.rounded, result)


# Their results are right, but their views have a storage of their own.
UNALIASED = [Naive, ByHand, NaiveTraceable]
CORRECT = [Naive, ByHand, Corrected, Traceable, NaiveTraceable, Labelled, Copying, SharesMemory]
CORRECT += [Decomposing, BothHandlers, Bare, Logging, Unwrapping, Rounding]


def described(cls, **options):
    unwrap = getattr(cls, "unwrap", lambda t: t.inner)
    return compliance.Subclass("mine", wrap=getattr(cls, "wrap", cls), unwrap=unwrap, **options)
