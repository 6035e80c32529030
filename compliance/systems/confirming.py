"""Runs a run again before its difference counts, to rule out chance and rounding."""

import contextlib

import torch

from compliance import private
from compliance.engine.call import Call
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.outcomes import Values
from compliance.numerics.comparison import Comparer
from compliance.systems.agreement import difference, is_random
from compliance.systems.trials import Runs, SystemRun

_WITHOUT_DOUBLE = 20  # times the tolerance, where rounding cannot be ruled out


def confirmed(system: Runs, call: Call, run: SystemRun) -> str | None:
    """The difference, unless it is chance or rounding."""
    comparer, note = call.sample.subject.comparer, system.tally.note
    with private.deterministic():  # which also fills uninitialised memory
        actual, expected, again = map(system.record, (run.actual, run.expected, run.expected))
    if actual.error or expected.error or again.error:
        actual, expected, again = map(system.record, (run.actual, run.expected, run.expected))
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
    if not how or _is_double(expected.value):  # then there is no finer precision to ask
        return how
    in_double = _in_double(system, call, run)
    # The op may still compute a part in single precision, so the tolerance stays that of float32.
    limit = comparer.tolerance(torch.float32)
    factor = 1 if in_double else _WITHOUT_DOUBLE
    lenient = Comparer(
        call.sample.subject.options.tolerances, (factor * limit.rtol, factor * limit.atol)
    )
    got, wanted = in_double or (actual.value, expected.value)
    if difference(lenient, *({name: it.get(name) for name in stable} for it in (got, wanted))):
        return how
    note("it differs from the plain run only by rounding")
    return None


def _in_double(system: Runs, call: Call, run: SystemRun) -> tuple[Values, Values] | None:
    """Both runs again, unless the op refuses double precision."""
    default_dtype = torch.get_default_dtype, torch.set_default_dtype
    with private.changed(default_dtype, torch.float64), contextlib.suppress(PlainFailure, Skip):
        for twin in system.runs(system.call_of(call.sample, double=True)):
            if twin.when == run.when:
                actual, expected = map(system.record, (twin.actual, twin.expected))
                fits = (
                    actual.value and expected.value and actual.value.keys() == expected.value.keys()
                )
                return (actual.value, expected.value) if fits else None
    return None


def _is_double(values: Values) -> bool:
    dtypes = {getattr(value, "dtype", None) for value in values.values()}
    inexact = {
        it
        for it in dtypes
        if isinstance(it, torch.dtype) and (it.is_floating_point or it.is_complex)
    }
    return bool(inexact) and inexact <= {torch.float64, torch.complex128}
