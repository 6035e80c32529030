"""One sample of an op, ready to be run many times on fresh copies of its tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from compliance import private
from compliance.calls import signatures
from compliance.calls.structure import Structure
from compliance.engine.isolation import reseed
from opinfo import SampleInput
from opinfo.samples import summarize
from subclasses.wrapper import can_wrap

if TYPE_CHECKING:
    from compliance.engine.subject import Subject

_THE_OP = object()  # the root of a module's own parameters


@functools.lru_cache(maxsize=1024)
def bits(mask: int) -> tuple[int, ...]:
    """The positions of the ones in `mask`. A set of tensors is a mask of their indices."""
    return tuple(index for index in range(mask.bit_length()) if mask >> index & 1)


def mask_of(indices: Iterable[int]) -> int:
    return sum({1 << index for index in indices})


class Sample:
    """A private snapshot of a call. Its tensors are numbered in the order they occur.

    `function` stands in for the descriptor's and `mutates` adds to it, as for an in-place variant.
    """

    def __init__(
        self,
        subject: Subject,
        given: SampleInput,
        number: int | None = None,
        *,
        function: Callable[..., Any] | None = None,
        mutates: Iterable[int | str] = (),
    ) -> None:
        self.subject = subject
        self.number = number
        self.function = subject.op.op if function is None else function
        form = subject.op.differentiable_form(given) if function is None else function
        # What the derivative checks call, where that is not the op itself.
        self.differentiable_form = None if form is self.function else form
        # torch's C++ draws from neither Python's generator nor NumPy's, which are slow to reset.
        self.is_torch_builtin = signatures.is_torch_builtin(self.function)
        self.shared: dict[Any, Any] = {}  # work that one check leaves for another

        structure = Structure()
        self._args = [structure.add_whole(arg, i) for i, arg in enumerate(given.args)]
        self._kwargs = {key: structure.add_whole(arg, key) for key, arg in given.kwargs.items()}
        self.in_arguments = (1 << len(structure.tensors)) - 1  # the rest are the op's own
        self._function = structure.add_whole(self.function, _THE_OP)
        self._paths = structure.paths
        self.has_script_module = structure.has_script_module
        tensors = structure.tensors  # the caller's own, which are let go: an op's samples add up
        self.copies = subject.store.keep(tensors)
        self.tensor_count = len(tensors)
        self.everything = (1 << len(tensors)) - 1
        self.mixable = mask_of(i for i, tensor in enumerate(tensors) if can_wrap(tensor))
        self.requires_grad = mask_of(i for i, t in enumerate(tensors) if t.requires_grad)
        self.inexact = mask_of(
            i for i, t in enumerate(tensors) if t.is_floating_point() or t.is_complex()
        )
        self._parameters = [i for i, t in enumerate(tensors) if isinstance(t, torch.nn.Parameter)]
        self.attributes = {i: vars(t) for i, t in enumerate(tensors) if vars(t)}
        # The flags and modes among the arguments: what an op most often branches on.
        values = (*given.args, *given.kwargs.values())
        self.switches = (*given.kwargs, *(v for v in values if v is None or type(v) in (bool, str)))
        declared = subject.writes if function is None else signatures.declared_writes(function)
        self._mutates = (*mutates, *subject.op.mutates_in(given))
        self.mutated = self.select([*declared, *self._mutates])
        self._computed = mask_of(i for i, t in enumerate(tensors) if not t.is_leaf)
        # Autograd refuses writes to a leaf, so these are passed as copies of their leaves.
        self.not_leaves = self.mutated | self._computed

    def redirected(self, function: Callable[..., Any], mutates: Iterable[int | str] = ()) -> Sample:
        """The same arguments, for another function."""
        given, mutates = self.arguments(), (*self._mutates, *mutates)
        other = Sample(self.subject, given, self.number, function=function, mutates=mutates)
        other._computed = self._computed & other.everything
        other.not_leaves |= other._computed
        return other

    def arguments(self) -> SampleInput:
        """A fresh copy of the arguments."""
        _, args, kwargs = self.bind(self.fresh())
        return SampleInput(*args, **kwargs)

    @functools.cached_property
    def names(self) -> list[str]:
        """Each tensor's name, as the user would write it."""
        names = [
            path.lstrip(".") if root is _THE_OP else self._root_name(root) + path
            for root, path in self._paths
        ]
        return [
            f"self.{name}" if root is _THE_OP and names.count(name) > 1 else name
            for name, (root, _) in zip(names, self._paths, strict=True)
        ]

    def select(self, arguments: Iterable[int | str]) -> int:
        """The tensors in the arguments with these positions or names."""
        wanted = set(arguments)
        selected = mask_of(i for i, (root, _) in enumerate(self._paths) if root in wanted)
        for name in wanted - {"out"}:
            if isinstance(name, str):
                inside = (name + ".", name + "[")
                names = enumerate(self.names)
                selected |= mask_of(i for i, n in names if n == name or n.startswith(inside))
        return selected

    def fresh(self, requires_grad: int | None = None) -> list[torch.Tensor]:
        """Plain copies to `call` with. Those in the mask require grad; by default, as given."""
        return self.dress(
            self.copies(), self.requires_grad if requires_grad is None else requires_grad
        )

    def dress(self, tensors: list[torch.Tensor], requires_grad: int) -> list[torch.Tensor]:
        """Makes copies, plain or wrapped, into parameters and leaves as the originals are."""
        for i in self._parameters:
            tensors[i] = private.as_parameter(tensors[i])
        for i, attributes in self.attributes.items():
            vars(tensors[i]).update(attributes)
        for i in bits(requires_grad):
            tensors[i].requires_grad = True
        return tensors

    def writable(self, leaves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The same tensors, with a copy for each leaf that the op may write."""
        tensors = list(leaves)
        for i in bits(self.not_leaves):
            if tensors[i].requires_grad:
                tensors[i] = tensors[i].clone()
        return tensors

    def bind(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, list[Any], dict[str, Any]]:
        """The function, args and kwargs of the call, built around `tensors`."""
        made: dict[int, Any] = {}
        return (
            self._function(tensors, made),
            [build(tensors, made) for build in self._args],
            {key: build(tensors, made) for key, build in self._kwargs.items()},
        )

    def call(self, tensors: Sequence[torch.Tensor], function: Any = None) -> Any:
        """Calls the op, or `function` in its place, with the same random state every time."""
        own, args, kwargs = self.bind(tensors)
        reseed(self.subject.seed, only_torch=self.is_torch_builtin and function is None)
        return (own if function is None else function)(*args, **kwargs)

    def describe(self) -> str:
        """Such as "sample 3 of 12: input=f32[3], target=f32[3]"."""
        given = self.arguments()
        arguments: list[tuple[Any, Any]] = [*enumerate(given.args), *given.kwargs.items()]
        shown = ", ".join(f"{self._root_name(key)}={summarize(arg)}" for key, arg in arguments)
        if self.number is None:
            return shown
        return f"sample {self.number} of {self.subject.sample_count}: {shown or 'no arguments'}"

    def _root_name(self, root: int | str) -> str:
        return root if isinstance(root, str) else self._positional_names[root]

    @functools.cached_property
    def _positional_names(self) -> list[str]:
        return signatures.positional_names(self.function, len(self._args))
