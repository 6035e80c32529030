"""The report that users get, and the exception that carries one."""

from compliance.diagnostics import text
from compliance.model import Run


class Report(Run):
    """The results of a run."""

    def __str__(self) -> str:
        return text.render(self)


class ComplianceError(AssertionError):
    """The gate failed. The message holds the diagnostics, and `report` the results."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
