"""The one way from ops to a report. The API, the command, the plugin and watch mode all take it."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from compliance.checklist import execution_order, report_order
from compliance.errors import UsageError
from compliance.gate.accept import accept
from compliance.gate.verdicts import Gate
from compliance.model import Result, case_key
from compliance.project.devices import available_device
from compliance.project.importing import on_os_exit
from compliance.project.listed import Described
from compliance.report import Report
from compliance.running.cache.entries import Cache
from compliance.running.cache.inputs import Inputs
from compliance.running.cache.results import Results
from compliance.running.pool import Workers, run_jobs
from compliance.running.settings import Settings
from compliance.running.worker import Task
from opinfo.expected import torch_version

Op = TypeVar("Op", bound=Described)


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)
    complete: bool = True
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # usage errors that came too late to refuse
    reruns: Mapping[str, str] = field(default_factory=dict)  # by op, why no result was reused

    @classmethod
    def of(cls, tasks: Sequence[Task], found: Sequence[Result]) -> "Outcome":
        """The results in the order of a report, in whichever order they came."""
        by_case = {case_key(result): result for result in found}
        cases = (
            (task.op, check, task.options.device, task.options.dtype)
            for task in tasks
            for check in report_order(task.checks)
        )
        in_order = [by_case[case] for case in cases if case in by_case]
        return cls(in_order, len(found) == sum(task.steps for task in tasks))

    def report(self, seed: int, shard: str | None = None, selection: str | None = None) -> Report:
        return Report(
            torch=torch_version(),
            seed=seed,
            complete=self.complete,
            shard=shard,
            selection=selection,
            results=tuple(self.results),
        )


class Runner:
    """`ops` are all that were loaded, selected or not. The keywords are those of `Gate`."""

    def __init__(self, settings: Settings, ops: Iterable[Described], **gate: Any) -> None:
        self.settings = settings
        self._ops: dict[str, Any] = {op.name: op for op in ops}
        gate["partial"] = gate.get("partial") or settings.options.sample is not None
        gate.setdefault("subclasses", settings.options.subclasses)
        self.gate = Gate(settings.expected_failures, self._ops.values(), **gate)
        if not self.gate.is_scan:  # which leaves all of the user's code to its workers
            require_round_trips(settings)

    def tasks(self, targets: Mapping[Op, str | None]) -> list[Task]:
        """One for each op, device and dtype. An op's target names it on a command line."""
        settings = self.settings
        choices = [
            replace(settings.options, device=device, dtype=dtype)
            for device in dict.fromkeys(map(available_device, settings.devices))
            for dtype in dict.fromkeys(settings.dtypes)
        ]
        return [
            Task(op.name, execution_order(checks), options, target, reach_in=[*checks, None][0])
            for op, target in targets.items()
            for checks in [report_order(settings.checks_for(op))]
            for options in choices
        ]

    def run(self, tasks: Sequence[Task], workers: Workers | None = None) -> Outcome:
        """What the checks find: in this process, or in workers, where Ctrl-C loses no result."""
        found: list[Result] = []
        if workers is None:
            with on_os_exit(_never_zero):
                found += (result for task in tasks for result in task.run(self._ops))
        else:
            with contextlib.suppress(KeyboardInterrupt):
                run_jobs(tasks, workers, lambda _, result: found.append(result))
        return Outcome.of(tasks, found)

    def run_or_reuse(
        self, tasks: Sequence[Task], start: Callable[[], Workers], cache: Cache | None
    ) -> Outcome:
        """`start` is called only if some task has no result that can be reused."""
        results = Results(cache)

        def keep(job: object, seen: Inputs) -> None:
            assert isinstance(job, Task)
            results.keep(job.case, seen)

        if missing := [task for task in tasks if not results.reuse(task)]:
            workers = replace(start(), keep=keep if cache else None)
            with contextlib.suppress(KeyboardInterrupt):
                run_jobs(missing, workers, lambda _, result: results.take(result))
        return replace(Outcome.of(tasks, results.found), reruns=results.reruns)

    def settle(self, found: Outcome) -> Outcome:
        """Accepts the faults if that is asked for, and gives the gate's verdicts."""
        reason = self.settings.accept_because
        if reason and found.complete and found.results:
            try:
                found.remarks.append(accept(self.gate, found.results, reason))
            except UsageError as error:  # the results are still worth reporting
                found.problems.append(str(error))
        return replace(found, results=list(map(self.gate.judge, found.results)))


def require_round_trips(settings: Settings, loaded: object = None) -> None:
    for subclass in settings.options.subclasses.values():
        from compliance.engine.round_trip import require_round_trip  # which imports torch

        require_round_trip(subclass, available_device(settings.devices[0]), settings.dtypes)


def _never_zero(status: int) -> int:
    print(f"compliance: an op ended the process with os._exit({status})", file=sys.stderr)
    return status or 1
