"""Runs checks on one op. The API, the CLI and the plugin all come through here."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from compliance.calls import signatures
from compliance.calls.captured import restoring_captured
from compliance.calls.structure import Structure
from compliance.checklist import CHECKS
from compliance.checks.base import Check, PlainFailure, Skip
from compliance.engine import wording
from compliance.engine.isolation import isolated
from compliance.engine.mixing import TooManyTensors
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from compliance.engine.tally import Tally
from compliance.errors import UsageError
from compliance.model import Result
from compliance.options import Options
from opinfo import DescriptorError, OpInfo, SampleInput


def checks_for(op: OpInfo, selected: Sequence[str] | None) -> tuple[str, ...]:
    """The selected checks, or else the default ones and those that the op declares."""
    if selected is not None:
        return tuple(selected)
    return tuple(
        check.name
        for check in CHECKS.values()
        if check.by_default or any(getattr(op, f) is not None for f in check.declared_by)
    )


def execution_order(checks: Sequence[str]) -> tuple[str, ...]:
    """`backward` goes first: it makes most of the runs that `forward` needs."""
    return tuple(sorted(checks, key=lambda check: check != "backward"))


def run_checks(
    op: OpInfo, checks: Sequence[str], options: Options, target: str | None = None
) -> Iterator[Result]:
    """One result for each check, in `execution_order`. `target` names the op for a rerun."""
    subject = Subject(op, options, target)
    for name in execution_order(checks):
        tally = Tally(subject, name)
        check: Check = importlib.import_module(f"compliance.checks.{name}").CHECK(subject, tally)
        with isolated(subject.make.device), restoring_captured(op.op):
            _run(check)
        yield tally.result()
    subject.release()


def describe_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    *,
    name: str | None = None,
    mutates: Iterable[str | int] = (),
) -> tuple[OpInfo, str, str]:
    """A descriptor whose one sample is this call, and the device and dtype of its tensors."""
    sample = SampleInput(*args, **(kwargs or {}))
    op = OpInfo(name or signatures.name_of(function), function, lambda _: [sample], mutates=mutates)
    structure = Structure()
    structure.add((sample.args, sample.kwargs, function), "call")
    tensors = structure.tensors
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise UsageError(f"{op.name} has uninitialised parameters: call it once before the check")
    inexact = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]
    dtype = next((tensor.dtype for tensor in inexact + tensors), torch.float32)
    device = next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
    return op, device, str(dtype).removeprefix("torch.")


def _run(check: Check) -> None:
    subject, tally = check.subject, check.tally
    try:
        subject.op.set_up(subject.make)
        if reason := subject.op.skip_reason(tally.check, subject.make):
            raise Skip(reason)
        samples = check.samples()
    except Skip as skip:
        tally.skips.append(str(skip))
        return
    except (DescriptorError, PlainFailure) as mistake:
        tally.errors.append(str(mistake))
        return
    except (Exception, SystemExit) as error:
        tally.errors.append(f"making the samples failed: {wording.error_and_site(error)}")
        return
    if not samples:
        wanted, count = subject.options.sample, subject.sample_count
        missing = f"there is no sample {wanted}: the op has {count}" if wanted and count else None
        tally.errors.append(missing or "there are no samples")
        return
    for sample in samples:
        _examine(check, sample)
    check.conclude()
    if subject.options.search and subject.op.strategy is not None:
        importlib.import_module("compliance.checks.search").search(check)


def _examine(check: Check, sample: Sample) -> None:
    tally = check.tally
    tally.samples += 1
    try:
        check.examine(sample)
    except Skip as skip:
        tally.skips.append(str(skip))
    except (DescriptorError, PlainFailure, TooManyTensors) as failure:
        tally.errors.append(f"{failure}\nwith {sample.describe()}")
    except (Exception, SystemExit) as error:  # one odd sample must not cost the other results
        problem = f"the check could not finish: {wording.error_and_site(error)}"
        tally.errors.append(f"{problem}\nwith {sample.describe()}")
