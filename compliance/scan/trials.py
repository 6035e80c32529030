"""Runs one made-up call on plain tensors, and says how it went."""

import functools
import linecache
import traceback
from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any

import torch
from torch.sparse import check_sparse_tensor_invariants

from compliance.calls import layouts
from compliance.calls.results import tensors_in
from compliance.calls.signatures import body_of
from compliance.calls.snapshot import Before
from compliance.calls.walk import Walk
from compliance.engine.failures import Skip, derivative_failure
from compliance.engine.following import Arc, Arcs, OnCall, following
from compliance.engine.isolation import reseed
from compliance.engine.private import OperatorCall, OperatorMode
from compliance.engine.subject import Subject
from compliance.engine.tracing import tensors_among
from compliance.numerics.gradients import pull_back
from compliance.private import deterministic
from compliance.scan.callee import Signature
from compliance.scan.descriptors import sample_of
from compliance.scan.frames import first_entries_in, words_known_to
from compliance.scan.imports import Imports
from compliance.scan.journal import Journal
from compliance.scan.records import Call
from compliance.scan.values import Shape
from opinfo import SampleInput
from opinfo.samples import Make

NO_TENSOR = "it takes no tensor"
_IDLE = "it runs no operator on what it is given"
TO_THE_END = (2,)  # more progress than any call that raises
_LONGEST_MESSAGE = 1000
_FRAMES_READ = 3


@dataclass(frozen=True)
class CallOutcome:
    """How one call went."""

    error: str | None = None  # as Python prints it
    raised: type[BaseException] | None = None
    is_fatal: bool = False  # it crashed or hung an earlier worker
    lacks_tensors: bool = False
    code: str = ""  # the package's lines that raised it, or `backward_error`; innermost first
    arcs: frozenset[tuple[CodeType, Arc]] = frozenset()  # that ran, in the callee's package
    progress: tuple[int, ...] = ()  # of a call that raised. The greater one got further
    raised_in: tuple[CodeType, ...] = ()  # the package's functions, innermost first
    words: tuple[str, ...] = ()  # that the first of those knows
    entries: tuple[tuple[str, float], ...] = ()  # the first of each of its instance's tables
    operators: frozenset[str] = frozenset()  # that its forward ran
    uses: frozenset[str] = frozenset()  # the same, each with its options
    builders: frozenset[CodeType] = frozenset()  # that ran as its arguments were made
    is_sound: bool = False  # whether it gave values, and they and their gradients are finite
    has_outputs: bool = False  # that are tensors
    has_finite_outputs: bool = False  # whatever their gradients are
    backward_error: Exception | None = None
    written: tuple[int | str, ...] = ()
    resized: tuple[tuple[str, Shape], ...] = ()  # keywords such as `out`, and their new shapes
    is_lazy: bool = False
    lacks_weights: bool = False
    ran: frozenset[str] = frozenset()  # the dotted names of those functions

    @functools.cached_property
    def lines(self) -> frozenset[tuple[CodeType, int]]:
        return frozenset((code, line) for code, arc in self.arcs for line in arc if line)

    @property
    def is_meant(self) -> bool:
        """Whether a `raise` or an `assert` of the package's gave the error."""
        return self.code.lstrip().startswith(("raise ", "assert "))

    @property
    def has_broken_backward(self) -> bool:
        """Whether a backward exists, but raises."""
        error = self.backward_error
        return error is not None and not isinstance(derivative_failure("", error), Skip)


_FATAL = CallOutcome("it ends the process", is_fatal=True)


class _Computed(Make):
    """Autograd refuses a write to a leaf, so the checks too pass copies to an op that writes."""

    def __call__(self, *shape: Any, **options: Any) -> torch.Tensor:
        return super().__call__(*shape, **options).clone()

    def tensor(self, values: object, **options: Any) -> torch.Tensor:
        return super().tensor(values, **options).clone()


