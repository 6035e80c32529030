"""Finds the function behind a decorator that left no `__wrapped__`."""

import gc
import inspect
import itertools
import re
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


def names_after(keyword: str, module: ModuleType) -> set[str]:
    """The decorated names after a top-level `def` or `class`, whatever they are bound to now."""
    try:
        source = inspect.getsource(module)
    except (OSError, TypeError):  # it is not written in Python
        return set()
    pattern = rf"^@.*\n(?:(?:[@# \t)].*)?\n)*(?:async +)?{keyword} +(\w+)"
    return set(re.findall(pattern, source, re.MULTILINE))
