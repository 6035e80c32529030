"""Descriptors: what an op is, and the samples to call it with."""

from opinfo.descriptor import OpInfo
from opinfo.errors import DescriptorError
from opinfo.expected import ExpectedFailure
from opinfo.samples import SampleInput

__all__ = ["DescriptorError", "ExpectedFailure", "OpInfo", "SampleInput"]
