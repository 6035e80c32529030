"""Descriptors of real torch operators: what `compliance check` runs when given no target."""

from opinfo.catalog import activations, copysign, gelu_backward, losses, parametric

__all__ = ["OPS"]

OPS = [*losses.OPS, *copysign.OPS, *activations.OPS, *parametric.OPS, *gelu_backward.OPS]
