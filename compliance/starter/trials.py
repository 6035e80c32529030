"""Tries the guesses on the op, to find calls that work."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from compliance.calls.results import tensors_in
from compliance.calls.snapshot import Before
from compliance.calls.walk import Walk
from compliance.engine.isolation import isolated
from compliance.engine.wording import first_line
from compliance.starter.guesses import SIZE, Slot, forward_slots, slots_of
from compliance.starter.subject import Subject
from opinfo import SampleInput
from opinfo.samples import Make

_MOST_TRIALS = 2000
_MOST_TRIALS_FOR_FINITE = 3
_RANGES = ("", ", low=0.1, high=0.9")  # for ops such as log, which need the second
Choice = Mapping[Slot, str]


@dataclass(frozen=True)
class Calls:
    samples: list[str]  # the arguments of each SampleInput, as source
    parameters: list[str]  # the names of the first sample's positional arguments
    mutates: list[str | int]
    problem: str | None = None  # why the first guess fails, if every guess does


def find_calls(subject: Subject) -> Calls:
    cpu = torch.device("cpu")
    with isolated(cpu), torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
        return _Search(subject, Make(cpu, torch.float32)).calls()


class _Search:
    def __init__(self, subject: Subject, make: Make) -> None:
        self._subject = subject
        is_class = subject.is_module_class
        self._built = slots_of(subject.value) if is_class else []
        self._passed = forward_slots(subject.value) if is_class else slots_of(subject.value)
        imported = {subject.alias: getattr(subject.module, subject.attribute)}
        self._names = {"torch": torch, "make": make, "SampleInput": SampleInput, **imported}
        self._written: dict[str | int, None] = {}

    def calls(self) -> Calls:
        """A call with the required arguments, then one for each optional tensor and flag."""
        required = [slot for slot in [*self._built, *self._passed] if slot.default is None]
        names = [slot.name for slot in self._passed if slot in required and not slot.keyword_only]
        trials = list(itertools.islice(self._trials(required), _MOST_TRIALS))
        working = (trial for trial in trials if self._works(*trial))
        if (first := next(working, None)) is None:
            source = self._source(*trials[0])
            return Calls([source], names, [], self._problem(source))
        nearby = itertools.chain([first], itertools.islice(working, _MOST_TRIALS_FOR_FINITE))
        choice, sizes = next((t for t in nearby if self._works(*t, finite=True)), first)
        self._written.clear()
        self._works(choice, sizes)
        samples = [self._source(choice, sizes)]
        for slot in self._passed:
            choices = ({**choice, slot: guess} for guess in _departures(slot))
            if found := next((each for each in choices if self._works(each, sizes)), None):
                samples.append(self._source(found, sizes))
        shift = self._subject.is_module_class
        mutates = [root + shift if isinstance(root, int) else root for root in self._written]
        return Calls(samples, names, mutates)

    def _trials(self, slots: Sequence[Slot]) -> Iterator[tuple[Choice, dict[str, str]]]:
        """The likeliest first: by how many arguments depart from their first guess."""
        for count in range(len(slots) + 1):
            for departing in itertools.combinations(slots, count):
                options = [s.guesses[1:] if s in departing else s.guesses[:1] for s in slots]
                for guesses in itertools.product(*options):
                    for shape, limits in itertools.product(self._shapes(), _RANGES):
                        sizes = {"shape": ", ".join(map(str, shape)), "range": limits}
                        yield dict(zip(slots, guesses, strict=True)), sizes

    def _shapes(self) -> list[tuple[int, ...]]:
        value, widths = self._subject.value, [SIZE]
        if isinstance(value, torch.nn.Module):  # its first weight tells how wide its input is
            widths = [*(n for p in list(value.parameters())[:1] for n in p.shape[1::-1]), SIZE]
        return [
            shape
            for n in dict.fromkeys(widths)
            for shape in ((3, n), (SIZE, n), (n,), (2, n, n), (2, n, SIZE, SIZE))
        ]

    def _source(self, choice: Choice, sizes: Mapping[str, str]) -> str:
        parts = _arguments(self._passed, choice, sizes)
        if self._subject.is_module_class:
            built = ", ".join(_arguments(self._built, choice, sizes))
            parts.insert(0, f"{self._subject.expression}({built}).to(make.device, make.dtype)")
        return ", ".join(parts)

    def _works(self, choice: Choice, sizes: Mapping[str, str], *, finite: bool = False) -> bool:
        try:
            return self._run(self._source(choice, sizes)) or not finite
        except Exception:
            return False

    def _problem(self, source: str) -> str | None:
        try:
            self._run(source)
        except Exception as error:
            return first_line(error)
        return None

    def _run(self, source: str) -> bool:
        """Whether the call's results are finite."""
        sample = eval(f"SampleInput({source})", self._names)
        callee, args = self._subject.value, sample.args
        if self._subject.is_module_class:
            callee, args = args[0], args[1:]
        before = Before(Walk([*args, *sample.kwargs.values(), None]), [*sample.kwargs])
        result = callee(*args, **sample.kwargs)
        written = before.written(result, in_place=self._subject.name.endswith("_"))
        self._written |= dict.fromkeys(written)
        return all(tensor.isfinite().all() for tensor in tensors_in(result))


def _departures(slot: Slot) -> list[str]:
    """Values for an optional parameter that are likely to take another branch."""
    if slot.default in ("True", "False"):
        # Declaring a write for one sample would hide mixed writes in the others.
        return [] if slot.name == "inplace" else [str(slot.default == "False")]
    is_tensor = slot.default == "None" and slot.guesses[0].startswith("make(")
    return [guess for guess in slot.guesses if is_tensor and guess.startswith("make(")]


def _arguments(slots: Sequence[Slot], choice: Choice, sizes: Mapping[str, str]) -> list[str]:
    last = max((i for i, s in enumerate(slots) if s in choice and s.positional_only), default=-1)
    parts = []
    for index, slot in enumerate(slots):
        if slot in choice:
            is_named = slot.keyword_only or (slot.default is not None and index > last)
            parts.append(f"{slot.name}=" * is_named + choice[slot].format(**sizes))
        elif index < last:
            parts.append(str(slot.default))
    return parts
