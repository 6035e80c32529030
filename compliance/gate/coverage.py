"""What accepted scans could not call, and which names a scan has looked for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from compliance.model import UNCALLED, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project.importing import NOT_LIBRARY


@dataclass(frozen=True)
class Gap:
    """An op that a scan could not call, one option of it, or a module that it could not import."""

    op: str
    option: str | None = None
    device: str = DEFAULT_DEVICE
    dtype: str = DEFAULT_DTYPE

    def __str__(self) -> str:
        return f"{self.op} with {self.option}" if self.option else self.op

    def excuses(self, other: "Gap") -> bool:
        return (
            self.op == other.op
            and self.option in (None, other.option)
            and self.device in (DEFAULT_DEVICE, other.device)
            and self.dtype in (DEFAULT_DTYPE, other.dtype)
        )


def gaps_in(result: Result) -> list[Gap]:
    """An op that takes no tensor is no gap, as there is nothing to check in it.

    An abstract one is, as it may have worked before, for the subclasses that inherit it too.
    """
    is_whole = result.skip_kind in UNCALLED - {"no-tensor"}
    options: Sequence[str | None] = [None] if is_whole else result.left_out
    return [Gap(result.op, option, result.device, result.dtype) for option in options]


@dataclass(frozen=True)
class Record:
    """The file's `scanned` and `not_called`: within those names, only these gaps are accepted."""

    scanned: tuple[str, ...] = ()
    not_called: tuple[Gap, ...] = ()

    def unlisted(self, result: Result) -> list[Gap]:
        return [
            gap for gap in gaps_in(result) if not any(it.excuses(gap) for it in self.not_called)
        ]

    def closed(self, results: Sequence[Result]) -> list[Gap]:
        """The listed gaps that these results show to be gone."""
        now = {(it.op, it.device, it.dtype): gaps_in(it) for it in results}
        return [
            gap
            for gap in self.not_called
            if (found := now.get((gap.op, gap.device, gap.dtype))) is not None
            and not any(it.excuses(gap) for it in found)
        ]

    def with_scanned(self, names: Iterable[str]) -> tuple[str, ...]:
        """`scanned` with these too, less each name that is inside another."""
        both = dict.fromkeys([*self.scanned, *names])
        return tuple(name for name in both if both.keys().isdisjoint(_homes_of(name)))

    def covers(self, op: str) -> bool:
        return not {op, *_homes_of(op)}.isdisjoint(self.scanned)


def would_be_listed(op: str, scope: Collection[str], record: Record) -> bool:
    """Whether a scan of `scope` would have found this op, if it still existed."""
    top, own = op.partition(".")[0], op.rpartition(".")[2]
    # A package often shares its name with its namespace, and an op's name does not say whose it is.
    is_ambiguous = f"{top}::" in record.scanned and f"{top}::" not in scope
    if is_ambiguous or all(name.endswith("::") for name in scope) or own.startswith("_"):
        return False
    for home in _homes_of(op):  # the innermost first
        if home in scope:
            return True
        module = home.rpartition(".")[2]
        # A private module may be the home of a class that another one offers.
        if not module.startswith("_") and any(fnmatchcase(module, it) for it in NOT_LIBRARY):
            break
    return False


def may_come_from(op: str, module: str) -> bool:
    """Whether `module` may be what offers an op that is not named after it."""
    return "._" in op or op.partition(".")[0] != module.partition(".")[0]


def _homes_of(name: str) -> list[str]:
    """For "a.b.c", these are "a.b", "a" and "a::"."""
    parts = name.split(".")
    packages = [".".join(parts[:length]) for length in range(len(parts) - 1, 0, -1)]
    return [*packages, f"{parts[0]}::"] if packages else []
