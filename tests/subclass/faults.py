"""Planted faults. Each is a class body that goes over any correct style of its kind."""

import copy

import torch
from styles import Bare, ByHand, Corrected, Labelled, Logging, Naive, Traceable, aten, hollow
from torch.utils._pytree import tree_map_only

WRAPPERS, FUNCTIONS = (Naive, ByHand, Corrected), (Bare, Logging)
FAULTS = {}  # by name: the probe that finds it, its rule, and the faulty class


def fault(probe, rule, bases=WRAPPERS):
    def plant(body):
        for base in bases:
            name = f"{body.__name__}{base.__name__}"
            FAULTS[name] = probe, rule, type(name, (body, base), {})
        return body

    return plant


def computing(name, probe, rule, applies, instead, bases=WRAPPERS):
    """For the operators that `applies` picks, `instead` takes the kernel's place."""

    def compute(func, args, kwargs):
        return instead(func, *args, **kwargs) if applies(func) else func(*args, **kwargs)

    fault(probe, rule, bases)(type(name, (), {"compute": staticmethod(compute)}))


def claiming(name, claims):
    fault("metadata", "wrong-metadata")(type(name, (), {"claims": staticmethod(claims)}))


def handling(name, probe, rule, method, instead):
    """The same for `__torch_function__`. `instead` gets the usual handler, as a function."""

    def handle(cls, func, types, args=(), kwargs=None):
        def usual(*args, **kwargs):
            return torch.Tensor.__torch_function__.__func__(cls, func, types, args, kwargs)

        if getattr(func, "__name__", "") != method:
            return usual(*args, **kwargs or {})
        return instead(usual, *args, **kwargs or {})

    fault(probe, rule, FUNCTIONS)(type(name, (), {"__torch_function__": classmethod(handle)}))


def only(*packets):
    return lambda func: func.overloadpacket in packets


def has_out(func):
    return any(argument.is_out for argument in func._schema.arguments)


def copied(func, *args, **kwargs):
    return tree_map_only(torch.Tensor, torch.clone, func(*args, **kwargs))


def on_a_copy(func, x, *args, **kwargs):
    return func(x.clone(), *args, **kwargs)


def into_a_copy(func, *args, out, **kwargs):
    return func(*args, out=out.clone(), **kwargs)


def twice(func, *args, **kwargs):
    func(*args, **kwargs)
    return func(*args, **kwargs)


def forked(func, *args, **kwargs):
    with torch.random.fork_rng(devices=[]):
        return func(*args, **kwargs)


def refuse(func, *args, **kwargs):
    raise NotImplementedError(f"no {func}")


def is_random(func):
    return torch.Tag.nondeterministic_seeded in func.tags


def is_composite(func):
    return func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


for packet in (aten.view, aten.t, aten.transpose, aten.select, aten.slice, aten.split, aten.expand):
    computing(f"Copies_{packet.__name__}", "views", "broken-view", only(packet), copied)
computing("CopiesViews", "views", "broken-view", lambda func: func.is_view, copied)
computing("LosesWrites", "inplace", "broken-write", only(aten.add_, aten.mul_), on_a_copy)
computing("LosesZero", "inplace", "broken-write", only(aten.zero_), on_a_copy)
computing("WritesTwice", "inplace", "broken-write", only(aten.add_), twice)
computing("DropsAlpha", "inplace", "broken-write", only(aten.add_), lambda f, x, y, **_: f(x, y))
computing("LosesOut", "out", "broken-write", has_out, into_a_copy)
computing("CloneAliases", "clone", "broken-copy", only(aten.clone), lambda f, x, **_: x)
computing("DetachCopies", "detach", "broken-copy", only(aten.detach), copied)
computing("IgnoresFormat", "contiguous", "broken-copy", only(aten.clone), lambda f, x, **_: f(x))
computing("IgnoresDtype", "to", "broken-copy", only(aten._to_copy), lambda f, x, **_: f(x))
computing(
    "ToAliases",
    "to",
    "broken-copy",
    only(aten._to_copy),
    lambda f, x, **k: x.to(k.get("device", x.device), k.get("dtype")),
)
computing("LosesCopy", "copy_", "broken-copy", only(aten.copy_), lambda f, x, *_: x)
computing(
    "CopiesBackwards",
    "copy_",
    "broken-copy",
    only(aten.copy_),
    lambda f, x, y: (f(y, x), x)[1] if x.shape == y.shape else f(x, y),
)
computing("LacksClone", "clone", "missing-operator", only(aten.clone), refuse)
computing("LacksDetach", "detach", "missing-operator", only(aten.detach), refuse)
computing("LacksComposites", "composites", "unhandled-composite", is_composite, refuse)
computing("LacksLinear", "composites", "unhandled-composite", only(aten.linear), refuse)
computing("LacksMatmul", "composites", "unhandled-composite", only(aten.matmul), refuse)
computing(
    "DropsBias",
    "composites",
    "unhandled-composite",
    only(aten.linear),
    lambda f, x, w, b=None: f(x, w),
)
computing("DrawsTwice", "random", "wrong-draws", is_random, twice)
computing("DrawsNormalTwice", "random", "wrong-draws", only(aten.normal_), twice)
computing("DrawsAside", "random", "wrong-draws", is_random, forked)
computing(
    "LosesForeach", "optimizer", "broken-parameter", only(aten._foreach_add_), lambda *_, **__: None
)
computing("LosesAddcdiv", "optimizer", "broken-parameter", only(aten.addcdiv_), on_a_copy)
computing(
    "Overwrites", "gradients", "broken-parameter", only(aten.add_), lambda f, x, y, **_: x.copy_(y)
)
computing(
    "ReadsValues",
    "compiled",
    "broken-flatten",
    only(aten.mul),
    lambda f, x, y: f(x, y) if x.isfinite().all() else x,
    [Traceable],
)

