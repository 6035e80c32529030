"""Several calls of one instance of the op, as in a loop, and what each leaves behind."""

from collections.abc import Callable

from torch import Tensor

from compliance.calls import layouts
from compliance.calls.captured import Captured
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from compliance.engine.call import Call
from compliance.engine.phases import Seeds
from compliance.engine.private import mode_suspended
from compliance.engine.sample import Op
from compliance.numerics.agreement import Values
from compliance.systems.converted import PLAIN, Converter, answers_of


class Series:
    """Each call gets fresh data and other random numbers. Parameters and state carry over."""

    def __init__(self, call: Call) -> None:
        self._call, self._count = call, 0
        self._first: list[Tensor] = []

    def step(
        self,
        converter: Converter = PLAIN,
        change: Callable[[Tensor], Tensor] = Tensor.detach,
        mix: TensorSet = NO_TENSORS,
        *,
        backward: bool,
    ) -> Values:
        """The answers of one more call, in which the tensors of `mix` are changed."""
        call, draw = self._call, self._count
        self._count += 1

        def through(op: Op) -> Op:
            def reseeded(*args: object, **kwargs: object) -> object:
                call.sample.subject.reseed(draw)
                return converter.through(op)(*args, **kwargs)

            return reseeded

        leaves = call.leaves(change, mix)
        if draw:
            leaves = [self._first[i] if i in call.lasting else it for i, it in enumerate(leaves)]
            outputs = call.again(through, leaves)
        else:
            self._first, outputs = leaves, call(leaves, through)
        seeds = self._seeds_for(outputs) if backward else {}
        return copied(answers_of(call, leaves, outputs, seeds, converter))

    def _seeds_for(self, outputs: list[object]) -> Seeds:
        generator = self._call.sample.subject.fresh_generator()
        wanted = ((i, it) for i, it in enumerate(outputs) if i in self._call.differentiable)
        with mode_suspended():  # or they would be taken for the op's own random numbers
            return {
                i: layouts.random_like(it, generator) for i, it in wanted if isinstance(it, Tensor)
            }


def state_after(call: Call, captured: Captured) -> Values:
    """The arguments, parameters and buffers, as the latest call left them."""
    return labelled("after the call", copied({**call.left_behind(), **captured.buffers()}))


def labelled(label: str, values: Values) -> Values:
    return {f"{name} {label}": it for name, it in values.items()}


def copied(values: Values) -> Values:
    """A later call may write the tensors."""
    return {n: it.detach().clone() if isinstance(it, Tensor) else it for n, it in values.items()}
