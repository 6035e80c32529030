"""Gives each check the same conditions, and the caller its own back afterwards."""

from __future__ import annotations

import contextlib
import random
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import torch

from compliance import private
from subclasses.assignment import watching_data_assignment
from subclasses.higher_order import teach_higher_order_operators


def reseed(seed: int, *, only_torch: bool = False) -> None:
    """Resets every global generator that an op may draw from."""
    torch.default_generator.manual_seed(seed)
    if not only_torch:
        random.seed(seed)
        np.random.seed(seed)
    for generator in torch.cuda.default_generators:  # empty until CUDA starts
        generator.manual_seed(seed)


@contextlib.contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        torch.cuda.init()
    teach_higher_order_operators()
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            stack.callback(generator.set_state, generator.get_state())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(private.set_determinism, *private.determinism())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # Anomaly mode reads every gradient with .item(), which is not the op's fault.
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(watching_data_assignment())
        # A verdict must not depend on the caller's warning filters.
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if "torch._dynamo" in sys.modules:  # a compiled op is checked as it was written
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
