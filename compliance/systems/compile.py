"""`compile`: forward and backward under `torch.compile(fullgraph=True, backend="aot_eager")`."""

import itertools
from collections.abc import Iterator

from compliance.calls.results import Leaves
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.phases import Seeds
from compliance.numerics.agreement import Values
from compliance.systems import private
from compliance.systems.compiling import CompilingSystem
from compliance.systems.converted import PLAIN, Converter, forward_and_backward
from compliance.systems.harness import SystemRun
from compliance.systems.series import copied, labelled, state_after


class Compile(CompilingSystem):
    def runs(self, call: Call) -> Iterator[SystemRun]:
        def first_call(seeds: Seeds, converter: Converter = PLAIN) -> Values:
            values = forward_and_backward(call, seeds, converter)
            return values | state_after(call, self.sample_set.captured)

        seeds, known = self.usable_seeds(call, first_call)
        if error := (second := Conversion().record(call.again)).error:
            self.tally.note(f"only one call was made: a second raises {wording.first_line(error)}")

        def plain() -> Values:
            return first_call(seeds) | ({} if error else _of_second_call(call, call.again()))

        def compiled() -> Values:
            with self.compiling() as converter:
                values = first_call(seeds, converter)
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


def _of_second_call(call: Call, outputs: Leaves) -> Values:
    return labelled("on a second call", copied(call.named(outputs)))


CHECK = Compile
