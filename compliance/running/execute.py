"""Runs checks on one op."""

import importlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from compliance import private
from compliance.calls.fatal import NoVerdict, raise_if_fatal
from compliance.calls.reach import MOST_OBJECTS
from compliance.calls.variables import variables_put_back
from compliance.checklist import SYSTEMS, derivative_of, execution_order
from compliance.checks.base import Check
from compliance.engine import wording
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.isolation import has_compiler, isolated
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.subject import Subject
from compliance.engine.tally import Tally
from compliance.errors import UsageError
from compliance.model import Result
from compliance.options import Options
from compliance.progress import SAMPLE, SAMPLES, Progress
from opinfo import DescriptorError, OpInfo
from opinfo.probe import Probe


def run_checks(
    op: OpInfo,
    checks: Sequence[str],
    options: Options,
    target: str | None = None,
    progress: Progress | None = None,
    command: str = "check",
    brief: Collection[str] = (),
    reach_in: str | None = None,
) -> Iterator[Result]:
    """One result for each check, in `execution_order`. `command` and `target` make a rerun.

    The `brief` checks tell whether they pass, but stop at their first error and do not explain it.
    The result of the check `reach_in` says which lines the samples did not reach.
    """
    samples = SampleSet(Subject(op, options, target, command))
    with variables_put_back([op]):
        for name in execution_order(checks):
            had_compiler = has_compiler()
            result = _result(samples, name, progress, name in brief)
            compiles = name in SYSTEMS and SYSTEMS[name].uses_compiler
            if not compiles and not had_compiler and private.has_compiled():
                # The op loaded the compiler, too late for us to keep it from tracing wrappers.
                samples = SampleSet(Subject(op, options, target, command))
                result = _result(samples, name, progress, name in brief)
            samples.reach.follows_backward = "backward" in checks  # which has run first
            yield _with_reach(samples, result) if name == reach_in else result


def _with_reach(samples: SampleSet, result: Result) -> Result:
    subject = samples.subject
    if result.status == "error" or isinstance(subject.op, Probe):
        return result
    with suppress(Exception, NoVerdict), isolated(subject.make.device), ExitStack() as stack:
        subject.op.set_up(subject.make)
        if not subject.op.skip_reason(subject.make):
            chosen = samples.chosen
            stack.callback(samples.captured.restore, caches_too=bool(subject.options.under))
            return samples.reach.added_to(result, chosen)
    return result


def _result(samples: SampleSet, name: str, progress: Progress | None, is_brief: bool) -> Result:
    samples.subject.progress = [0, 0, 0] if progress is None else progress
    samples.subject.progress[:] = [0, 0, 0]
    tally = Tally(samples.subject, name)
    module = f"compliance.{_module_of(name, samples.subject)}"
    kind: type[Check] = importlib.import_module(module).CHECK
    if is_brief:
        kind = importlib.import_module("compliance.running.verdicts").unexplained(kind)
    check = kind(samples, tally)
    try:
        with isolated(samples.subject.make.device), ExitStack() as conditions:
            _run(check, conditions, is_brief)
    except NoVerdict as fatal:
        tally.errors.insert(0, f"no verdict: {wording.error_and_site(fatal.__cause__ or fatal)}")
    return tally.result()


def _module_of(name: str, subject: Subject) -> str:
    if name in subject.options.subclasses:
        return f"systems.subclass.{'protocol' if isinstance(subject.op, Probe) else 'ops'}"
    return f"{'systems' if name in SYSTEMS else 'checks'}.{name}"


def _run(check: Check, conditions: ExitStack, is_brief: bool) -> None:
    subject, tally = check.subject, check.tally
    with _accounted(tally, "making the samples failed"):
        if isinstance(subject.op, Probe) and tally.check not in subject.options.subclasses:
            raise Skip("it tests a subclass of yours, which `under` names")
        subject.op.set_up(subject.make)
        if reason := subject.op.skip_reason(subject.make, derivative_of(tally.check)):
            raise Skip(reason)
        if not (samples := check.samples()):
            tally.errors.append("there are no samples")
        conditions.enter_context(check.conditions())
    if tally.skips or tally.errors:
        return
    captured = check.sample_set.captured
    if not captured.is_complete:
        tally.note(f"only the nearest {MOST_OBJECTS:,} objects that the op can reach were restored")
    try:
        for sample in samples:
            tally.samples += 1
            subject.progress[SAMPLE], subject.progress[SAMPLES] = tally.samples, len(samples)
            with _accounted(tally, "the check could not finish", sample), ExitStack() as stack:
                stack.enter_context(sample.restoring_shared_arguments())
                if sample.has_rnn and subject.make.device.type == "cuda":
                    tally.note("cuDNN was turned off, as its RNNs take their weights by address")
                    stack.enter_context(private.changed(private.CUDNN_ENABLED, False))
                check.examine(sample)
            if is_brief and tally.result().status == "failed":
                return
        check.conclude()
        if subject.options.search and subject.op.strategy is not None:
            importlib.import_module("compliance.checks.search").search(check)
    finally:
        captured.restore(caches_too=bool(subject.options.under))


@contextmanager
def _accounted(tally: Tally, otherwise: str, sample: Sample | None = None) -> Iterator[None]:
    """One odd sample must not cost the other results."""
    try:
        yield
    except Skip as skip:
        tally.skips.append(skip.with_traceback(None))  # which would hold the tensors
    except (Exception, SystemExit) as error:
        raise_if_fatal(error)
        is_explained = isinstance(error, DescriptorError | PlainFailure | UsageError)
        problem = str(error) if is_explained else f"{otherwise}: {wording.error_and_site(error)}"
        tally.errors.append(f"{problem}\nwith {sample.describe()}" if sample else problem)
