"""The few calls that are kept of each op, and what is known of the rest.

The choice depends only on which calls were made, not on their order. So the journals of xdist
workers merge into the one that a single process would have written.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

Content = TypeVar("Content")


class Key(NamedTuple):
    """Equal for calls that are alike. Smaller keys make better samples."""

    is_trivial: bool  # no tensor has two elements, or one has none
    size: int  # in bytes
    options: int
    numbers: int
    shapes: int


class Test(NamedTuple):
    position: int  # in the order of collection
    nodeid: str


class Heading(NamedTuple):
    """What a result is about, apart from its check."""

    op: str
    device: str
    dtype: str


@dataclass
class Page(Generic[Content]):
    """The calls of one op on one device and dtype."""

    limit: int
    seen: set[Key] = field(default_factory=set)
    kept: dict[Key, tuple[Test, Content]] = field(default_factory=dict)  # the best first
    left_out: set[str] = field(default_factory=set)  # each follows the word "calls"

    def wants(self, key: Key, test: Test) -> bool:
        """Of calls that are alike, the earliest test's is kept."""
        if key in self.kept:
            return test < self.kept[key][0]
        return len(self.kept) < self.limit or key in _most_varied([*self.kept, key], self.limit)

    def keep(self, key: Key, test: Test, content: Content) -> None:
        if key not in self.kept or test < self.kept[key][0]:
            calls = {**self.kept, key: (test, content)}
            self.kept = {key: calls[key] for key in _most_varied(calls, self.limit)}

    def merge(self, other: Page[Content]) -> None:
        self.seen |= other.seen
        self.left_out |= other.left_out
        for key, (test, content) in other.kept.items():
            self.keep(key, test, content)


@dataclass
class Journal(Generic[Content]):
    pages: dict[Heading, Page[Content]] = field(default_factory=dict)
    # By op: why calls went unread, so that not even their device and dtype are known.
    unread: dict[str, set[str]] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)  # the specs of which a call is kept
    # By spec: the public functions that a glob has matched, or that a package has left out.
    functions: dict[str, list[str]] = field(default_factory=dict)
    unimported: set[str] = field(default_factory=set)
    specs: dict[str, str] = field(default_factory=dict)  # by op: one that names just it

    def merge(self, other: Journal[Content]) -> None:
        self.answered |= other.answered
        self.specs |= other.specs
        self.functions |= other.functions
        self.unimported |= other.unimported
        for heading, page in other.pages.items():
            self.pages.setdefault(heading, Page(page.limit)).merge(page)
        for op, reasons in other.unread.items():
            self.unread.setdefault(op, set()).update(reasons)


def _most_varied(keys: Iterable[Key], limit: int) -> list[Key]:
    """The best call of each set of options, then of each set of numbers, then other shapes."""
    numbers_by_options: dict[int, set[int]] = {}
    new_options, new_numbers, new_shapes = [], [], []
    for key in sorted(keys):
        if (numbers := numbers_by_options.get(key.options)) is None:
            numbers_by_options[key.options] = {key.numbers}
            new_options.append(key)
        elif key.numbers not in numbers:
            numbers.add(key.numbers)
            new_numbers.append(key)
        else:
            new_shapes.append(key)
    return [*new_options, *new_numbers, *new_shapes][:limit]
