"""The tests for descriptors: one case for each op, check, device and dtype."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import pytest

from compliance.checklist import report_order
from compliance.diagnostics import text
from compliance.diagnostics.escaping import visible
from compliance.model import Result
from compliance.plugin.ledger import Record
from compliance.running.runner import Runner
from compliance.running.worker import Task
from opinfo import OpInfo


class Case:
    """One check of one op. Tests may use `op`, `check`, `device`, `dtype` and `run`."""

    def __init__(self, op: OpInfo, task: Task, runner: Runner, position: int) -> None:
        self.op, (self.check,) = op, task.checks
        self.device, self.dtype = task.options.device, task.options.dtype
        self.id = f"{visible(op.name)}-{visible(self.check)}-{self.device}-{self.dtype}"
        self._task, self._runner, self._position = task, runner, position
        self._found: Result | None = None

    def __repr__(self) -> str:
        return f"Case({self.id})"

    def run(self) -> Result:
        """Runs the check, and fails, xfails or skips the test as the gate says."""
        __tracebackhide__ = True
        (self._found,) = self._runner.run([self._task]).results
        result = self._runner.gate.judge(self._found)
        accepting = self._runner.settings.accept_because
        if accepting and result.status == "xpassed":
            return result
        if accepting and result.status == "failed":
            pytest.xfail(visible(accepting))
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
        declared = [asdict(entry) for entry in self.op.expected_failures]
        result = found or self._task.unfinished("crashed", "")
        return Record(self._position, selected, result, declared)


def cases_of(
    runner: Runner, targets: Mapping[OpInfo, str | None], positions: Iterator[int]
) -> Sequence[Case]:
    ops = {op.name: op for op in targets}
    return [
        Case(ops[task.op], replace(task, checks=(check,)), runner, next(positions))
        for task in runner.tasks(targets)
        for check in report_order(task.checks)
    ]
