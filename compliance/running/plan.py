"""The tasks of a run, from the loaded ops and the user's choices."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from compliance.checklist import CHECKS
from compliance.checks.execute import checks_for, execution_order
from compliance.errors import UsageError
from compliance.model import Result, case_key
from compliance.options import Options
from compliance.project.config import Config
from compliance.project.selection import Shard, name_filter
from compliance.project.targets import LoadedOp, load_targets
from compliance.running.worker import Task
from opinfo import OpInfo


@dataclass(frozen=True)
class Plan:
    tasks: tuple[Task, ...]
    selection: str  # a digest of the whole run, so the same in each of its shards

    def in_order(self, results: Iterable[Result]) -> tuple[Result, ...]:
        """Results by op, then as in the table of checks, whichever worker finished first."""
        by_case = {case_key(r): r for r in results}
        cases = (
            (task.op, check, task.options.device, task.options.dtype)
            for task in self.tasks
            for check in CHECKS
        )
        return tuple(by_case[case] for case in cases if case in by_case)


def matching(ops: Sequence[LoadedOp], keyword: str | None) -> list[LoadedOp]:
    matches = name_filter(keyword or "")
    if chosen := [loaded for loaded in ops if matches(loaded.op.name)]:
        return chosen
    raise UsageError(f"nothing is selected: -k {keyword!r} matches no op's name")


def make_plan(
    ops: Sequence[LoadedOp],
    checks: Sequence[str] | None,
    settings: Sequence[Options],
    shard: Shard | None = None,
) -> Plan:
    """`settings` holds the options for each device and dtype."""
    by_op = []
    for loaded in ops:
        order = tuple(execution_order(checks_for(loaded.op, checks)))
        by_op.append([Task(loaded.op.name, order, options, loaded.target) for options in settings])
    # Targets are left out, as paths differ between machines.
    whole = [replace(task, target="") for tasks in by_op for task in tasks]
    digest = hashlib.sha256(repr(whole).encode()).hexdigest()[:16]
    share = shard.share_of(by_op) if shard else by_op
    if not share:
        raise UsageError(f"nothing is selected: shard {shard} is empty; use at most {len(ops)}")
    return Plan(tuple(task for tasks in share for task in tasks), digest)


def load_again(targets: Sequence[str], config: Config) -> dict[str, OpInfo]:
    """The ops by name, for a worker that did not inherit them."""
    return {loaded.op.name: loaded.op for loaded in load_targets(targets, config).ops}
