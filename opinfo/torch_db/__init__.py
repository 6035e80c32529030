"""torch's whole op database, as a target: `compliance check opinfo.torch_db`."""

from opinfo import private
from opinfo.adapter import TorchOpInfo

ops = [TorchOpInfo(theirs) for theirs in private.torch_database()]

__all__ = ["ops"]
