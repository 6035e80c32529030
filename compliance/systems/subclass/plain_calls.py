"""A call that reached the subclass's handler, made on plain tensors."""

import contextlib

from torch import Tensor

from compliance.calls.copies import Copier
from compliance.engine.round_trip import takes
from compliance.engine.sample import Op
from compliance.engine.tracing import tensors_among
from compliance.systems.subclass.tested import Tested
from subclasses.private import tree_leaves, tree_map_only


class PlainCall:
    """It copies the operands before the handler can write them."""

    def __init__(self, tested: Tested, function: Op, args: object, kwargs: object) -> None:
        self._tested, self._function = tested, function
        self._operands = tensors_among((args, kwargs))
        self._copies = Copier(list(map(tested.unwrap, self._operands)))()
        pending = iter(self._copies)
        self.args, self.kwargs = tree_map_only(Tensor, lambda _: next(pending), (args, kwargs))

    def difference(self, result: object) -> str | None:
        """How the handler's result, or what it left in the operands, is wrong."""
        expected = self._function(*self.args, **self.kwargs)
        results = zip(tree_leaves(result), tree_leaves(expected), strict=True)
        pairs = [("its result", *it) for it in results]
        pairs += [("an operand", *it) for it in zip(self._operands, self._copies, strict=True)]
        for name, got, wanted in pairs:
            # Other values, such as an address or a stride, may well differ on a copy.
            if isinstance(wanted, Tensor | float):
                actual = {name: self._tested.unwrap(got)}
                if how := self._tested.difference(actual, {name: wanted}, is_rough=True):
                    return how
        return None


def stand_in(tested: Tested, function: Op, args: object, kwargs: object) -> object:
    """What a handler that falls back to unwrapped tensors would return."""
    given = tensors_among((args, kwargs))
    plain = {id(it): tested.unwrap(it) for it in given}
    targets = {id(plain[id(it)]): it for it in given}

    def wrapped(result: Tensor) -> Tensor:
        if id(result) in targets:
            return targets[id(result)]
        with contextlib.suppress(Exception):
            return tested.subclass.wrap(result) if takes(tested.subclass, result) else result
        return result

    args, kwargs = tree_map_only(Tensor, lambda it: plain[id(it)], (args, kwargs))
    return tree_map_only(Tensor, wrapped, function(*args, **kwargs))
