"""The flags and the project's configuration, validated. Imports torch only for a `Gate`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pytest

from compliance.errors import UsageError, located
from compliance.options import (
    DEFAULT_DEVICE,
    DEFAULT_DTYPE,
    check_names,
    dtype_name,
    reason_to_accept,
    words,
)
from compliance.project.config import find_config
from compliance.writers import outputs

if TYPE_CHECKING:
    from compliance.gate.verdicts import Gate
    from opinfo import OpInfo


class Settings:
    def __init__(self, config: pytest.Config) -> None:
        given, here = config.option, config.invocation_params.dir
        # pytest may take a flag's value for a test path, and then picks a rootdir from it.
        self.project = find_config(
            config.rootpath if config.inipath and given.file_or_dir else here
        )
        checks = given.compliance_checks
        self.checks = check_names(",".join(checks)) if checks else self.project.checks
        self.options = self.project.options(
            seed=given.compliance_seed,
            sample=given.compliance_sample,
            search=given.compliance_search,
            mixing=given.compliance_mixing,
        )
        with located("--compliance-device"):
            self.devices = words(given.compliance_device or DEFAULT_DEVICE)
        with located("--compliance-dtype"):
            self.dtypes = tuple(map(dtype_name, words(given.compliance_dtype or DEFAULT_DTYPE)))
        self.accept_because = reason_to_accept(
            given.compliance_accept, given.compliance_reason, "--compliance-"
        )
        self.expected_failures = self.project.expected_failures
        if (typed := given.compliance_expected_failures) is not None:
            self.expected_failures = here / typed
            if not (self.accept_because or (here / typed).exists()):
                raise UsageError(f"--compliance-expected-failures {typed}: no such file")
        reports = {name: config.getoption(f"compliance_{name}") for name in outputs.FORMATS}
        self.reports = {name: here / path for name, path in outputs.requested(reports).items()}

    def gate(self, ops: Iterable[OpInfo], *, partial: bool = False) -> Gate:
        from compliance.gate.verdicts import Gate

        partial = partial or self.options.sample is not None
        return Gate(self.project, ops, self.expected_failures, partial=partial)
