"""Whether the new code behaves as the old."""

import torch

from compliance.fix.trial.behaviour import Behaviour
from compliance.fix.trial.records import Raised, Record
from compliance.fix.trial.variations import Kind
from compliance.numerics.agreement import Values, difference
from compliance.numerics.comparison import Comparer

_STAGES = ("the call", "its backward", "its second backward")


def disagreement(old: Behaviour, new: Behaviour) -> tuple[int, str] | None:
    """On how many calls they agree first, and "on sample 1, the output is nan, not 0"."""
    for count, ((call, mode), before) in enumerate(old.items()):
        after = new.get((call, mode))
        if how := _difference(before, after) if after else "the call does not finish":
            return count, f"on {call}, {how}"
    return None


def derivatives_in(old: Behaviour) -> set[str]:
    """Those that some call gives, and that `disagreement` so has values to compare."""
    found = set()
    for (_, mode), record in old.items():
        names = ["tangents"] if mode.is_forward else [None, "gradients"]
        for name, values in zip(names, record.stages, strict=False):
            if name and mode.inputs and not isinstance(values, Raised):
                found.add(name)
    return found


def _difference(old: Record, new: Record) -> str | None:
    for stage, before, after in zip(_STAGES, old.stages, new.stages, strict=False):
        if isinstance(before, Raised):
            return _error_difference(stage, old, before, after)
        if isinstance(after, Raised):
            return f"{stage} raises {after.text}"
        if how := difference(_comparer(old), after, before):
            return how
        if old.kind is Kind.EXTREME and not _outputs_are_finite(before):
            break  # the gradients mean nothing
    return None


def _error_difference(stage: str, old: Record, error: Raised, now: Values | Raised) -> str | None:
    """An operator's refusal of a dtype, a shape or of grad, which we made up, binds nobody."""
    if not error.is_meant and (old.has_grad or old.kind in (Kind.OTHER_FORM, Kind.UNLIKE)):
        return None
    if not isinstance(now, Raised):
        return f"{stage} no longer raises {error.text}"
    first, second = (
        it.text if error.is_meant else it.text.partition(":")[0] for it in (now, error)
    )
    return None if first == second else f"{stage} raises {now.text}, not {error.text}"


def _comparer(record: Record) -> Comparer:
    """A result is only as precise as the coarsest tensor that went into it."""
    limits = [Comparer({}).tolerance(dtype) for dtype in record.dtypes]
    return Comparer({}, max(((it.rtol, it.atol) for it in limits), default=None))


def _outputs_are_finite(values: Values) -> bool:
    outputs = (it for name, it in values.items() if name.startswith(("output", "the output")))
    dense = (it for it in outputs if isinstance(it, torch.Tensor) and it.layout is torch.strided)
    return all(bool(tensor.isfinite().all()) for tensor in dense)
