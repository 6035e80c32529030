"""Runs a trial again before its difference counts, to rule out chance and rounding."""

import contextlib

import torch

from compliance import private
from compliance.engine.call import Call
from compliance.engine.failures import PlainFailure, Skip
from compliance.systems.agreement import difference, is_random
from compliance.systems.trials import Runs, Trial


def confirmed(system: Runs, call: Call, trial: Trial) -> str | None:
    """The difference, unless it is chance or rounding."""
    comparer, note = call.sample.subject.comparer, system.tally.note
    with private.deterministic():  # which also fills uninitialised memory
        actual, expected, again = map(system.record, (trial.run, trial.expected, trial.expected))
    if actual.error or expected.error or again.error:
        actual, expected, again = map(system.record, (trial.run, trial.expected, trial.expected))
    if error := actual.error or expected.error or again.error:
        raise PlainFailure("the op, run again,", error)
    if difference(comparer, again.value, expected.value, values=False):
        note("shapes that differ from run to run were not compared")
        return None
    how = difference(comparer, actual.value, expected.value, values=False)
    if how or not system.compares_values:
        return how
    if is_random(call):
        note("the op is random, so its values were not compared")
        return None
    stable = {
        name: value
        for name, value in expected.value.items()
        if not difference(comparer, {name: again.value[name]}, {name: value})
    }
    if len(stable) < len(expected.value):
        note("values that differ from run to run were not compared")
    how = difference(comparer, {name: actual.value[name] for name in stable}, stable)
    if how and _agrees_in_double(system, call, trial):
        note("it differs from the plain run only by rounding: in double precision both agree")
        return None
    return how


def _agrees_in_double(system: Runs, call: Call, trial: Trial) -> bool:
    default_dtype = torch.get_default_dtype, torch.set_default_dtype
    with private.changed(default_dtype, torch.float64), contextlib.suppress(PlainFailure, Skip):
        for twin in system.trials(system.call_of(call.sample, double=True)):
            if twin.when == trial.when:
                actual, expected = map(system.record, (twin.run, twin.expected))
                failed = actual.error or expected.error
                return not (
                    failed or difference(call.sample.subject.comparer, actual.value, expected.value)
                )
    return False
