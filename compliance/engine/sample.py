"""One sample of an op, ready to be run many times on fresh copies of its tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from typing import NamedTuple

import torch

from compliance.calls import layouts, signatures
from compliance.calls.captured import Captured
from compliance.calls.fatal import raise_if_fatal
from compliance.calls.kinds import MODULE
from compliance.calls.reach import Reach
from compliance.calls.results import Leaves, leaves
from compliance.calls.snapshot import Before, Snapshot
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, those
from compliance.calls.walk import Walk
from compliance.engine.subject import Subject
from compliance.errors import UsageError
from opinfo import SampleInput
from opinfo.samples import summarize
from subclasses.wrapper import can_wrap

Op = Callable[..., object]


class OutOfReach(NamedTuple):
    """Tensors in an object that cannot be taken apart."""

    which: str
    why: str = ""

    def note(self, verb: str) -> str:
        return f"{self.which} were not {verb}{self.why}"


class Sample:
    """A private snapshot of a call. It is the `number`th of those `among`.

    `function` stands in for the descriptor's, and `mutates` adds to it, as for an in-place variant.
    """

    def __init__(
        self,
        subject: Subject,
        given: SampleInput,
        number: int | None = None,
        among: Sized = (),
        function: Op | None = None,
        mutates: Iterable[int | str] = (),
        apart: Collection[int] = (),
    ) -> None:
        self.subject, self.number, self._among, self._stand_in = subject, number, among, function
        self.function = subject.op.op if function is None else function
        form = subject.op.differentiable_form(given) if function is None else function
        # What the derivative checks call, where that is not the op itself.
        self.differentiable_form = None if form is self.function else form
        self._declared = signatures.declared_writes(function) if function else subject.writes
        self._mutates = (*mutates, *subject.op.mutates_in(given))

        walk = self._walk(given, apart)
        tensors = walk.tensors  # the caller's own, which are let go: an op's samples add up
        is_wanted = number is None or subject.options.sample in (None, number)
        self.snapshot = Snapshot(walk, [*given.kwargs], subject.store.keep if is_wanted else _drop)
        self.copies, self.requires_grad = self.snapshot.copies, self.snapshot.requires_grad
        self.everything: TensorSet = frozenset(range(len(tensors)))
        self.independent = self.everything - self.snapshot.followers
        self.mixable = self.independent & those(tensors, can_wrap)
        self.inexact = self.independent & those(tensors, layouts.is_inexact)
        self.computed = those(tensors, lambda tensor: not tensor.is_leaf)  # the op may write these
        self.size = sum(tensor.nbytes for tensor in tensors if layouts.is_dense(tensor))
        self._paths = [(node.root, walk.path(node)) for node in walk.tensor_nodes]
        # The flags and modes among the arguments: what an op most often branches on.
        values = walk.nodes[0].parts
        self.switches = (*given.kwargs, *(v for v in values if v is None or type(v) in (bool, str)))
        self._has_repeats = any(walk.nodes[index].holders[1:] for index in walk.copied)
        self.holds_objects = any(node.owner or node.kind is MODULE for node in walk.nodes)
        self.has_rnn = any(isinstance(node.value, torch.nn.RNNBase) for node in walk.nodes)
        self.shared_arguments = [value for value in walk.shared() if value is not self.function]
        self._shared: Captured | None = None
        # torch draws from neither Python's generator nor NumPy's, which are slow to reset.
        takes_code = any(callable(node.value) for node in walk.nodes if node.root < len(values) - 1)
        self.is_torch_builtin = signatures.is_torch_builtin(self.function) and not takes_code
        self.is_torchs = not takes_code and signatures.is_torchs(self.function)
        self.out_of_reach = list(self._out_of_reach(walk))

    def redirected(self, function: Op, mutates: Iterable[int | str] = ()) -> Sample:
        """The same arguments, for another function."""
        place, mutates = (self.number, self._among), (*self._mutates, *mutates)
        other = Sample(self.subject, self.arguments(), *place, function, mutates)
        other.computed = self.computed & other.everything  # a copy of a call has only leaves
        return other

    @functools.cached_property
    def separated(self) -> Sample | None:
        """The call with an equal tensor, in the same memory, wherever one is passed again."""
        if not (self._has_repeats and (apart := self._walk(given := self.arguments()).separable())):
            return None
        place = self.number, self._among
        other = Sample(self.subject, given, *place, self._stand_in, self._mutates, apart)
        return other if len(other.everything) > len(self.everything) else None

    def arguments(self) -> SampleInput:
        """A fresh copy of the arguments."""
        _, args, kwargs = self.snapshot.restore()
        return SampleInput(*args, **kwargs)

    @functools.cached_property
    def names(self) -> list[str]:
        """Each tensor's name, as the user would write it."""
        names = [self.name_at(root, path) for root, path in self._paths]
        own = len(self.snapshot.places)
        return [
            f"self.{name}" if root == own and names.count(name) > 1 else name
            for name, (root, _) in zip(names, self._paths, strict=True)
        ]

    @functools.cached_property
    def mutated(self) -> TensorSet:
        """The tensors that the op is meant to write."""
        # Nearly every operator has an out= form, and naming its arguments is slow.
        by_position = any(isinstance(place, int) for place in self._declared)
        declared = [
            place for place in self._declared if by_position or place in self.snapshot.places
        ]
        return self.select([*declared, *self._mutates]) | self.written_out

    @functools.cached_property
    def written_out(self) -> TensorSet:
        """The tensors in an `out=` that nothing declares, if the op does write them."""
        if "out" not in self.snapshot.places or "out" in (*self._declared, *self._mutates):
            return NO_TENSORS
        function, args, kwargs = self.snapshot.bind(self.fresh(NO_TENSORS))
        before = Before(Walk([kwargs["out"], None]), [])
        try:
            with torch.no_grad():
                self.invoke(function, args, kwargs)
        except Exception:  # the check reports that
            return self.select(["out"])
        return self.select(["out"] * len(before.written(None, in_place=True)))

    def select(self, arguments: Iterable[int | str]) -> TensorSet:
        """The tensors in the arguments with these positions or names, or at these paths."""
        if not (wanted := set(arguments)):
            return NO_TENSORS
        places = enumerate(self.snapshot.places)
        roots = [i for i, place in places if place in wanted or self.name_at(i, "") in wanted]
        starts = tuple(f"{name}{end}" for name in wanted if isinstance(name, str) for end in ".[")
        by_path = those(self.names, lambda name: f"{name}.".startswith(starts))
        return self.snapshot.template.tensors_in(roots) | by_path

    def fresh(self, requires_grad: TensorSet) -> list[torch.Tensor]:
        """Plain copies to `call` with."""
        return self.snapshot.as_leaves(self.copies(), requires_grad)

    def call(self, tensors: Sequence[torch.Tensor], function: Op | None = None) -> Leaves:
        """Calls the op, or `function` in its place, around these tensors."""
        own, args, kwargs = self.snapshot.bind(tensors)
        return self.invoke(own if function is None else function, args, kwargs)

    @contextlib.contextmanager
    def restoring_shared_arguments(self) -> Iterator[None]:
        """Before each call, and at the end. An object that holds no tensor is not copied."""
        if self.shared_arguments:
            self._shared = Captured(self.shared_arguments, whole=True)
        try:
            yield
        finally:
            if self._shared:
                self._shared.restore()
            self._shared = None

    def invoke(self, function: Op, args: Sequence[object], kwargs: Mapping[str, object]) -> Leaves:
        """With the same random state every time."""
        if self._shared:
            self._shared.restore()
        self.subject.reseed(only_torch=self.is_torch_builtin and function is self.function)
        try:
            return leaves(function(*args, **kwargs))
        except Exception as error:
            raise_if_fatal(error)
            raise

    def describe(self) -> str:
        """Such as "sample 3 of 12: input=f32[3], target=f32[3]"."""
        given = self.arguments()
        values = enumerate([*given.args, *given.kwargs.values()])
        shown = ", ".join(f"{self.name_at(root, '')}={summarize(value)}" for root, value in values)
        if self.number is None:
            return shown
        return f"sample {self.number} of {len(self._among)}: {shown or 'no arguments'}"

    def _walk(self, given: SampleInput, apart: Collection[int] = ()) -> Walk:
        return Walk([*given.args, *given.kwargs.values(), self.function], apart=apart)

    def _out_of_reach(self, walk: Walk) -> Iterator[OutOfReach]:
        for node in (node for node in walk.nodes if node.kind is None):
            if isinstance(node.value, torch.jit.ScriptModule):
                yield OutOfReach("the parameters and buffers of a ScriptModule")
            elif not callable(node.value) and Reach.finds_more(node.value, walk.tensors):
                name, kind = self.name_at(node.root, walk.path(node)), type(node.value).__name__
                if node.depth == 1 and isinstance(node.value, Iterator):
                    raise UsageError(f"`{name}` is a {kind}, which can be used once: pass a list")
                yield OutOfReach(f"the tensors in `{name}`", f", as a {kind} cannot be copied")

    def name_at(self, root: int, path: str) -> str:
        if root == len(places := self.snapshot.places):
            return path.lstrip(".")  # the op's own
        return (place if isinstance(place := places[root], str) else self._positional[root]) + path

    @functools.cached_property
    def _positional(self) -> list[str]:
        count = sum(isinstance(place, int) for place in self.snapshot.places)
        return signatures.positional_names(self.function, count)


def _drop(tensors: object) -> Callable[[], list[torch.Tensor]]:
    return list
