"""What every tensor subclass owes to torch: `compliance check opinfo.protocol --under M:NAME`."""

from opinfo.probe import Probe
from opinfo.protocol import aliasing, copies, dispatch, metadata, parameters, tracing

__all__ = ["OPS"]

_MODULES = aliasing, metadata, copies, dispatch, parameters, tracing
OPS = [it for module in _MODULES for it in vars(module).values() if isinstance(it, Probe)]
