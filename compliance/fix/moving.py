"""Carries what is known of one text of the project over to the lines of another."""

import functools
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from compliance.engine.wording import shown_path
from compliance.fix.files import Files, Texts
from compliance.fix.lines import LineMap, line_map
from compliance.fix.state import Fault
from compliance.fix.trial.footprints import Footprints, Line
from compliance.model import Anchor, Finding, Result
from compliance.project.paths import working_folder


class Moves:
    def __init__(self, files: Files, old: Texts, new: Texts) -> None:
        self._maps: dict[Path, LineMap] = {
            path: line_map(files.text(path, old), files.text(path, new))
            for path in {*old, *new}
            if old.get(path) != new.get(path)
        }
        self._by_name = functools.cache(self._map_of)

    def result(self, result: Result) -> Result:
        if not self._maps or not (result.findings or result.reason):
            return result
        findings = tuple(map(self.finding, result.findings))
        return replace(result, findings=findings, reason=result.reason and self._in(result.reason))

    def fault(self, fault: Fault) -> Fault:
        return Fault([(result, self.finding(it)) for result, it in fault.members])

    def finding(self, finding: Finding) -> Finding:
        return replace(
            finding,
            line=self._line(finding),
            related=tuple(replace(it, line=self._line(it)) for it in finding.related),
            message=self._in(finding.message),
            notes=tuple(map(self._in, finding.notes)),
        )

    def footprints(self, footprints: Footprints) -> Footprints:
        if not self._maps:
            return footprints
        conditions: dict[Line, set[bool]] = defaultdict(set)
        for line, seen in footprints.conditions.items():
            conditions[self._moved(line)] |= seen
        return replace(
            footprints, lines={*map(self._moved, footprints.lines)}, conditions=conditions
        )

    def _moved(self, place: Line) -> Line:
        file, line = place
        return (file, self._maps[file].moved(line)) if file in self._maps else place

    def _line(self, place: Finding | Anchor) -> int | None:
        lines = self._by_name(place.file) if place.file else None
        return lines.moved(place.line) if lines and place.line else place.line

    def _in(self, text: str) -> str:
        """With each "file:line in function" at its new line."""
        for path, lines in self._maps.items():
            site = rf"(?<!\S)({re.escape(shown_path(str(path)))}):(\d+)(?= in )"
            text = re.sub(site, functools.partial(_moved_site, lines), text)
        return text

    def _map_of(self, file: str) -> LineMap | None:
        return self._maps.get((working_folder() / file).resolve())


def _moved_site(lines: LineMap, site: re.Match[str]) -> str:
    return f"{site[1]}:{lines.moved(int(site[2]))}"
