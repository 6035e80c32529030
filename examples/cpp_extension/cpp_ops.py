"""Builds ops.cpp, which needs a C++ compiler and ninja, and describes its operators."""

from pathlib import Path

import torch
from torch.utils import cpp_extension

from opinfo import OpInfo, SampleInput

cpp_extension.load("composites", [str(Path(__file__).with_name("ops.cpp"))], is_python_module=False)


def samples(make):
    yield SampleInput(make(2, 3), make(3, requires_grad=False))


def describe(*names):
    return [OpInfo(name, getattr(torch.ops.composites, name), samples) for name in names]


faulty = describe("gate", "guarded_gate", "scale_by_first")
repaired = describe("repaired_gate", "repaired_scale_by_first")
