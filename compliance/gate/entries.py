"""Expected failures, from descriptors and from the file, in one clean form."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compliance.errors import UsageError, located
from compliance.gate.coverage import Gap, Record
from compliance.model import Finding, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, check_name, dtype_name, rule_name
from compliance.project import toml_files
from compliance.project.devices import device_name
from compliance.project.listed import Described
from compliance.project.paths import shown
from compliance.rules import OF_SUBCLASSES, are_alike
from opinfo.expected import ExpectedFailure, covers_this_torch, mistake_in

FORMAT = 1
_FIELDS = tuple(field.name for field in dataclasses.fields(ExpectedFailure))
_FLAGS = ("watched", "scanned", "subclass", "by_statement")
_KEYS = ("op", *_FIELDS, *_FLAGS, "tests", "left_out", "skipped_samples")


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    op: str
    check: str
    rule: str
    operator: str | None = None
    function: str | None = None
    count: int = 1
    by_statement: bool = False  # `count` is of statements, and not of lines
    device: str | None = None
    dtype: str | None = None
    torch: str | None = None
    watched: bool = False  # the op is one that watch mode finds, and has no descriptor
    scanned: bool = False  # the same, of a scan
    tests: tuple[str, ...] = ()  # whose calls showed the fault to watch mode
    subclass: bool = False  # `check` is the name of a subclass, which a run may not have loaded
    # What went unchecked while the fault showed, and so cannot be hiding it once it does not.
    left_out: tuple[str, ...] = ()
    skipped_samples: int = 0
    reason: str
    where: str = ""  # how a message names it

    @property
    def narrowness(self) -> tuple[int, int]:
        """Narrower entries claim their findings first."""
        place = (self.operator, self.function)
        setting = (self.device, self.dtype, self.torch)
        return sum(map(bool, place)), sum(map(bool, setting))

    def applies_to(self, result: Result) -> bool:
        """Whether it speaks of this result, under the installed torch."""
        return (
            (self.op, self.check) == (result.op, result.check)
            and self.device in (None, result.device, result.device.partition(":")[0])
            and self.dtype in (None, result.dtype)
            and covers_this_torch(self.torch)
        )

    def is_at_home_in(self, result: Result) -> bool:
        """Whether the result is of the entry's device and dtype: the defaults, if it names none."""
        return (
            (self.device or DEFAULT_DEVICE) in (result.device, result.device.partition(":")[0])
            and (self.dtype or DEFAULT_DTYPE) == result.dtype
            and covers_this_torch(self.torch)
        )

    def matches(self, finding: Finding) -> bool:
        return (
            self.rule == finding.rule
            and self.is_near(finding)
            and (not self.operator or _plain(self.operator) in _spellings(finding.operator or ""))
        )

    def is_near(self, finding: Finding) -> bool:
        """Whether the finding is in the entry's function, and of its rule or one like it."""
        is_there = not self.function or self.function.lower() == (finding.function or "").lower()
        return is_there and are_alike(self.rule, finding.rule)


def _plain(operator: str) -> str:
    return operator.lower().removeprefix("torch.ops.").replace("::", ".")


def _spellings(operator: str) -> set[str]:
    """`aten.mul_.Tensor`, with and without its namespace and overload."""
    parts = _plain(operator).split(".")
    return {".".join(parts[start:stop]) for start in (0, 1) for stop in (2, None)}


def declared_by(op: Described, subclasses: Collection[str] = ()) -> list[Entry]:
    entries = []
    for index, expected in enumerate(op.expected_failures):
        with located(f"OpInfo {op.name!r}: `expected_failures[{index}]`"):
            where = f"expected_failures[{index}] of OpInfo {op.name!r}"
            entries.append(_cleaned(op.name, expected, where, subclasses))
    return entries