claiming("NoStrides", lambda inner: {"strides": None, "storage_offset": None})
claiming("NoOffset", lambda inner: {"storage_offset": 0})
claiming("AlwaysFloat", lambda inner: {"dtype": torch.float32})
claiming("AlwaysCpu", lambda inner: {"device": "cpu"})
claiming("NeverScalar", lambda inner: {} if inner.dim() else {"size": (1,), "strides": (1,)})

handling("SliceCopies", "views", "broken-view", "__getitem__", lambda f, *a: f(*a).clone())
handling("AddsOutOfPlace", "inplace", "broken-write", "add_", lambda f, x, y, **k: x.add(y, **k))
handling("ReturnsAlias", "inplace", "broken-write", "mul_", lambda f, *a: f(*a).detach())
handling("KeepsVersion", "inplace", "broken-write", "zero_", lambda f, x: (x.data.fill_(0), x)[1])
handling("IgnoresOut", "out", "broken-write", "add", lambda f, *a, out=None, **k: f(*a, **k))
handling("CloneIsSelf", "clone", "broken-copy", "clone", lambda f, x, **_: x)
handling("DetachIsPlain", "detach", "broken-copy", "detach", lambda f, x: f(x).unwrap())
handling("ContiguousIsSelf", "contiguous", "broken-copy", "contiguous", lambda f, x: x)
handling("DropoutTwice", "random", "wrong-draws", "dropout", twice)
handling("NeverTrains", "requires_grad", "broken-parameter", "requires_grad_", lambda f, x, *_: x)


@fault("lazy_bits", "wrong-metadata")
class NoConjugateBit:
    def __init__(self, inner):
        self.inner = inner
        torch._C._set_conj(self, False)


@fault("lazy_bits", "wrong-metadata")
class NoNegativeBit:
    def __init__(self, inner):
        self.inner = inner
        torch._C._set_neg(self, False)


@fault("unknown_subclass", "unknown-subclass")
class KnowsEveryone:
    @classmethod
    def knows(cls, func, types):
        return True


@fault("unknown_subclass", "unknown-subclass")
class RaisesForStrangers:
    @classmethod
    def knows(cls, func, types):
        if len(types) > 1:
            raise TypeError("unsupported operand")
        return True


@fault("unknown_subclass", "unknown-subclass", FUNCTIONS)
class AnswersEveryone:
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return super().__torch_function__(func, (cls,), args, kwargs)


@fault("composites", "unhandled-composite")
class DeclinesComposites:
    @classmethod
    def knows(cls, func, types):
        return super().knows(func, types) and not is_composite(func)


def finishing(name, probe, rule, applies, instead, bases=WRAPPERS):
    """`instead` makes what the handler returns."""

    def finish(cls, func, args, kwargs, result):
        if applies(func):
            return instead(cls, args, result)
        return super(body, cls).finish(func, args, kwargs, result)

    body = fault(probe, rule, bases)(type(name, (), {"finish": classmethod(finish)}))


