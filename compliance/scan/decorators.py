"""Finds the functions that decorators hide, even those that leave no `__wrapped__`."""

import contextlib
import functools
import gc
import inspect
import itertools
import re
import sys
from types import FunctionType, ModuleType

_MOST_OBJECTS = 200


def function_behind(value: object, package: str) -> FunctionType | None:
    """The nearest function at the top level of a module in `package` that a wrapper holds."""
    held = [value]
    for item in itertools.islice(held, _MOST_OBJECTS):
        if isinstance(item, FunctionType):
            is_in_package = f"{item.__module__}.".startswith(f"{package}.")
            if is_in_package and "." not in item.__qualname__:
                return item
            held += [*(item.__closure__ or ()), *(item.__defaults__ or ())]
        elif not isinstance(item, type | ModuleType):
            held += gc.get_referents(item)[:_MOST_OBJECTS]
    return None


@functools.cache
def decorated_in(package: str, keyword: str) -> dict[int, set[str]]:
    """What each decorated, top-level `def` or `class` has become: its id, with those names."""
    pattern = rf"^@.*\n(?:(?:[@# \t)].*)?\n)*(?:async +)?{keyword} +(\w+)"
    found: dict[int, set[str]] = {}
    for home, module in list(sys.modules.items()):
        if f"{home}.".startswith(f"{package}."):
            with contextlib.suppress(Exception):  # it may not be written in Python
                source, held = inspect.getsource(module), vars(module)
                for name in held.keys() & re.findall(pattern, source, re.MULTILINE):
                    found.setdefault(id(held[name]), set()).add(name)
    return found
