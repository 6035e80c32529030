"""`--compliance TARGET`: tests with no test file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from compliance.plugin.cases import Case
from compliance.plugin.ledger import CASE


class Targets(pytest.Collector):
    def __init__(self, *, cases: Sequence[Case], **node: Any) -> None:
        super().__init__(**node)
        self._cases = cases

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._cases:
            name = f"test_compliance[{case.id}]"
            # Since pytest 9.2, an id that is made from a name differs from its own text when read.
            item = CaseItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}")
            item.stash[CASE] = case
            item.add_marker("compliance")
            yield item


class CaseItem(pytest.Item):
    def runtest(self) -> None:
        self.stash[CASE].run()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path / "compliance", 0, self.name
