"""`inductor`: forward and backward under `torch.compile(fullgraph=True)`."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from compliance.engine.call import Call
from compliance.engine.failures import Unavailable
from compliance.engine.phases import Seeds
from compliance.explaining.known_errors import IN_INDUCTOR
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.private import changed, determinism, set_determinism
from compliance.systems import private
from compliance.systems.compiling import TRACED, NarrowingSystem
from compliance.systems.converted import PLAIN, Converter, forward_and_backward
from compliance.systems.harness import SystemRun
from compliance.systems.series import state_after


class Inductor(NarrowingSystem):
    agreement = replace(SAME_FUNCTION, drops_rounding=True)
    traits = replace(TRACED, own_errors=IN_INDUCTOR)
    backend: private.Backend = "inductor"

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        with super().conditions(), private.inductor_in_this_process():
            if reason := private.why_no_inductor(self.subject.make.device):
                raise Unavailable(reason)
            yield

    def runs(self, call: Call) -> Iterator[SystemRun]:
        def answers(seeds: Seeds, converter: Converter = PLAIN) -> Values:
            values = forward_and_backward(call, seeds, converter)
            return values | state_after(call, self.sample_set.captured)

        seeds, known = self.usable_seeds(call, answers)
        as_found = determinism()

        def compiled() -> Values:
            # A difference is confirmed in deterministic mode, where Inductor writes other code.
            with changed((determinism, set_determinism), as_found), self.compiling() as converter:
                return answers(seeds, converter)

        when = "it is compiled by Inductor"
        yield SystemRun(when, compiled, lambda: answers(seeds), call.given, known)


CHECK = Inductor
