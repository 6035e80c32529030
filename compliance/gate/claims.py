"""Which entry covers which finding."""

from collections import Counter
from collections.abc import Iterable

from compliance.gate.entries import Entry
from compliance.model import Result


class Claims:
    """The findings of one result, shared out among the entries that apply to it.

    Narrower entries go first. One gives up a finding only in exchange for another, so entries
    that overlap cover as much as they can, whatever their order.
    """

    def __init__(self, entries: Iterable[Entry], result: Result) -> None:
        self._findings = result.findings
        self.entries = [entry for entry in entries if entry.applies_to(result)]
        self.owners: dict[int, Entry] = {}  # by the finding's position
        for entry in sorted(self.entries, key=lambda entry: entry.narrowness, reverse=True):
            for _ in range(entry.count):
                if not self._claim_one(entry, set()):
                    break
        self.used = Counter(self.owners.values())

    @property
    def stale(self) -> list[Entry]:
        """The entries that found fewer findings than they expect."""
        return [entry for entry in self.entries if self.used[entry] < entry.count]

    def _claim_one(self, entry: Entry, tried: set[int]) -> bool:
        matching = [i for i, finding in enumerate(self._findings) if entry.matches(finding)]
        for index in sorted(matching, key=self.owners.__contains__):
            owner = self.owners.get(index)
            if index in tried or owner is entry:
                continue
            tried.add(index)
            if owner is None or self._claim_one(owner, tried):
                self.owners[index] = entry
                return True
        return False
