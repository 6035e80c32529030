"""`--compliance TARGET`: tests with no test file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from compliance.plugin.cases import Case, Matrix
from compliance.plugin.ledger import CASE
from compliance.plugin.settings import Settings
from compliance.project.targets import load_targets


def matrix_of_targets(config: pytest.Config, settings: Settings) -> Matrix:
    given = config.option
    targets = [target for target in given.compliance if target is not None]  # None: a bare flag
    loaded = load_targets(targets, settings.project)
    if loaded.all_targets and not (given.keyword or given.compliance_watch):
        settings.gate(loaded.known).require_known_ops()
    named = {each.op: each.target for each in loaded.ops}
    return Matrix(ops=list(named), known=loaded.known, targets=named)


class Targets(pytest.Collector):
    def __init__(self, *, cases: Sequence[Case], **node: Any) -> None:
        super().__init__(**node)
        self._cases = cases

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._cases:
            item = CaseItem.from_parent(self, name=f"test_compliance[{case.id}]")
            item.stash[CASE] = case
            item.add_marker("compliance")
            yield item


class CaseItem(pytest.Item):
    def runtest(self) -> None:
        self.stash[CASE].run()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path / "compliance", 0, self.name
