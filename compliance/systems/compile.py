"""`compile`: forward and backward under `torch.compile(fullgraph=True, backend="aot_eager")`."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch

from compliance.calls.results import Leaves
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.conversions import Conversion
from compliance.engine.failures import Unavailable
from compliance.engine.phases import Seeds
from compliance.engine.sample import Op
from compliance.explaining.traits import (
    operator_name,
)
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems import private
from compliance.systems.base import System
from compliance.systems.converted import PLAIN, WITHOUT_VALUES, Converter, forward_and_backward
from compliance.systems.fake import wrong_fake_kernels
from compliance.systems.harness import SystemRun
from subclasses.recorder import Event


def _entry(op: Op, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[object, bool]:
    return op(*args, **kwargs), torch.compiler.is_compiling()


class _Compiling(Converter):
    def __init__(self, entry: Callable[..., tuple[object, bool]]) -> None:
        self._entry = entry

    def through(self, op: Op) -> Op:
        def compiled(*args: object, **kwargs: object) -> object:
            result, was_compiled = self._entry(op, args, kwargs)
            if not was_compiled:
                raise Unavailable("torch.compile is turned off in this process")
            return result

        return compiled


def _breaks(event: Event) -> bool:
    """Dynamo traces NumPy, assertions, and some reads and shapes."""
    source = (event.place.site and event.place.site.source) or ""
    return operator_name(event) in ("__bool__", "equal", "allclose") and "assert" not in source


class Compile(System):
    agreement = SAME_FUNCTION
    traits = replace(WITHOUT_VALUES, kind="a traced tensor", is_compiled=True, breaks=_breaks)
    takes_any_tensor = True

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        if reason := private.why_no_compiler():
            raise Unavailable(reason)
        with super().conditions(), torch.compiler.set_stance("force_eager"):  # for the plain runs
            yield

    def runs(self, call: Call) -> Iterator[SystemRun]:
        def first_call(seeds: Seeds, converter: Converter = PLAIN) -> Values:
            values = forward_and_backward(call, seeds, converter)
            state = call.left_behind() | self.sample_set.captured.buffers()
            return values | {f"after the call, {name}": _copy(it) for name, it in state.items()}

        seeds, known = self.usable_seeds(call, first_call)
        if error := (second := Conversion().record(call.again)).error:
            self.tally.note(f"only one call was made: a second raises {wording.first_line(error)}")

        def plain() -> Values:
            return first_call(seeds) | ({} if error else _of_second_call(call, call.again()))

        def compiled() -> Values:
            with private.compiled_afresh(_entry) as entry:
                values = first_call(seeds, converter := _Compiling(entry))
                return values if error else values | self._later_calls(call, converter)

        known |= {} if error else _of_second_call(call, second.value)
        yield SystemRun("it is compiled as one graph", compiled, plain, call.given, known)

    def _later_calls(self, call: Call, converter: Converter) -> Values:
        """What a second call gives. The calls go on until one needs no compilation."""
        outputs = []
        for compilations in itertools.count(1):
            try:
                with private.refusing_to_recompile():
                    outputs.append(_of_second_call(call, call.again(converter.through)))
                break
            except Exception as error:
                if not private.is_recompile(error) or compilations >= private.recompile_limit():
                    raise
            outputs.append(_of_second_call(call, call.again(converter.through)))
        if compilations > 1:
            self.tally.note(f"like calls were compiled {compilations} times before that stopped")
        return outputs[0]

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        return wrong_fake_kernels(self, call, strides=True) if first and first.is_vague else ()


def _of_second_call(call: Call, outputs: Leaves) -> Values:
    return {f"on a second call, {name}": _copy(it) for name, it in call.named(outputs).items()}


def _copy(value: object) -> object:
    """A later call may write the tensor."""
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


CHECK = Compile
