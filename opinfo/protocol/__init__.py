"""What every tensor subclass owes to torch: `compliance check opinfo.protocol --under M:NAME`."""

from opinfo.protocol import aliasing, copies, dispatch, metadata, parameters, tracing

__all__ = ["OPS"]

OPS = [*aliasing.OPS, *metadata.OPS, *copies.OPS, *dispatch.OPS, *parameters.OPS, *tracing.OPS]
