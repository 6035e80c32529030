"""What a run is asked to do, validated. It imports no torch, so that a mistake fails fast.

Only the module of a subclass that `under` names does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compliance.checklist import checks_for
from compliance.errors import UsageError, located
from compliance.options import Options, check_names, dtype_name, system_names, words
from compliance.project.config import Config
from compliance.project.named_subclasses import Find, as_options
from compliance.writers import outputs


@dataclass(frozen=True, kw_only=True)
class Settings:
    config: Config
    options: Options
    checks: Sequence[str] | None  # None leaves them to each op
    devices: Sequence[str]
    dtypes: Sequence[str]
    expected_failures: Path
    accept_because: str | None = None
    reports: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.checks == () and not self.options.under:
            raise UsageError("no check is selected, and no system")

    def checks_for(self, op: object) -> tuple[str, ...]:
        return checks_for(op, self.checks, self.options.under)

    @classmethod
    def read(
        cls,
        given: Mapping[str, Any],
        config: Config,
        prefix: str,
        here: Path,
        find: Find | None = None,
    ) -> Settings:
        """`given` is by each flag's key. The user types `prefix` before a flag's name."""
        chosen = {k: given[k] for k in ("seed", "sample", "search", "mixing") if k in given}
        if (under := given.get("under")) is None:
            chosen |= config.systems(find)
        else:
            with located(f"{prefix}under"):
                chosen |= as_options(system_names(under), here, config.root, find)
        options = Options(severity=config.severity, tolerances=config.tolerances, **chosen)
        with located(f"{prefix}device"):
            devices = words(given.get("device") or options.device)
        with located(f"{prefix}dtype"):
            dtypes = tuple(map(dtype_name, words(given.get("dtype") or options.dtype)))
        reason = _reason(given.get("accept", False), given.get("reason"), prefix)
        listed = config.root / "expected-failures.toml"
        if (typed := given.get("expected_failures")) is not None:
            listed = here / typed
            if not (reason or listed.exists()):
                raise UsageError(f"{prefix}expected-failures {typed}: no such file")
        return cls(
            config=config,
            options=options,
            checks=config.checks if given.get("checks") is None else check_names(given["checks"]),
            devices=devices,
            dtypes=dtypes,
            expected_failures=listed,
            accept_because=reason,
            reports=outputs.requested(given, here, inputs=[listed]),
        )


def _reason(accept: bool, reason: str | None, prefix: str) -> str | None:
    if accept and not (reason and reason.strip()):
        why = "to say why the faults are expected"
        raise UsageError(f"{prefix}accept needs {prefix}reason TEXT, {why}")
    if reason is not None and not accept:
        raise UsageError(f"{prefix}reason is used only with {prefix}accept")
    if reason and reason.encode(errors="replace").decode() != reason:
        raise UsageError(f"{prefix}reason is not UTF-8, which the expected failures are saved in")
    return reason and reason.strip()
