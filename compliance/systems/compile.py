"""`compile`: forward and backward under `torch.compile(fullgraph=True, backend="aot_eager")`."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.failures import Unavailable
from compliance.explaining.advice import (
    FOR_TRACING,
)
from compliance.explaining.traits import (
    Traits,
    all_converted,
    operator_name,
)
from compliance.systems import private
from compliance.systems.converted import Converter, ConvertingSystem
from compliance.systems.fake import wrong_fake_kernels
from compliance.systems.trials import SystemRun
from subclasses.recorder import Event


def _entry(op: Any, args: Any, kwargs: Any) -> Any:
    return op(*args, **kwargs), torch.compiler.is_compiling()


class _Compiling(Converter):
    def through(self, op: Any) -> Any:
        def compiled(*args: Any, **kwargs: Any) -> Any:
            with private.compiled_once(_entry) as entry:
                result, was_compiled = entry(op, args, kwargs)
            if not was_compiled:
                raise Unavailable("torch.compile is turned off in this process")
            return result

        return compiled


def _breaks(event: Event) -> bool:
    """Dynamo traces NumPy, assertions, and some reads and shapes."""
    source = (event.place.site and event.place.site.source) or ""
    return operator_name(event) in ("__bool__", "equal", "allclose") and "assert" not in source


class Compile(ConvertingSystem):
    traits = Traits(
        kind="a traced tensor",
        is_compiled=True,
        needs=(),
        wrapper_runs=all_converted,
        breaks=_breaks,
        advice=FOR_TRACING,
    )
    when = "it is compiled as one graph"
    takes_any_tensor, needs_a_tensor = True, False

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        if reason := private.why_no_compiler():
            raise Unavailable(f"this torch cannot compile: {reason}")
        with super().conditions(), torch.compiler.set_stance("force_eager"):  # for the plain runs
            yield

    def converter(self) -> Converter:
        return _Compiling()

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        return wrong_fake_kernels(self, call, strides=True) if first and first.is_vague else ()


CHECK = Compile
