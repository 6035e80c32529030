"""Joining the reports of shards, or of runs on other devices. Imports no torch."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, zip_longest

from compliance.errors import UsageError, located
from compliance.model import Result, case_key
from compliance.project.selection import Shard
from compliance.report import Report

Named = tuple[str, Report]


def merge(reports: Sequence[Named]) -> Report:
    """One report from several, each given with the name of its file."""
    first_name, first = reports[0]
    for name, report in reports:
        for field in ("torch", "seed"):
            ours, theirs = getattr(first, field), getattr(report, field)
            if ours != theirs:
                raise UsageError(f"{first_name} has {field} {ours}, but {name} has {theirs}")
    if any(report.shard for _, report in reports):
        results = _dealt_back(_all_shards(reports))
    else:
        _require_disjoint(reports)
        results = [result for _, report in reports for result in report.results]
    selection = first.selection if len({report.selection for _, report in reports}) == 1 else None
    complete = all(report.complete and report.results for _, report in reports)
    scanned = tuple(dict.fromkeys(target for _, report in reports for target in report.scanned))
    whole = replace(first, complete=complete, shard=None, selection=selection, scanned=scanned)
    return replace(whole, results=(*results,))


def _all_shards(reports: Sequence[Named]) -> list[Report]:
    """The reports in the order of their shards, which must make up exactly one run."""
    shards: dict[Shard, Named] = {}
    for name, report in reports:
        if report.shard is None:
            raise UsageError(f"{name} is not a shard, so it cannot be merged with shards")
        with located(name):
            shard = Shard.parse(report.shard)
        if shard in shards:
            raise UsageError(f"shard {shard} is given twice: {shards[shard][0]} and {name}")
        shards[shard] = name, report
    first, (first_name, first_report) = next(iter(shards.items()))
    for shard, (name, report) in shards.items():
        if shard.count != first.count:
            raise UsageError(f"{first_name} is shard {first}, but {name} is shard {shard}")
        if report.selection != first_report.selection:
            raise UsageError(
                f"{first_name} and {name} are shards of different runs: "
                "their ops, checks or options differ"
            )
    wanted = [Shard(index, first.count) for index in range(1, first.count + 1)]
    if missing := [str(shard) for shard in wanted if shard not in shards]:
        raise UsageError(f"missing shard{'s' if len(missing) > 1 else ''} {', '.join(missing)}")
    return [shards[shard][1] for shard in wanted]


def _dealt_back(shards: Sequence[Report]) -> list[Result]:
    """The results in the order that the run has without shards."""
    hands = [[list(group) for _, group in groupby(s.results, lambda r: r.op)] for s in shards]
    return [result for turn in zip_longest(*hands) for op in turn if op for result in op]


def _require_disjoint(reports: Sequence[Named]) -> None:
    sources: dict[tuple[str, ...], str] = {}
    for name, report in reports:
        for result in report.results:
            case = case_key(result)
            if case in sources:
                raise UsageError(f"{sources[case]} and {name} both hold {', '.join(case)}")
            sources[case] = name
