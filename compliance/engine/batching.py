"""Which tensors vmap batches, or a user's subclass wraps, in each of the runs."""

from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.conversions import Surveying
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.phases import Forward
from compliance.engine.roles import FEW, representatives


def mixes(call: Call, among: TensorSet | None = None) -> list[TensorSet]:
    """All, and then each alone. What the op is meant to write is in every mix."""
    among = call.given if among is None else among
    forced, alone = call.sample.mutated & among, sorted(among)
    if len(alone) > FEW:
        surveying = Surveying(among, None, forced)
        with ready_for_wrappers():
            calls = Forward(call.sample, call.inputs).run(surveying).log.calls
        alone = representatives(calls, among, set())
    return list(dict.fromkeys([among, *(forced | {index} for index in alone)]))


def condition(call: Call, mix: TensorSet) -> str:
    if mix == call.given and len(mix) > 1:
        return "every tensor is batched"
    names = picked(call.sample.names, mix)
    only = "" if mix == call.given else "only "
    return f"{only}{wording.listed(names)} {'is' if len(names) == 1 else 'are'} batched"
