"""`compile`: forward and backward under `torch.compile(fullgraph=True, backend="aot_eager")`."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.failures import Unavailable
from compliance.systems import private
from compliance.systems.converted import Converter, ConvertingSystem
from compliance.systems.fake import wrong_fake_kernels
from compliance.systems.trials import Trial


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


class Compile(ConvertingSystem):
    kind, when = "a traced tensor", "it is compiled as one graph"
    takes_any_tensor, needs_a_tensor, is_traceable = True, False, False

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        if reason := private.why_no_compiler():
            raise Unavailable(f"this torch cannot compile: {reason}")
        with super().conditions(), torch.compiler.set_stance("force_eager"):  # for the plain runs
            yield

    def converter(self) -> Converter:
        return _Compiling()

    def own_causes(self, call: Call, trial: Trial, first: Cause | None) -> Iterable[Cause]:
        return wrong_fake_kernels(self, call, strides=True) if first and first.is_vague else ()


CHECK = Compile
