"""The Python entry points. They run in the calling process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from compliance.checks.execute import checks_for, describe_call, run_checks
from compliance.errors import UsageError
from compliance.gate.verdicts import Gate
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, check_names, dtype_name
from compliance.project.config import find_config
from compliance.project.devices import available_device, require_supported_torch
from compliance.project.targets import require_distinct_names, rerun_targets
from compliance.report import ComplianceError, Report
from opinfo import OpInfo
from opinfo.adapter import as_opinfo


def check(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    checks: Iterable[str] | None = None,
    mutates: Iterable[str | int] | str | int = (),
    name: str | None = None,
    mixing: str = "guided",
    seed: int = 0,
) -> Report:
    """Checks the call `fn(*args, **kwargs)`, and leaves its arguments as they were.

    `mutates` names the arguments that `fn` is meant to write, by name or position. `name` is the
    op's name in the report and in expected-failures.toml; it defaults to the function's.
    """
    require_supported_torch()
    _require_call(fn, args, kwargs)
    if isinstance(mutates, str) or not isinstance(mutates, Iterable):
        mutates = (mutates,)
    op, device, dtype = describe_call(
        fn, tuple(args), dict(kwargs or {}), name=name, mutates=mutates
    )
    # One call is only a part of what an op does, so it cannot show that a fault is gone.
    return _report([op], checks, partial=True, device=device, dtype=dtype, mixing=mixing, seed=seed)


def assert_compliant(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    checks: Iterable[str] | None = None,
    mutates: Iterable[str | int] | str | int = (),
    name: str | None = None,
    mixing: str = "guided",
    seed: int = 0,
) -> None:
    """As `check`, but raises `ComplianceError` with the diagnostics unless the gate passes."""
    __tracebackhide__ = True
    report = check(
        fn, args, kwargs, checks=checks, mutates=mutates, name=name, mixing=mixing, seed=seed
    )
    if not report.ok:
        raise ComplianceError(report)


def run(
    ops: Iterable[object] | OpInfo,
    *,
    checks: Iterable[str] | None = None,
    device: str | torch.device = DEFAULT_DEVICE,
    dtype: str | torch.dtype = DEFAULT_DTYPE,
    seed: int = 0,
    sample: int | None = None,
    search: int = 0,
    mixing: str = "guided",
    expected_failures: str | Path | None = None,
) -> Report:
    """Checks descriptors, ours or torch's own, on all their samples.

    `expected_failures` names a file to read in place of the project's expected-failures.toml.
    """
    require_supported_torch()
    path = None if expected_failures is None else Path(expected_failures)
    if path and not path.exists():
        raise UsageError(f"{path}: no such file")
    return _report(
        descriptors(ops),
        checks,
        path,
        partial=sample is not None,
        device=available_device(device),
        dtype=dtype_name(dtype),
        seed=seed,
        sample=sample,
        search=search,
        mixing=mixing,
    )


def descriptors(ops: object) -> list[OpInfo]:
    """One descriptor or many, validated, each once."""
    many = isinstance(ops, Iterable) and not isinstance(ops, str | torch.Tensor)
    items = list(ops) if many else [ops]  # type: ignore[call-overload]
    found: dict[int, tuple[OpInfo, str]] = {}
    for index, item in enumerate(items):
        if (op := as_opinfo(item)) is None:
            hint = "; to check a function, use compliance.check(fn, args)" * callable(item)
            raise UsageError(f"ops must be OpInfo descriptors, not {type(item).__name__}{hint}")
        found.setdefault(id(item), (op, f"ops[{index}]"))
    if not found:
        raise UsageError("ops is empty: there is nothing to check")
    require_distinct_names(found.values())
    return [op for op, _ in found.values()]


def _require_call(fn: object, args: object, kwargs: object) -> None:
    if isinstance(fn, type) and issubclass(fn, torch.autograd.Function):
        raise UsageError(f"{fn.__name__} is a Function class; pass `{fn.__name__}.apply`")
    if isinstance(fn, type) and issubclass(fn, torch.nn.Module):
        raise UsageError(f"{fn.__name__} is a Module class; pass an instance, `{fn.__name__}(...)`")
    if as_opinfo(fn) is not None:
        raise UsageError("this checks one call of a function; for an OpInfo, use compliance.run")
    if not callable(fn):
        raise UsageError(f"fn must be callable, not {type(fn).__name__}")
    if not isinstance(args, tuple | list):
        hint = "; for one tensor write `(x,)`" * isinstance(args, torch.Tensor)
        raise UsageError(f"args must be a tuple of arguments, not {type(args).__name__}{hint}")
    if kwargs is not None and not (
        isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)
    ):
        raise UsageError(f"kwargs must be a dict of keyword arguments, not {type(kwargs).__name__}")


def _report(
    ops: Sequence[OpInfo],
    checks: Iterable[str] | None,
    path: Path | None = None,
    *,
    partial: bool,
    **chosen: Any,
) -> Report:
    config = find_config()
    options = config.options(**chosen)
    selected = config.checks if checks is None else check_names(checks)
    gate = Gate(config, ops, path, partial=partial)
    targets = rerun_targets(ops)
    results = []
    for op in ops:
        names = checks_for(op, selected)
        by_check = {r.check: r for r in run_checks(op, names, options, targets.get(op))}
        results += [gate.judge(by_check[name]) for name in names]
    return Report(torch=str(torch.__version__), seed=options.seed, results=tuple(results))