def parse_file(text: str, path: Path, subclasses: Collection[str]) -> tuple[list[Entry], Record]:
    """The entries of an expected-failures file, in its order, and its record of scans."""
    document = toml_files.parse(text)
    version = toml_files.table(document).get("format", FORMAT)
    if type(version) is not int or version < 1:
        raise UsageError(f"`format` must be the number {FORMAT}, not {version!r}")
    if version > FORMAT:
        raise UsageError(
            f"format {version} is newer than this version reads ({FORMAT}); "
            "upgrade composite-compliance"
        )
    top = toml_files.table(document, ("format", "scanned", "not_called", "expected"))
    tables = top.get("expected", [])
    if not isinstance(tables, list):
        raise UsageError("each entry must start with [[expected]], in double brackets")
    entries, name = [], shown(path)
    for number, table in enumerate(tables, 1):
        op = table.get("op") if isinstance(table, Mapping) else None
        with located(f"entry {number}" + (f" (op {op!r})" if op else "")):
            fields = toml_files.table(table, _KEYS)
            entries.append(_from_table(fields, f"entry {number} of {name}", subclasses))
    if not isinstance(gaps := top.get("not_called", []), list):
        raise UsageError(f'`not_called` must be a list such as [{{op = "lib.f"}}], not {gaps!r}')
    with located("not_called"):
        not_called = tuple(map(_gap, gaps))
    return entries, Record(_texts("scanned", top.get("scanned", []), "names"), not_called)


def _gap(table: object) -> Gap:
    fields = {"op": "", **toml_files.table(table, ("op", "option", "device", "dtype"))}
    readers = {"dtype": dtype_name, "device": device_name}
    return Gap(**{key: readers.get(key, str)(_text(key, it)) for key, it in fields.items()})


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"`{key}` must be text, not {value!r}")
    if not value.strip():
        raise UsageError(f"`{key}` is required")
    return value.strip()


def _texts(key: str, value: object, kind: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f"`{key}` must be a list of {kind} in quotes, not {value!r}")
    return tuple(map(str.strip, value))


def _from_table(fields: dict[str, Any], where: str, subclasses: Collection[str]) -> Entry:
    op = _text("op", fields.pop("op", ""))
    flags = {key: fields.pop(key, False) for key in _FLAGS}
    for key, value in flags.items():
        if not isinstance(value, bool):
            raise UsageError(f"`{key}` must be true or false, not {value!r}")
    tests = _texts("tests", fields.pop("tests", []), "node ids")
    left_out = _texts("left_out", fields.pop("left_out", []), "options")
    if type(skipped := fields.pop("skipped_samples", 0)) is not int or skipped < 0:
        raise UsageError(f"`skipped_samples` must be a whole number from 0 up, not {skipped!r}")
    expected = ExpectedFailure(**fields)
    if mistake := mistake_in(expected):
        raise UsageError(mistake)
    if flags["subclass"]:
        subclasses = [*subclasses, expected.check.strip()]
    entry = _cleaned(op, expected, where, subclasses)
    return replace(entry, **flags, tests=tests, left_out=left_out, skipped_samples=skipped)


def _cleaned(op: str, expected: ExpectedFailure, where: str, subclasses: Collection[str]) -> Entry:
    def check_of(typed: str) -> str:
        for name in subclasses:
            if toml_files.clean(name) == toml_files.clean(typed):
                return name
        # Only a subclass breaks such a rule, so the name is that of one which this run lacks.
        return typed.strip() if rule_name(expected.rule) in OF_SUBCLASSES else check_name(typed)

    fields = {key: getattr(expected, key) for key in _FIELDS}
    readers = {"check": check_of, "rule": rule_name, "dtype": dtype_name, "device": device_name}
    for key, value in fields.items():
        if isinstance(value, str):
            if not value.strip():  # it would cover more than was meant
                raise UsageError(f"`{key}` is empty; give it a value or leave it out")
            fields[key] = readers.get(key, str.strip)(value)
    return Entry(op=op, where=where, **fields)
