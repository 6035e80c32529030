"""A known fault, declared on a descriptor."""

import functools
import importlib.util
import runpy
import sys
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version


@dataclass(frozen=True)
class ExpectedFailure:
    """Expects `count` findings of `rule` in `check`. The keywords narrow what it covers.

    The `OpInfo` that holds it validates it, so that a mistake is reported with the op's name.
    """

    check: str = ""
    rule: str = ""
    reason: str = ""
    _: KW_ONLY
    torch: str | None = None  # a version range, such as ">=2.13,<2.15"
    operator: str | None = None
    function: str | None = None
    count: int = 1
    device: str | None = None
    dtype: str | None = None


def mistake_in(entry: ExpectedFailure) -> str | None:
    """What is wrong with the entry's form, if anything."""
    for name in ("check", "rule", "reason"):
        value = getattr(entry, name)
        if not isinstance(value, str):
            return f"`{name}` must be text, not {value!r}"
        if not value.strip():
            return f"`{name}` is required"
    for name in ("operator", "function", "device", "dtype"):
        value = getattr(entry, name)
        if value is not None and not isinstance(value, str):
            return f"`{name}` must be text, not {value!r}"
    if type(entry.count) is not int or entry.count < 1:
        return f"`count` must be a whole number from 1 up, not {entry.count!r}"
    return mistake_in_range(entry.torch)


def torch_version() -> str:
    """`torch.__version__`, without the seconds that importing torch takes."""
    if torch := sys.modules.get("torch"):
        return str(torch.__version__)
    return _version_on_disk()


@functools.cache
def _version_on_disk() -> str:
    package = Path(getattr(importlib.util.find_spec("torch"), "origin", "")).parent
    return str(runpy.run_path(str(package / "version.py"))["__version__"])


def covers_this_torch(versions: str | None) -> bool:
    """A build counts as its release: 2.14.0.dev20260101+cpu is 2.14.0."""
    return Version(torch_version()).base_version in SpecifierSet(versions or "")


def mistake_in_range(versions: object) -> str | None:
    """What is wrong with the value of a `torch` field, if anything."""
    if versions is None:
        return None
    if isinstance(versions, str):
        with suppress(InvalidSpecifier):
            SpecifierSet(versions)
            return None
    return f'`torch` must be a version range such as ">=2.13,<2.15", not {versions!r}'
