"""Which tensors vmap batches, in each of its runs."""

from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine import wording
from compliance.engine.call import Call


def mixes(call: Call) -> list[TensorSet]:
    """What the op is meant to write is batched whenever anything is."""
    forced = call.sample.mutated & call.given
    return list(dict.fromkeys([call.given, *(forced | {i} for i in sorted(call.given))]))


def condition(call: Call, mix: TensorSet) -> str:
    if mix == call.given and len(mix) > 1:
        return "every tensor is batched"
    names = picked(call.sample.names, mix)
    only = "only " * (mix != call.given)
    return f"{only}{wording.listed(names)} {'is' if len(names) == 1 else 'are'} batched"
