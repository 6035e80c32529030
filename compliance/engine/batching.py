"""Which tensors vmap batches, in each of its runs."""

from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.conversions import Surveying
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.phases import Forward
from compliance.engine.roles import FEW, representatives


def mixes(call: Call) -> list[TensorSet]:
    """What the op is meant to write is batched whenever anything is."""
    forced, alone = call.sample.mutated & call.given, sorted(call.given)
    if len(alone) > FEW:
        surveying = Surveying(call.given, None, forced)
        with ready_for_wrappers():
            calls = Forward(call.sample, call.inputs).run(surveying).log.calls
        alone = representatives(calls, call.given, set())
    return list(dict.fromkeys([call.given, *(forced | {index} for index in alone)]))


def condition(call: Call, mix: TensorSet) -> str:
    if mix == call.given and len(mix) > 1:
        return "every tensor is batched"
    names = picked(call.sample.names, mix)
    only = "only " * (mix != call.given)
    return f"{only}{wording.listed(names)} {'is' if len(names) == 1 else 'are'} batched"
