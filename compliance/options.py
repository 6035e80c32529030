"""The options that decide what the checks find. Every entry point builds one `Options`."""

import difflib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from compliance.checklist import CHECKS, ORDER, SYSTEMS, TIERS
from compliance.errors import UsageError, unknown
from compliance.model import Severity
from compliance.rules import RULES

DEFAULT_DEVICE = "cpu"
DEFAULT_DTYPE = "float32"
MIXINGS = ("guided", "exhaustive")
DTYPES = (
    *("float32", "float64", "float16", "bfloat16", "complex64", "complex128"),
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
)
_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}
_DTYPE_ALIASES |= {"cfloat": "complex64", "cdouble": "complex128"}


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


@dataclass(frozen=True, repr=False)
class Subclass:
    """A tensor subclass of yours, as a system for `under`. See docs/subclasses.md.

    `wrap` makes one from a plain tensor, and `unwrap` gives a plain tensor back. Only the tensors
    for which `takes` is true are wrapped. `tolerance` is the error that results may have, as a
    share of their largest element. With `inference_only`, nothing is differentiated.
    """

    name: str
    wrap: Callable[[Any], Any]
    unwrap: Callable[[Any], Any]
    _: KW_ONLY
    takes: Callable[[Any], object] | None = None
    tolerance: float | None = None
    inference_only: bool = False

    def __post_init__(self) -> None:
        name, limit = self.name, self.tolerance
        if not isinstance(name, str) or not name or name != name.strip():
            raise UsageError(f"Subclass: `name` must be text with no space around it, not {name!r}")
        if _spelled(name) in (*ORDER, *TIERS, "none"):
            raise UsageError(f"{self}: `checks` and `under` already use that name")
        for key in ("wrap", "unwrap", *["takes"] * (self.takes is not None)):
            if not callable(value := getattr(self, key)):
                raise UsageError(f"{self}: `{key}` must be a function of a tensor, not {value!r}")
        if limit is not None and not (isinstance(limit, int | float) and 0 <= limit < math.inf):
            raise UsageError(f"{self}: `tolerance` must be a number from 0 up, not {limit!r}")

    def __repr__(self) -> str:
        return f"Subclass({self.name!r})"


Under = Iterable[str | Subclass] | Subclass


@dataclass(frozen=True, kw_only=True)
class Options:
    device: str = DEFAULT_DEVICE
    dtype: str = DEFAULT_DTYPE
    seed: int = 0
    sample: int | None = None  # run only this sample, counted from 1
    search: int = 0  # examples to draw from each op's strategy
    mixing: str = "guided"
    under: tuple[str, ...] = ()  # the names of the systems, and then of the subclasses
    subclasses: Mapping[str, Subclass] = field(default_factory=dict)  # by name
    severity: Mapping[str, Severity] = field(default_factory=dict)  # by rule
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)  # by dtype

    def __post_init__(self) -> None:
        if self.mixing not in MIXINGS:
            raise UsageError(unknown("mixing", self.mixing, MIXINGS))
        for name, lowest in (("seed", 0), ("search", 0), ("sample", 1)):
            value = getattr(self, name)
            if (name, value) != ("sample", None) and (type(value) is not int or value < lowest):
                raise UsageError(f"{name} must be a whole number from {lowest} up, not {value!r}")


def words(typed: object) -> tuple[str, ...]:
    """The names in one value or in a list of them, each of which may be "a,b"."""
    return _split(typed if isinstance(typed, list | tuple) else [typed], "nothing is named")


def _split(values: Iterable[object], if_none: str) -> tuple[str, ...]:
    found = [word.strip() for value in values for word in str(value).split(",") if word.strip()]
    if not found:
        raise UsageError(if_none)
    return tuple(dict.fromkeys(found))


def check_name(typed: str) -> str:
    """The check or system that a person means by `typed`."""
    if (name := _spelled(typed)) not in ORDER:
        raise UsageError(unknown("check", typed, ORDER))
    return name


def check_names(typed: str | Iterable[str]) -> tuple[str, ...]:
    return _names(
        typed, "check", CHECKS, {"all": CHECKS}, SYSTEMS, "{!r} is a system: name it with `under`"
    )


def system_names(typed: Under) -> tuple[str | Subclass, ...]:
    """The names of systems. Then the subclasses, each itself or as MODULE:NAME."""
    given = [*typed] if isinstance(typed, Iterable) and not isinstance(typed, str) else [typed]
    if odd := [it for it in given if not isinstance(it, str | Subclass)]:
        hint = "; describe it with compliance.Subclass" * isinstance(odd[0], type)
        raise UsageError(f"systems must be a list of names, not {odd[0]!r}{hint}")
    texts = [it for it in given if isinstance(it, str)]
    split = _split(texts, "no system is selected") if texts else ()
    own: tuple[str | Subclass, ...] = tuple(it for it in split if ":" in it)
    own += tuple(it for it in given if isinstance(it, Subclass))
    if not (names := [it for it in split if ":" not in it]):
        return own
    if own and "none" in map(_spelled, names):
        raise UsageError("'none' cannot be given together with other systems")
    misplaced = "{!r} is a check: name it with `checks`"
    return _names(names, "system", SYSTEMS, TIERS, CHECKS, misplaced) + own


def _names(
    typed: object,
    kind: str,
    table: Collection[str],
    groups: Mapping[str, Collection[str]],
    others: Collection[str],
    misplaced: str,
) -> tuple[str, ...]:
    """Those named by a list, "a,b", a group such as "all", or "none", in the order of `table`."""
    if not isinstance(typed, Iterable):
        raise UsageError(f"{kind}s must be a list of names, not {typed!r}")
    given = _split([typed] if isinstance(typed, str) else typed, f"no {kind} is selected")
    names = {_spelled(word): word for word in given}
    for name, word in names.items():
        if name in others:
            raise UsageError(misplaced.format(name))
        if name not in (*table, *groups, "none"):
            problem = unknown(kind, word, table)
            if kind == "system" and not difflib.get_close_matches(word, table):
                problem += ", or name a Subclass as MODULE:NAME"
            raise UsageError(problem)
    if "none" in names and len(names) > 1:
        raise UsageError(f"'none' cannot be given together with other {kind}s")
    chosen = {member for name in names for member in groups.get(name, [name])}
    return tuple(name for name in table if name in chosen)


def flags_selecting(check: str, prefix: str) -> list[str]:
    """What to type to run only this check, system or MODULE:NAME of a subclass."""
    if check in CHECKS:
        return [f"{prefix}checks", check]
    return [f"{prefix}checks", "none", f"{prefix}under", check]


def _spelled(typed: object) -> str:
    return "_".join(str(typed).lower().replace("-", " ").split())


def dtype_name(typed: object) -> str:
    """The canonical name of a `torch.dtype`, or of one as a person types it."""
    name = str(typed).strip().lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise UsageError(unknown("dtype", str(typed), DTYPES))
    return name


def rule_name(typed: str) -> str:
    """The rule that a person means by `typed`."""
    name = "-".join(str(typed).lower().replace("_", " ").split())
    if name not in RULES:
        raise UsageError(unknown("rule", typed, RULES))
    return name
