"""The options that decide what the checks find. Every entry point builds one `Options`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from compliance.checklist import CHECKS, ORDER, SYSTEMS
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


@dataclass(frozen=True, kw_only=True)
class Options:
    device: str = DEFAULT_DEVICE
    dtype: str = DEFAULT_DTYPE
    seed: int = 0
    sample: int | None = None  # run only this sample, counted from 1
    search: int = 0  # examples to draw from each op's strategy
    mixing: str = "guided"
    under: tuple[str, ...] = ()  # the systems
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
    return _names(typed, "check", CHECKS, SYSTEMS, "{!r} is a system: name it with `under`")


def system_names(typed: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(typed, list | tuple) and not typed:
        return ()
    return _names(typed, "system", SYSTEMS, CHECKS, "{!r} is a check: name it with `checks`")


def _names(
    typed: object, kind: str, table: Collection[str], others: Collection[str], misplaced: str
) -> tuple[str, ...]:
    """Those named by a list, by "a,b", by "all" or by "none", in the table's order."""
    if not isinstance(typed, Iterable):
        raise UsageError(f"{kind}s must be a list of names, not {typed!r}")
    given = _split([typed] if isinstance(typed, str) else typed, f"no {kind} is selected")
    names = {_spelled(word): word for word in given}
    for name, word in names.items():
        if name not in (*table, "all", "none"):
            raise UsageError(
                misplaced.format(name) if name in others else unknown(kind, word, table)
            )
    if "none" in names and len(names) > 1:
        raise UsageError(f"'none' cannot be given together with other {kind}s")
    return tuple(name for name in table if "all" in names or name in names)


def flags_selecting(check: str, prefix: str) -> list[str]:
    """What to type to run only this check or system."""
    if check in SYSTEMS:
        return [f"{prefix}checks", "none", f"{prefix}under", check]
    return [f"{prefix}checks", check]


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
