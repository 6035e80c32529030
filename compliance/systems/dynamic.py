"""`dynamic`: one compilation with symbolic sizes must serve three batch sizes."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from compliance.engine.call import Call
from compliance.engine.causes import Cause, notes_on
from compliance.engine.sample import Op
from compliance.explaining.known_errors import WITH_SYMBOLS
from compliance.numerics.agreement import Values
from compliance.systems import private
from compliance.systems.base import System
from compliance.systems.compiling import TRACED, NarrowingSystem
from compliance.systems.converted import Converter, forward_and_backward
from compliance.systems.harness import SystemRun
from compliance.systems.series import state_after
from compliance.systems.sizes import Batches, find_batches


class _CompilingOnce(Converter):
    def __init__(self, compiling: Converter) -> None:
        self._compiling, self._has_run = compiling, False

    def through(self, op: Op) -> Op:
        def once(*args: object, **kwargs: object) -> object:
            with private.refusing_to_recompile() if self._has_run else contextlib.nullcontext():
                self._has_run = True
                return self._compiling.through(op)(*args, **kwargs)

        return once


class Dynamic(NarrowingSystem):
    traits = replace(TRACED, own_errors=WITH_SYMBOLS)
    is_dynamic = True
    focuses = False

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        with super().conditions(), private.without_duck_sizes():
            yield

    def runs(self, call: Call) -> Iterator[SystemRun]:
        seeds, _ = self.usable_seeds(call, lambda seeds: forward_and_backward(call, seeds))
        batches, known = find_batches(
            self, call, lambda: state_after(call, self.sample_set.captured), backward=bool(seeds)
        )
        self._batches = batches
        stage: list[str] = []

        def compiled() -> Values:
            with self.compiling() as converter:
                return batches.run(_CompilingOnce(converter), stage)

        when = f"it is compiled once, for a batch in {batches.names}"
        yield SystemRun(when, compiled, batches.run, batches.mix, known, stage)

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        cause = super().refusal(run, error)
        if not private.is_recompile(error):
            return cause
        cause = replace(cause, message="a later call is compiled anew")
        return fixed_size(self, run, self._batches, cause) or cause


def fixed_size(system: System, run: SystemRun, batches: Batches, cause: Cause) -> Cause | None:
    """If a line ties the graph to some sizes. `cause` is what the error alone tells."""
    first, *others = batches.sizes
    if not (broken := private.broken_guard(lambda: system.record(run.actual), first, others)):
        return None
    guard, place = broken
    message = f"the graph holds only while `{guard}`"
    return Cause("fixed-size", message, place.site, (*notes_on(place), *cause.notes[-1:]))


CHECK = Dynamic
