"""torch's whole op database, as a target: `compliance check opinfo.torch_db`."""

from opinfo import private
from opinfo.adapter import TorchOpInfo, name_of
from opinfo.torch_db.faults import FAULTS

OPS = [TorchOpInfo(op, FAULTS.get(name_of(op), ())) for op in private.torch_database()]

__all__ = ["OPS"]
