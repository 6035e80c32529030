"""Descriptors: what an op is, and the samples to call it with."""

from opinfo import protocol as protocol
from opinfo.declared import ErrorInput, Subgradient
from opinfo.descriptor import OpInfo
from opinfo.errors import DescriptorError
from opinfo.expected import ExpectedFailure
from opinfo.samples import SampleInput

__all__ = ["DescriptorError", "ErrorInput", "ExpectedFailure", "OpInfo", "SampleInput"]
__all__ += ["Subgradient"]
