"""The gate counts faulty statements. The engine gives findings by line, which a formatter moves."""

import functools
import linecache
import re
import tokenize
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from compliance.checklist import SYSTEMS
from compliance.model import Finding, Result
from compliance.project.paths import working_folder
from compliance.rules import RULES

# How source spells the operators that it does not call by their own names.
_SPELLINGS = {
    "_local_scalar_dense": r"\bitem\(",
    "__bool__": r"\b(bool\(|and\b|or\b)",
    "__float__": r"\bfloat\(",
    "__int__": r"\bint\(",
    "index": r"[\w)\]]\[",
}


class _Statement(NamedTuple):
    """A simple statement, or the head of a compound one."""

    last_line: int | None
    code: str  # without comments


def by_statement(result: Result) -> list[list[int]]:
    """The positions of the findings, in groups that would be one if each statement had one line."""
    groups: dict[Hashable, list[int]] = {}
    on_its_line: Counter[Hashable] = Counter()
    for index, finding in enumerate(result.findings):
        kind: Hashable = finding.rule, finding.operator
        if result.check in SYSTEMS:  # it reports only the first read, and first write, of a line
            kind = RULES[finding.rule].family or kind
        key = kind, finding.file, finding.function, _statement_of(finding).last_line
        on_its_line[key, finding.line] += 1  # two findings on one line are two however it is laid
        groups.setdefault((key, on_its_line[key, finding.line]), []).append(index)
    return list(groups.values())


def unreported_uses(operator: str, group: Sequence[Finding]) -> int:
    """How often the statement of these findings uses `operator`, beside the uses that they mark."""
    parts = operator.split(".")
    name = parts[1] if len(parts) > 1 else parts[0]
    spelling = re.compile(_SPELLINGS.get(name, rf"\b{re.escape(name)}\("))
    marked = sum(
        not (it.source and it.columns) or bool(spelling.search(it.source[slice(*it.columns)]))
        for it in group
    )
    return max(len(spelling.findall(_statement_of(group[0]).code)) - marked, 0)


def _statement_of(finding: Finding) -> _Statement:
    """Where the file cannot be read, or has changed since, the line stands for the statement."""
    alone = _Statement(finding.line, finding.source or "")
    if not (finding.file and finding.line):
        return alone
    file = str(working_folder() / finding.file)
    linecache.checkcache(file)
    if linecache.getline(file, finding.line).rstrip() != finding.source:
        return alone
    return _statements_by_line(tuple(linecache.getlines(file))).get(finding.line, alone)


@functools.lru_cache(maxsize=32)
def _statements_by_line(lines: tuple[str, ...]) -> dict[int, _Statement]:
    found: dict[int, _Statement] = {}
    words: list[str] = []
    first = 1
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.NEWLINE:
                last = token.end[0]
                found |= dict.fromkeys(range(first, last + 1), _Statement(last, "".join(words)))
                first, words = last + 1, []
            elif token.type != tokenize.COMMENT:
                words.append(f" {token.string}" if token.type == tokenize.NAME else token.string)
    return found