class Trials:
    """Each call gets the values that it would get in a check, after the calls kept so far.

    Before a call runs it is written to `journal`, which outlives a crash. `fatal` holds such calls.
    """

    def __init__(
        self,
        signature: Signature,
        subject: Subject,
        journal: Journal,
        seconds: float,
        fatal: Container[str],
    ) -> None:
        self.signature, self._subject = signature, subject
        self._journal, self._seconds, self._fatal = journal, seconds, fatal
        self._make = _Computed(subject.make.device, subject.make.dtype)
        body = body_of(signature.body)
        home = str(getattr(body, "__module__", signature.callee.ref.module)).split(".")
        # Not all of torch is the callee's.
        self._package = ".".join(home[:2]) if home[0] == "torch" else home[0]
        self.count = 0  # of the calls that were run
        self._kept: list[Call] = []
        self._known: dict[str, CallOutcome] = {}

    def keep(self, call: Call) -> None:
        self._kept.append(call)
        self._known.clear()

    def is_new(self, call: Call) -> bool:
        return _text(call) not in self._known

    def __call__(self, call: Call) -> CallOutcome:
        if (text := _text(call)) not in self._known:
            self._known[text] = _FATAL if text in self._fatal else self._run(call, text)
        return self._known[text]

    def watched(self, text: str) -> AbstractContextManager[None]:
        return self._journal.watched(text, self._seconds)

    def is_fatal(self, text: str) -> bool:
        return text in self._fatal

    def follow(self, call: Call, on_call: OnCall) -> None:
        """Runs a call that is known to work, under a tracer."""
        with suppress(Exception), self.watched(_text(call)), torch.enable_grad():
            self._subject.reseed()
            with following(on_call):
                self._invoke(sample_of(call, self._make))

    def _run(self, call: Call, text: str) -> CallOutcome:
        self.count += 1
        names: set[str] = set()

        def is_wanted(frame: FrameType) -> bool:
            if is_callees := self._is_callees(frame):
                names.add(_dotted_name(frame))
            return is_callees

        ran, builders = Arcs(is_wanted), None
        try:
            with self.watched(text), torch.enable_grad(), check_sparse_tensor_invariants():
                # Most guesses fail, so the first run is a bare one. It also has other values than
                # the second, which keeps out calls that work by luck.
                reseed(self._subject.seed + 1, self._make.device, only_torch=True)
                with ran.following():
                    with deterministic():  # which fills uninitialised memory with NaN
                        sample = sample_of(call, self._make)
                    call, builders = self._as_it_needs(call, sample), frozenset(ran.by_code)
                    tensors_in(self._invoke(sample))
                found = replace(self._examine(call, ran), builders=builders)
        except BaseException as error:  # sys.exit() too. A worker never gets Ctrl-C
            found = self._failed(error, ran, is_built=builders is not None)
        arcs = frozenset((code, arc) for code, its in ran.by_code.items() for arc in its)
        return replace(found, arcs=arcs, ran=frozenset(names))

    def _failed(self, error: BaseException, ran: Arcs, *, is_built: bool) -> CallOutcome:
        frames = [frame for frame, _ in self._frames_of(error)]
        # Lines elsewhere do not count, or any option that runs more of them would be a step.
        lines = [len(ran.by_code[it.f_code]) for it in frames]
        if not (frames or is_built):  # the constructors ended, and moving the module failed
            lines = [sum(map(len, ran.by_code.values()))]
        return CallOutcome(
            f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_MESSAGE],
            type(error),
            code=self._raising_lines(error),
            progress=(is_built, *lines),
            raised_in=tuple(it.f_code for it in reversed(frames)),
            words=words_known_to(frames[-1]) if frames else (),
            entries=first_entries_in(frames[0]) if frames and is_built else (),
        )

    def _as_it_needs(self, call: Call, sample: SampleInput) -> Call:
        """For a module that is lazy, or whose weights are uninitialised. Those are filled here."""
        module = sample.args[0] if sample.args else None
        if not isinstance(module, torch.nn.Module):
            return call
        if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            return replace(call, is_lazy=True)
        unset = [it for it in module.parameters() if layouts.is_dense(it) and it.isnan().any()]
        for parameter in unset:
            torch.nn.init.uniform_(parameter, -0.5, 0.5)
        return replace(call, lacks_weights=bool(unset))

    def _examine(self, call: Call, ran: Arcs) -> CallOutcome:
        self._subject.reseed()
        *_, sample = (sample_of(it, self._make) for it in (*self._kept, call))
        walk = Walk([*sample.args, *sample.kwargs.values(), self._function])
        if not walk.tensors:
            # One that makes a layer from numbers has done its job. Any other may just allow them.
            progress = TO_THE_END if callable(self._invoke(sample)) else ()
            return CallOutcome(NO_TENSOR, lacks_tensors=True, progress=progress)
        inputs = [tensor for tensor in walk.tensors if tensor.requires_grad]
        before = Before(walk, [*sample.kwargs])
        named = {k: it for k, it in sample.kwargs.items() if isinstance(it, torch.Tensor)}
        shapes = {name: it.shape for name, it in named.items()}
        self._subject.reseed()
        with _Operators() as operators:
            outputs = tensors_in(result := self._invoke(sample))
        if self.signature.callee.method:
            is_given_tensors = bool(Walk([*sample.args[1:], *sample.kwargs.values()]).tensors)
            if is_given_tensors and not (operators.names or outputs):
                return CallOutcome(_IDLE, lacks_tensors=True, progress=TO_THE_END)
            if not (is_given_tensors or any(it.grad_fn for it in outputs)):  # nor parameters
                return CallOutcome(NO_TENSOR, lacks_tensors=True)
        written = before.written(result, in_place=self.signature.callee.name.endswith("_"))
        # A module is no argument: what it does to its own buffers is its behaviour.
        written = tuple(it for it in written if it != 0 or not self.signature.is_class)
        resized = tuple((k, tuple(it.shape)) for k, it in named.items() if it.shape != shapes[k])
        found: Sequence[torch.Tensor | None] = []
        failure = None
        try:
            if inputs and (used := [it for it in outputs if it.requires_grad]):
                ones = [torch.ones_like(it) for it in used]
                with ran.following():
                    found = pull_back(used, inputs, ones)
        except Exception as error:
            failure = error
        dense = [it for it in (*outputs, *found) if it is not None and layouts.is_ordinary(it)]
        is_sound = all(map(_is_finite, dense)) and (not dense or any(map(torch.numel, dense)))
        return CallOutcome(
            is_sound=is_sound,
            has_outputs=bool(outputs),
            has_finite_outputs=all(map(_is_finite, filter(layouts.is_ordinary, outputs))),
            backward_error=failure,
            code=self._raising_lines(failure) if failure else "",
            written=written,
            resized=resized,
            is_lazy=call.is_lazy,
            lacks_weights=call.lacks_weights,
            operators=frozenset(operators.names),
            uses=frozenset(operators.uses),
        )

    @property
    def _function(self) -> object:
        return None if self.signature.is_class else self.signature.value

    def _invoke(self, sample: SampleInput) -> object:
        signature = self.signature
        function, *args = sample.args if signature.is_class else (signature.value, *sample.args)
        if signature.callee.method:
            function = getattr(function, signature.callee.method)
        return function(*args, **sample.kwargs)

    def _is_callees(self, frame: FrameType) -> bool:
        is_function = frame.f_code.co_flags & CO_OPTIMIZED  # not a module, which runs only once
        return bool(is_function) and f"{frame.f_globals.get('__name__')}.".startswith(
            f"{self._package}."
        )

    def _frames_of(self, error: BaseException) -> list[tuple[FrameType, int]]:
        """Those of the callee's package, outermost first, each with its line."""
        return [it for it in traceback.walk_tb(error.__traceback__) if self._is_callees(it[0])]

    def _raising_lines(self, error: BaseException) -> str:
        """A bare `assert` says nothing, and a `raise` has its condition on the line above."""
        texts = []
        for frame, number in reversed(self._frames_of(error)[-_FRAMES_READ:]):
            above, line = (
                linecache.getline(frame.f_code.co_filename, n) for n in (number - 1, number)
            )
            texts += [line, above] if line.lstrip().startswith("raise") else [line]
        return "".join(texts)


class _Operators(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.uses: set[str] = set()  # with their options

    def perform(self, call: OperatorCall) -> object:
        self.names.add(call.info.name)
        options = [it for it in (*call.args, *call.kwargs.values()) if not tensors_among(it)]
        self.uses.add(f"{call.info.name}{options}{len(call.operands)}")
        return call.run()


def _dotted_name(frame: FrameType) -> str:
    return dotted_name(str(frame.f_globals.get("__name__")), frame.f_code)


def dotted_name(module: str, code: CodeType) -> str:
    """It tells a function from the others of its package."""
    return f"{module}.{code.co_name}:{code.co_firstlineno}"


def _text(call: Call) -> str:
    return ", ".join(call.parts(Imports().name_of))


def _is_finite(tensor: torch.Tensor) -> bool:
    try:
        return bool(tensor.isfinite().all())
    except RuntimeError:  # a dtype that has no such operator
        return True
