"""Whether the new code behaves as the old."""

import enum
import pickle
from collections.abc import Collection
from dataclasses import dataclass, field

from compliance.fix.assumptions import Waiver
from compliance.fix.trial.behaviour import Behaviour, Observer
from compliance.fix.trial.footprints import Footprints
from compliance.fix.trial.records import Mode, Raised, Record, are_finite
from compliance.fix.trial.scripting import Scripts
from compliance.fix.trial.variations import OF_SHAPES, OF_VALUES, USUAL, Topic
from compliance.numerics.agreement import Values, difference
from compliance.numerics.comparison import Comparer
from compliance.options import Options
from opinfo import OpInfo

_STAGES = ("the call", "its backward", "its second backward")


class Part(enum.Enum):
    """What is compared of a call. The values are shown to users."""

    RESULTS = "values, dtypes, shapes, the arguments' contents"
    STRIDES = "strides"
    ALIASING = "aliasing"
    GRADIENTS = "gradients"
    TANGENTS = "tangents"
    ERRORS = "errors"
    TORCHSCRIPT = "TorchScript"


@dataclass
class Comparison:
    """Of one op. It counts only what bound the new code."""

    objection: str | None = None  # it follows the op's name
    footprints: Footprints = field(default_factory=Footprints)  # of the new code
    calls: int = 0  # that gave a result
    errors: int = 0  # calls that raised, and must
    parts: set[Part] = field(default_factory=set)
    topics: set[Topic] = field(default_factory=set)  # of the calls that gave a result
    left_out: set[Waiver] = field(default_factory=set)


def compare_with(
    pickled: bytes, waivers: Collection[Waiver], op: OpInfo, options: Options
) -> Comparison:
    """Runs the op on the calls of an old behaviour, but for those that a waiver rules out."""
    old: Behaviour = pickle.loads(pickled)
    found = Comparison(left_out={Waiver.STRIDES, Waiver.ALIASING}.intersection(waivers))
    for key, record in [*old.calls.items()]:
        if ruling_out := _ruling_out(record, waivers):
            found.left_out |= ruling_out
            del old.calls[key]
        elif _binds(record, key[1], 0):
            _count(found, record, key[1])
        else:  # nothing is learnt from it, and the lines that it runs are not verified by it
            del old.calls[key]
    observer = Observer(op, options, old)
    new, found.footprints = observer.observe(), observer.footprints
    if any(not it.refusal for it in old.scripts.values()):
        found.parts.add(Part.TORCHSCRIPT)
    if how := _disagreement(old, new, waivers) or _script_difference(old.scripts, new.scripts):
        found.objection = f"would behave differently: {how}"
    return found


def _ruling_out(record: Record, waivers: Collection[Waiver]) -> set[Waiver]:
    found = record.waivers.intersection(waivers)
    if Waiver.NON_FINITE in waivers and not all(map(_is_finite, record.stages)):
        found.add(Waiver.NON_FINITE)
    return found


def _is_finite(stage: Values | Raised) -> bool:
    return not stage.is_arithmetic if isinstance(stage, Raised) else are_finite(stage)


def _binds(record: Record, mode: Mode, stage: int) -> bool:
    """An operator's refusal of grad, or of a dtype, layout or option that we made up, does not."""
    error = record.stages[stage]
    if not isinstance(error, Raised) or error.is_meant:
        return True
    return not mode.inputs and not error.is_resize and record.topic in (*OF_VALUES, *OF_SHAPES)


def _count(found: Comparison, record: Record, mode: Mode) -> None:
    if isinstance(record.stages[0], Raised):
        found.errors += 1
        found.parts.add(Part.ERRORS)
        return
    has_gradients = len(record.stages) > 1 and not isinstance(record.stages[1], Raised)
    has = {
        Part.RESULTS: not mode.is_forward,
        Part.STRIDES: record.strides and Waiver.STRIDES not in found.left_out,
        Part.ALIASING: record.aliases and Waiver.ALIASING not in found.left_out,
        Part.GRADIENTS: has_gradients,
        Part.TANGENTS: mode.is_forward and mode.inputs,
    }
    found.calls += 1
    found.parts |= {part for part, is_there in has.items() if is_there}
    if record.topic and (has_gradients or record.topic is not Topic.TWICE):
        found.topics.add(record.topic)


def _disagreement(old: Behaviour, new: Behaviour, waivers: Collection[Waiver]) -> str | None:
    """Such as "on sample 1, the output is nan, not 0"."""
    for (call, mode), before in old.calls.items():
        if not (after := new.calls.get((call, mode))):
            return f"on {call}, the call does not finish"
        if how := _difference(before, after, mode) or _memory_difference(before, after, waivers):
            return f"on {call}, {how}"
    return None


def _difference(old: Record, new: Record, mode: Mode) -> str | None:
    for stage, (before, after) in enumerate(zip(old.stages, new.stages, strict=False)):
        if isinstance(before, Raised):
            is_bound = _binds(old, mode, stage)
            return _error_difference(_STAGES[stage], old, before, after) if is_bound else None
        if isinstance(after, Raised):
            return f"{_STAGES[stage]} raises {after.text}"
        if how := difference(_comparer(old), after, before):
            return how
        if old.topic not in USUAL and not old.are_outputs_finite:
            break  # the gradients mean nothing
    return None


def _error_difference(stage: str, old: Record, error: Raised, now: Values | Raised) -> str | None:
    if not isinstance(now, Raised):
        return f"{stage} no longer raises {error.text}"
    if error.is_meant:
        is_same = now.text == error.text
    else:  # operators differ in how they refuse a shape
        is_same = old.topic in OF_SHAPES or now.kind == error.kind
    return None if is_same else f"{stage} raises {now.text}, not {error.text}"


def _memory_difference(old: Record, new: Record, waivers: Collection[Waiver]) -> str | None:
    for name, first in old.aliases.items() if Waiver.ALIASING not in waivers else ():
        if (now := new.aliases.get(name, name)) != first:
            was, now = ("its own" if it == name else f"that of {it}" for it in (first, now))
            return f"the memory of {name} is {now}, not {was}"
    for name, strides in old.strides.items() if Waiver.STRIDES not in waivers else ():
        if new.strides.get(name) != strides:
            return f"{name} has strides {new.strides.get(name)}, not {strides}"
    return None


def _script_difference(old: Scripts, new: Scripts) -> str | None:
    for (sample, callee), script in new.items():
        if script.refusal:
            return f"TorchScript no longer takes `{callee}`: {script.refusal}"
        if old[sample, callee].agrees and not script.agrees:
            return f"on {sample}, `{callee}` no longer gives the same under TorchScript"
    return None


def _comparer(record: Record) -> Comparer:
    """A result is only as precise as the coarsest tensor that went into it."""
    limits = [Comparer({}).tolerance(dtype) for dtype in record.dtypes]
    return Comparer({}, max(((it.rtol, it.atol) for it in limits), default=None))
