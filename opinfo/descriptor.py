"""The descriptor of an op."""

import dataclasses
import difflib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NoReturn, TypeVar

import torch

from opinfo.declared import ErrorInput, Subgradient
from opinfo.errors import DescriptorError
from opinfo.expected import ExpectedFailure, mistake_in
from opinfo.samples import Make, SampleInput

Function = Callable[..., Any]
Derivative = Literal["backward", "forward", "second"]
_Item = TypeVar("_Item")


@dataclasses.dataclass(init=False, eq=False, repr=False)
class OpInfo:
    """An op, its samples, and what else the checks should know. See docs/descriptors.md.

    The fields are public. The methods are how the checks read a descriptor, and may change.
    """

    name: str
    op: Function
    sample_inputs: Callable[[Make], Iterable[SampleInput]]
    dtypes: tuple[torch.dtype, ...] | None
    mutates: tuple[str | int, ...]
    expected_failures: tuple[ExpectedFailure, ...]
    inplace_variant: Function | None
    out_variant: Function | None
    method_variant: Function | None
    ref: Function | None
    error_inputs: Callable[[Make], Iterable[ErrorInput]] | None
    subgradients: Callable[[Make], Iterable[Subgradient]] | None
    strategy: Any

    def __init__(
        self,
        name: str,
        op: Function | None = None,
        sample_inputs: Callable[[Make], Iterable[SampleInput]] | None = None,
        *,
        dtypes: Iterable[torch.dtype] | None = None,
        mutates: Iterable[str | int] | str | int = (),
        expected_failures: Iterable[ExpectedFailure | Mapping[str, object]] = (),
        inplace_variant: Function | None = None,
        out_variant: Function | None = None,
        method_variant: Function | None = None,
        ref: Function | None = None,
        error_inputs: Callable[[Make], Iterable[ErrorInput]] | None = None,
        subgradients: Callable[[Make], Iterable[Subgradient]] | None = None,
        strategy: object = None,
        **misspelled: NoReturn,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DescriptorError(f"OpInfo: `name` comes first and must be text, not {name!r}")
        self.name = name
        for field in misspelled:
            near = difflib.get_close_matches(field, OpInfo.__annotations__, n=1)
            self.reject(field, "is not a field" + "".join(f"; did you mean `{n}`?" for n in near))
        self.op = self._required("op", op)
        self.sample_inputs = self._required("sample_inputs", sample_inputs)
        self.dtypes = None if dtypes is None else self._tuple_of("dtypes", dtypes, torch.dtype)
        if self.dtypes == ():
            self.reject("dtypes", "is empty; leave it out to allow every dtype")
        self.mutates = self._tuple_of("mutates", mutates, str, int)
        entries = self._tuple_of("expected_failures", expected_failures, ExpectedFailure, Mapping)
        self.expected_failures = tuple(self._expected(*entry) for entry in enumerate(entries))
        self.inplace_variant = self._optional("inplace_variant", inplace_variant)
        self.out_variant = self._optional("out_variant", out_variant)
        self.method_variant = self._optional("method_variant", method_variant)
        self.ref = self._optional("ref", ref)
        self.error_inputs = self._optional("error_inputs", error_inputs)
        self.subgradients = self._optional("subgradients", subgradients)
        if not (strategy is None or callable(strategy) or _is_strategy(strategy)):
            self._reject_strategy(strategy)
        self.strategy = strategy
        self.defined_in: str | None = sys._getframe(1).f_globals.get("__name__")

    def __repr__(self) -> str:
        return f"OpInfo({self.name!r})"

    def reject(self, field: str, problem: str) -> NoReturn:
        raise DescriptorError(f"OpInfo {self.name!r}: `{field}` {problem}")

    def samples(self, make: Make) -> Iterator[SampleInput]:
        return self.generate("sample_inputs", make, SampleInput)

    def generate(self, field: str, make: Make, kind: type[_Item]) -> Iterator[_Item]:
        """What the generator in `field` yields, each item checked to be a `kind`."""
        __tracebackhide__ = True
        items = getattr(self, field)(make)
        if isinstance(items, torch.Tensor) or not isinstance(items, Iterable):
            self.reject(field, f"must yield {kind.__name__}s, but returned {type(items).__name__}")
        for item in items:
            if not isinstance(item, kind):
                self.reject(field, f"must yield {kind.__name__}s, not {type(item).__name__}")
            if isinstance(item, ErrorInput | Subgradient) and (mistake := item.mistake()):
                self.reject(field, f"yields a wrong {kind.__name__}: {mistake}")
            yield item

    def search_strategy(self, make: Make) -> Any:
        """The Hypothesis strategy of samples on this device and dtype."""
        strategy = self.strategy if _is_strategy(self.strategy) else self.strategy(make)
        if not _is_strategy(strategy):
            self._reject_strategy(strategy)
        return strategy

    def skip_reason(self, make: Make, derivative: Derivative | None = None) -> str | None:
        """Why the op, or this derivative of it, cannot be checked on this device and dtype."""
        if self.dtypes is not None and make.dtype not in self.dtypes:
            return f"{make.dtype} is not among the op's dtypes"
        return None

    def set_up(self, make: Make) -> None:
        """Changes torch's settings for one check. The engine puts them back."""

    def mutates_in(self, sample: SampleInput) -> tuple[str | int, ...]:
        """The arguments that this call is meant to write. `inplace=True` asks for the first."""
        owner = sample.args[0] if sample.args else None
        options = vars(owner) if isinstance(owner, torch.nn.Module) else sample.kwargs
        if not any(options.get(name) is True for name in ("inplace", "in_place")):
            return self.mutates
        tensors = (i for i, it in enumerate(sample.args) if isinstance(it, torch.Tensor))
        return (*self.mutates, *itertools.islice(tensors, 1))

    def differentiable_form(self, sample: SampleInput) -> Function:
        """The function whose derivatives the checks take."""
        return self.op

    def tolerance(self, make: Make) -> tuple[float, float] | None:
        """The least (rtol, atol) that this op needs."""
        return None

    def _reject_strategy(self, value: object) -> NoReturn:
        wanted = "a Hypothesis strategy of SampleInputs, or a function of `make` that returns one"
        self.reject("strategy", f"must be {wanted}, not {type(value).__name__}")

    def _required(self, field: str, value: Function | None) -> Function:
        if value is None:
            self.reject(field, "is required")
        if isinstance(value, type) and issubclass(value, torch.autograd.Function):
            self.reject(field, f"is a Function class; pass `{value.__name__}.apply`")
        if not callable(value):
            self.reject(field, f"must be a function, not {type(value).__name__}")
        return value

    def _optional(self, field: str, value: Function | None) -> Function | None:
        return None if value is None else self._required(field, value)

    def _tuple_of(self, field: str, value: object, *kinds: type) -> tuple[Any, ...]:
        is_one = isinstance(value, (str, *kinds))
        items = tuple(value) if isinstance(value, Iterable) and not is_one else (value,)
        for item in items:
            if isinstance(item, bool) or not isinstance(item, kinds):
                wanted = " or ".join(kind.__name__ for kind in kinds)
                self.reject(field, f"must hold {wanted} values, not {item!r}")
        return items

    def _expected(self, index: int, entry: ExpectedFailure | Mapping[str, Any]) -> ExpectedFailure:
        field = f"expected_failures[{index}]"
        if isinstance(entry, Mapping):
            for key in entry.keys() - {f.name for f in dataclasses.fields(ExpectedFailure)}:
                self.reject(field, f"has an unknown key {key!r}")
            entry = ExpectedFailure(**entry)
        if mistake := mistake_in(entry):
            self.reject(field, f"is wrong: {mistake}")
        return entry


def _is_strategy(value: object) -> bool:
    # Hypothesis is slow to import, and whoever holds a strategy has imported it already.
    strategies = sys.modules.get("hypothesis.strategies")
    return strategies is not None and isinstance(value, strategies.SearchStrategy)
