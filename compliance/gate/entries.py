"""Expected failures, from descriptors and from the file, in one clean form."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compliance.errors import UsageError, located
from compliance.model import Finding, Result
from compliance.options import check_name, dtype_name, rule_name
from compliance.project import toml_files
from compliance.project.devices import device_name
from compliance.project.paths import shown
from compliance.rules import OF_SUBCLASSES
from opinfo import ExpectedFailure, OpInfo
from opinfo.expected import covers_this_torch, mistake_in

FORMAT = 1
_FIELDS = tuple(field.name for field in dataclasses.fields(ExpectedFailure))
_FLAGS = ("watched", "scanned", "subclass")
_KEYS = ("op", *_FIELDS, *_FLAGS, "tests")


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    op: str
    check: str
    rule: str
    operator: str | None = None
    function: str | None = None
    count: int = 1
    device: str | None = None
    dtype: str | None = None
    torch: str | None = None
    watched: bool = False  # the op is one that watch mode finds, and has no descriptor
    scanned: bool = False  # the same, of a scan
    tests: tuple[str, ...] = ()  # whose calls showed the fault to watch mode
    subclass: bool = False  # `check` is the name of a subclass, which a run may not have loaded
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

    def matches(self, finding: Finding) -> bool:
        return (
            self.rule == finding.rule
            and (not self.function or self.function.lower() == (finding.function or "").lower())
            and (not self.operator or _plain(self.operator) in _spellings(finding.operator or ""))
        )


def _plain(operator: str) -> str:
    return operator.lower().removeprefix("torch.ops.").replace("::", ".")


def _spellings(operator: str) -> set[str]:
    """`aten.mul_.Tensor`, with and without its namespace and overload."""
    parts = _plain(operator).split(".")
    return {".".join(parts[start:stop]) for start in (0, 1) for stop in (2, None)}


def declared_by(op: OpInfo, subclasses: Collection[str] = ()) -> list[Entry]:
    entries = []
    for index, expected in enumerate(op.expected_failures):
        with located(f"OpInfo {op.name!r}: `expected_failures[{index}]`"):
            where = f"expected_failures[{index}] of OpInfo {op.name!r}"
            entries.append(_cleaned(op.name, expected, where, subclasses))
    return entries


def parse_entries(text: str, path: Path, subclasses: Collection[str] = ()) -> list[Entry]:
    """The entries in the text of an expected-failures file, in its order."""
    document = toml_files.parse(text)
    version = toml_files.table(document).get("format", FORMAT)
    if type(version) is not int or version < 1:
        raise UsageError(f"`format` must be the number {FORMAT}, not {version!r}")
    if version > FORMAT:
        raise UsageError(
            f"format {version} is newer than this version reads ({FORMAT}); "
            "upgrade composite-compliance"
        )
    tables = toml_files.table(document, ("format", "expected")).get("expected", [])
    if not isinstance(tables, list):
        raise UsageError("each entry must start with [[expected]], in double brackets")
    entries, name = [], shown(path)
    for number, table in enumerate(tables, 1):
        op = table.get("op") if isinstance(table, Mapping) else None
        with located(f"entry {number}" + (f" (op {op!r})" if op else "")):
            fields = toml_files.table(table, _KEYS)
            entries.append(_from_table(fields, f"entry {number} of {name}", subclasses))
    return entries


def _from_table(fields: dict[str, Any], where: str, subclasses: Collection[str]) -> Entry:
    op = fields.pop("op", "")
    if not isinstance(op, str):
        raise UsageError(f"`op` must be text, not {op!r}")
    if not op.strip():
        raise UsageError("`op` is required")
    flags: dict[str, Any] = {key: fields.pop(key, False) for key in _FLAGS}
    for key, value in flags.items():
        if not isinstance(value, bool):
            raise UsageError(f"`{key}` must be true or false, not {value!r}")
    tests = fields.pop("tests", [])
    if not isinstance(tests, list) or not all(isinstance(test, str) for test in tests):
        raise UsageError(f"`tests` must be a list of node ids in quotes, not {tests!r}")
    expected = ExpectedFailure(**fields)
    if mistake := mistake_in(expected):
        raise UsageError(mistake)
    own = [expected.check.strip()] * flags["subclass"]
    entry = _cleaned(op.strip(), expected, where, [*subclasses, *own])
    return dataclasses.replace(entry, **flags, tests=tuple(map(str.strip, tests)))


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
