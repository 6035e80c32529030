"""The Python entry points. They run in the calling process."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import torch

from compliance.calls import signatures
from compliance.calls.walk import Walk
from compliance.errors import UsageError
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, Under
from compliance.project.config import find_config
from compliance.project.devices import require_supported_torch, setting_of
from compliance.project.targets import descriptors, rerun_targets
from compliance.report import ComplianceError, Report
from compliance.running.runner import Runner
from compliance.running.settings import Settings
from opinfo import OpInfo, SampleInput
from opinfo.adapter import as_opinfo


def check(
    fn: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    checks: Iterable[str] | None = None,
    under: Under | None = None,
    mutates: Iterable[str | int] | str | int = (),
    name: str | None = None,
    mixing: str = "guided",
    seed: int = 0,
) -> Report:
    """Checks the call `fn(*args, **kwargs)`, and leaves its arguments as they were.

    `mutates` names the arguments that `fn` is meant to write, by name or position. `name` is the
    op's name in the report and in expected-failures.toml; it defaults to the function's.
    `under` names real systems to run it under too, such as "vmap" or a `Subclass`, or is "all".
    """
    require_supported_torch()
    _require_call(fn, args, kwargs)
    sample = SampleInput(*args, **(kwargs or {}))
    op = OpInfo(name or signatures.name_of(fn), fn, lambda _: [sample], mutates=mutates)
    tensors = Walk([*sample.args, *sample.kwargs.values(), fn]).tensors
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise UsageError(f"{op.name} has uninitialised parameters: call it once before the check")
    device, dtype = setting_of(*dict.fromkeys((t.device, t.dtype) for t in tensors))
    # One call is only a part of what an op does, so it cannot show that a fault is gone.
    chosen = {"checks": checks, "under": under, "mixing": mixing, "seed": seed}
    return _report([op], True, device=device, dtype=dtype, **chosen)


def assert_compliant(
    fn: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    checks: Iterable[str] | None = None,
    under: Under | None = None,
    mutates: Iterable[str | int] | str | int = (),
    name: str | None = None,
    mixing: str = "guided",
    seed: int = 0,
) -> None:
    """As `check`, but raises `ComplianceError` with the diagnostics unless the gate passes."""
    __tracebackhide__ = True
    chosen = {"checks": checks, "mutates": mutates, "name": name, "mixing": mixing, "seed": seed}
    report = check(fn, args, kwargs, under=under, **chosen)  # type: ignore[arg-type]
    if not report.ok:
        raise ComplianceError(report)


def run(
    ops: Iterable[object] | OpInfo,
    *,
    checks: Iterable[str] | None = None,
    under: Under | None = None,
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
    if expected_failures is not None and not Path(expected_failures).exists():
        raise UsageError(f"{expected_failures}: no such file")
    given = {"checks": checks, "device": device, "dtype": dtype, "seed": seed, "sample": sample}
    more = {"search": search, "mixing": mixing, "expected_failures": expected_failures}
    return _report(descriptors(ops), False, under=under, **given, **more)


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
        hint = "; for one tensor write `(x,)`" if isinstance(args, torch.Tensor) else ""
        raise UsageError(f"args must be a tuple of arguments, not {type(args).__name__}{hint}")
    are_keywords = isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)
    if kwargs is not None and not are_keywords:
        raise UsageError(f"kwargs must be a dict of keyword arguments, not {type(kwargs).__name__}")


def _report(ops: Sequence[OpInfo], partial: bool, **given: object) -> Report:
    settings = Settings.read(given, find_config(), "", Path.cwd())
    runner = Runner(settings, ops, partial=partial)
    return runner.settle(runner.run(runner.tasks(rerun_targets(ops)))).report(settings.options.seed)