def rebound(cls, args, result):
    args[0].inner = result.clone()
    return args[0]


def plain(cls, args, result):
    return result


def fresh(cls, args, result):
    return cls(result)


finishing(
    "ReturnsNew", "returns_target", "broken-write", only(aten.add_), fresh, [ByHand, Corrected]
)
finishing("OutReturnsNew", "returns_target", "broken-write", has_out, fresh, [ByHand, Corrected])
finishing("ReturnsInner", "returns_target", "broken-write", only(aten.add_), plain)
finishing("Rebinds", "views", "broken-view", only(aten.copy_), rebound)
finishing(
    "StaleShape",
    "reshaped_in_place",
    "wrong-metadata",
    only(aten.t_),
    lambda c, a, r: a[0],
    [Corrected],
)
finishing("CloneIsPlain", "clone", "broken-copy", only(aten.clone), plain)
finishing("DetachUnwraps", "requires_grad", "broken-parameter", only(aten.detach), plain)
finishing("ToIsPlain", "to", "broken-copy", only(aten._to_copy), plain)


def with_strides_of_the_base(cls, args, result):
    wrong = hollow(cls, result, strides=args[0].stride())
    wrong.inner = result
    return wrong


finishing(
    "StaleStrides", "result_metadata", "wrong-metadata", only(aten.t), with_strides_of_the_base
)


@fault("copy_", "broken-copy")
class TakesItsSource:
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is aten.copy_.default and type(args[0]) is type(args[1]):
            args[0].inner = args[1].inner
            return args[0]
        return super().__torch_dispatch__(func, types, args, kwargs)


@fault("copy_", "subclass-error")
class AssumesItComesFirst:
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is aten.copy_.default:
            args[0].inner.copy_(getattr(args[1], "inner", args[1]))
            return args[0]
        return super().__torch_dispatch__(func, types, args, kwargs)


@fault("deepcopy", "broken-parameter", [*WRAPPERS, *FUNCTIONS])
class ShallowDeepCopy:
    def __deepcopy__(self, memo):
        return torch.nn.Parameter(self.detach(), self.requires_grad)


@fault("deepcopy", "broken-parameter")
class DeepCopyFreezes:
    def __deepcopy__(self, memo):
        return type(self)(copy.deepcopy(self.inner))


@fault("pickling", "broken-parameter")
class PicklesAsPlain:
    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)


@fault("pickling", "broken-parameter")
class HoldsALambda:
    def __init__(self, inner):
        self.inner, self.hook = inner, lambda: None


@fault("pickling", "broken-parameter")
class PicklesNoValues:
    def __getstate__(self):
        return {**vars(self), "inner": torch.zeros_like(self.inner)}


@fault("flatten", "broken-flatten", [Traceable])
class NamesNothing:
    def __tensor_flatten__(self):
        return [], None


@fault("flatten", "broken-flatten", [Traceable])
class Misnames:
    def __tensor_flatten__(self):
        return ["elem"], None


@fault("flatten", "broken-flatten", [Labelled])
class NamesItsUnit:
    def __tensor_flatten__(self):
        return ["inner", "unit"], self.unit


@fault("flatten", "broken-flatten", [Traceable])
class UnflattensWrongly:
    @classmethod
    def __tensor_unflatten__(cls, inner, context, size, stride):
        return cls(inner["inner"] * 2)


@fault("flatten", "broken-flatten", [Traceable])
class UnflattensContiguously:
    @classmethod
    def __tensor_unflatten__(cls, inner, context, size, stride):
        return cls(inner["inner"].contiguous())


@fault("flatten", "broken-flatten", [Labelled])
class ForgetsItsUnit:
    def __tensor_flatten__(self):
        return ["inner"], None


@fault("flatten", "broken-flatten", [Corrected])
class OnlyFlattens:
    def __tensor_flatten__(self):
        return ["inner"], None


@fault("compiled", "broken-flatten", [Traceable])
class HidesItsTensor:
    def __tensor_flatten__(self):
        return [], self.inner

    @classmethod
    def __tensor_unflatten__(cls, inner, context, size, stride):
        return cls(context)


@fault("state_dict", "broken-parameter", [*WRAPPERS, *FUNCTIONS])
class LoadsNothing:
    def copy_(self, source):
        return self


finishing("LinearIsPlain", "composites", "unhandled-composite", only(aten.linear), plain)
computing("ReshapeCopies", "composites", "unhandled-composite", only(aten.reshape), copied)
