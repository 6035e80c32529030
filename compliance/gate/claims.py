"""Which entry covers which finding."""

from collections import Counter
from collections.abc import Iterable

from compliance.gate.entries import Entry
from compliance.gate.statements import by_statement, unreported_uses
from compliance.model import Result


class Claims:
    """The findings of one result, shared out among the entries that apply to it.

    Narrower entries go first. One gives up a finding only in exchange for another, so entries
    that overlap cover as much as they can, whatever their order. The entry that has the first
    finding of a statement also covers the ones like it on the statement's other lines.
    """

    def __init__(self, entries: Iterable[Entry], result: Result) -> None:
        self._findings = result.findings
        self.entries = [entry for entry in entries if entry.applies_to(result)]
        self.statements = {group[0]: group for group in by_statement(result)}  # by first finding
        self.owners: dict[int, Entry] = {}  # by the finding's position
        for entry in sorted(self.entries, key=lambda entry: entry.narrowness, reverse=True):
            for _ in range(entry.count):
                if not self._claim_one(entry, set()):
                    break
        self.used = Counter(self.owners.values())
        self._covered = [first for first in self.statements if first in self.owners]
        for first in self._covered:
            for index in self.statements[first]:
                self.owners.setdefault(index, self.owners[first])

    @property
    def stale(self) -> list[Entry]:
        """The entries that found less than they expect."""
        return [it for it in self.entries if self.used[it] + self._joined(it) < it.count]

    def statements_of(self, entry: Entry) -> int:
        return sum(self.owners[first] is entry for first in self._covered)

    def _joined(self, entry: Entry) -> int:
        """How many of the lines that an entry counted may since have been joined to another."""
        if entry.by_statement:
            return 0
        joined = 0
        for first in self._covered:
            group = [self._findings[index] for index in self.statements[first]]
            # A system's own error may name no operator. The rule `item` is named for its own.
            operator = entry.operator or group[0].operator or entry.rule
            if entry.is_near(group[0]):
                joined += unreported_uses(operator, group)
        return joined

    def _candidates(self, entry: Entry) -> list[int]:
        if entry.by_statement:
            return list(self.statements)
        # An entry that counts lines may have counted each of a long statement. Those go first,
        # or a new statement could take the place of one.
        longest_first = sorted(self.statements.items(), key=lambda it: -len(it[1]))
        taken = {index for index, owner in self.owners.items() if owner.by_statement}
        return [index for first, group in longest_first if first not in taken for index in group]

    def _claim_one(self, entry: Entry, tried: set[int]) -> bool:
        matching = [i for i in self._candidates(entry) if entry.matches(self._findings[i])]
        for index in sorted(matching, key=self.owners.__contains__):
            owner = self.owners.get(index)
            if index in tried or owner is entry:
                continue
            tried.add(index)
            if owner is None or self._claim_one(owner, tried):
                self.owners[index] = entry
                return True
        return False
