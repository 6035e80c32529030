"""Values for a next try, from what the frames of a call that raised hold."""

import re
from types import FrameType

import torch

_MOST_KEYS = 3


def words_known_to(frame: FrameType) -> tuple[str, ...]:
    """The short texts in its function's code, and the keys of the tables that it names."""
    code = frame.f_code
    tables = [*map(frame.f_globals.get, code.co_names), *code.co_consts]
    rows = [list(it) for it in tables if isinstance(it, dict | tuple | list)]
    found = [*code.co_consts, *(word for row in rows for word in row[:_MOST_KEYS])]
    return tuple(it for it in found if type(it) is str and re.fullmatch(r"[a-zA-Z][\w-]{0,30}", it))


def first_entries_in(frame: FrameType) -> tuple[tuple[str, float], ...]:
    """By the method's parameter, such as `timestep`, the first of its instance's `timesteps`."""
    held = getattr(frame.f_locals.get("self"), "__dict__", {})
    found = []
    for name in frame.f_code.co_varnames[1 : frame.f_code.co_argcount]:
        table = held.get(f"{name.removesuffix('s')}s")
        is_table = type(table) is torch.Tensor and table.dim() == 1 and table.numel()
        if table is not None and is_table and table.is_cpu and table.layout is torch.strided:
            found.append((name, table[0].item()))
    return tuple(found)
