"""The tests for descriptors: one case for each op, check, device and dtype."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import pytest

from compliance.checks.execute import checks_for, run_checks
from compliance.diagnostics import text
from compliance.diagnostics.escaping import visible
from compliance.gate.verdicts import Gate
from compliance.model import Result
from compliance.options import Options
from compliance.plugin.ledger import Record
from compliance.plugin.settings import Settings
from compliance.project.devices import on_each, require_supported_torch
from opinfo import OpInfo


@dataclass(frozen=True, kw_only=True, eq=False)
class Matrix:
    """What a decorator or the targets ask for. None leaves the choice to the settings."""

    ops: Sequence[OpInfo]
    known: Sequence[OpInfo] = field(repr=False)  # those, and any that were loaded with them
    targets: Mapping[OpInfo, str] = field(repr=False)
    checks: Sequence[str] | None = None
    devices: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None

    def cases(self, settings: Settings, positions: Iterator[int]) -> Iterator[Case]:
        require_supported_torch()
        gate = settings.gate(self.known)
        devices, dtypes = self.devices or settings.devices, self.dtypes or settings.dtypes
        choices = on_each(settings.options, devices, dtypes)
        for op in self.ops:
            target, accepting = self.targets.get(op), settings.accept_because
            for options in choices:
                for check in checks_for(op, self.checks or settings.checks):
                    yield Case(op, check, options, gate, target, accepting, next(positions))


class Case:
    """One check of one op. Tests may use `op`, `check`, `device`, `dtype` and `run`."""

    def __init__(
        self,
        op: OpInfo,
        check: str,
        options: Options,
        gate: Gate,
        target: str | None,
        accept_because: str | None,
        position: int,
    ) -> None:
        self.op, self.check, self.device, self.dtype = op, check, options.device, options.dtype
        self.id = f"{visible(op.name)}-{check}-{self.device}-{self.dtype}"
        self._options = options
        self._gate = gate
        self._target = target
        self._accept_because = accept_because
        self._position = position
        self._found: Result | None = None

    def __repr__(self) -> str:
        return f"Case({self.id})"

    def run(self) -> Result:
        """Runs the check, and fails, xfails or skips the test as the gate says."""
        __tracebackhide__ = True
        (self._found,) = run_checks(self.op, [self.check], self._options, self._target)
        result = self._gate.judge(self._found)
        if self._accept_because and result.status == "xpassed":
            return result
        if self._accept_because and result.status == "failed":
            pytest.xfail(visible(self._accept_because))
        elif result.status == "xfailed":
            pytest.xfail(visible(result.reason or ""))
        elif result.status == "skipped":
            pytest.skip(visible(result.reason or ""))
        elif result.ok:
            return result
        pytest.fail(text.render_result(result), pytrace=False)  # an xfail too, under --runxfail

    def take_record(self, selected: int) -> Record:
        """What `run` found since the last call. If it has not run, the record is of a crash."""
        found, self._found = self._found, None
        crash = Result(
            op=self.op.name,
            check=self.check,
            device=self.device,
            dtype=self.dtype,
            status="crashed",
        )
        return Record(
            position=self._position,
            selected=selected,
            found=found or crash,
            verdict=self._gate.judge(found) if found else crash,
            declared=[asdict(entry) for entry in self.op.expected_failures],
        )
