"""Which of a package's classes may be passed for a parameter, such as a prior or a quantizer."""

import abc
import functools
import inspect
import re
import sys
from collections.abc import Iterable
from types import ModuleType

import torch

from compliance.scan import private
from compliance.scan.parameters import Parameter, constructor_of, entry_of, is_record
from compliance.scan.sources import is_stub, source_of
from compliance.scan.uses import Use

_MOST_CLASSES = 6
_STEM = 6  # letters, so that `quantizer` is like `Quantize`
_PLAIN_NAME = r"(Diag\w*)?(Normal|Gaussian)$|Identity|Affine"


def fitting(use: Use, parameter: Parameter) -> list[type]:
    """The classes near the parameter's owner that can be used so, likeliest first."""
    if not (use.attributes or use.is_called):
        return []
    near = _classes_near(getattr(parameter.owner, "__module__", None) or "")
    wanted = [*use.methods, *(["__call__"] if use.is_called else [])]
    able = [it for it in near if all(_has(it, name) for name in wanted)]
    # With no method to go by, only its name can speak for a class.
    return _best([it for it in able if use.methods or _likeness(it, parameter)], parameter)


def namesakes_of(parameter: Parameter) -> list[type]:
    """Such as the subclasses of `Manifold`, for a `manifold` of which nothing else is known."""
    name = parameter.name.replace("_", "").lower()
    near = _classes_near(getattr(parameter.owner, "__module__", None) or "")
    own = (it for it in near if any(base.__name__.lower() == name for base in it.__mro__))
    return _best(own, parameter)


def standing_for(kind: type, parameter: Parameter) -> list[type]:
    """The class itself, after some subclasses if it is a base that may not run."""
    if not is_buildable(kind):
        return []
    if not (_cannot_run(kind) or any(map(is_stub, vars(kind).values()))):
        return [kind]
    homes = (kind.__module__, getattr(parameter.owner, "__module__", None) or "")
    near = dict.fromkeys(it for home in homes for it in _classes_near(home))
    subclasses = _best([it for it in near if it is not kind and kind in it.__mro__], parameter)
    return [*subclasses, kind]


def is_buildable(kind: type[object]) -> bool:
    if issubclass(kind, torch.Tensor) or kind is torch.nn.Module:
        return False
    is_python = inspect.isfunction(kind.__init__) or is_record(kind) or _has_only_methods(kind)
    return is_python and kind.__module__.partition(".")[0] not in sys.stdlib_module_names


def _has_only_methods(kind: type[object]) -> bool:
    """A plain class with no constructor. One such as `torch.dtype`, or a marker type, is none."""
    is_plain = type(kind) in (type, abc.ABCMeta) and kind.__new__ is object.__new__
    return is_plain and any(map(inspect.isfunction, vars(kind).values()))


def _cannot_run(kind: type) -> bool:
    is_module = issubclass(kind, torch.nn.Module)
    has_no_forward = is_module and (not private.has_forward(kind) or is_stub(entry_of(kind)))
    return inspect.isabstract(kind) or has_no_forward


def _has(kind: type, method: str) -> bool:
    if method == "__call__" and issubclass(kind, torch.nn.Module):
        return not _cannot_run(kind)
    found = inspect.getattr_static(kind, method, None)
    return found is not None and not is_stub(found)


def _best(kinds: Iterable[type], parameter: Parameter) -> list[type]:
    """Those whose names are most like the parameter's, and of those the simplest to build."""

    def rank(kind: type) -> tuple[bool, int, bool, int]:
        needed = sum(it.is_required or it.is_variadic for it in constructor_of(kind))
        is_special = not re.match(_PLAIN_NAME, kind.__name__)
        return _cannot_run(kind), -_likeness(kind, parameter), is_special, needed

    others = (it for it in kinds if it is not parameter.owner and not inspect.isabstract(it))
    return sorted(filter(is_buildable, others), key=rank)[:_MOST_CLASSES]


def _likeness(kind: type, parameter: Parameter) -> int:
    """How many words of its name, or a base's, are in the parameter's name or documentation."""
    names = (it.__name__ for it in kind.__mro__ if it not in torch.nn.Module.__mro__)
    return len(_stems(" ".join(names)) & _stems(f"{parameter.name} {parameter.doc}"))


def _stems(text: str) -> set[str]:
    return {it.lower().removesuffix("s")[:_STEM] for it in re.findall(r"[A-Za-z][a-z]{3,}", text)}


@functools.cache
def _classes_near(module: str) -> list[type]:
    """The public ones of its package that it, or a package above it, offers or imports.

    What else happens to be imported does not count, or the target would change the calls.
    """
    parts = module.split(".")
    # Not all of torch is one package.
    shortest = 2 if parts[0] == "torch" else 1
    top = ".".join(parts[:shortest])
    pending = [".".join(parts[:length]) for length in range(len(parts), shortest - 1, -1)]
    found: dict[type, None] = {}
    for name in pending:  # it grows on the way
        home = sys.modules.get(name)
        for key, value in list(getattr(home, "__dict__", {}).items()):
            if key.startswith("_"):
                continue
            if issubclass(type(value), type) and f"{value.__module__}.".startswith(f"{top}."):
                found[value] = None
                beside = value.__module__.rpartition(".")[0]  # where its subclasses may be
                if name == module and beside.startswith(top) and beside not in pending:
                    pending.append(beside)
            elif _is_imported_by(home, key, value) and value.__name__ not in pending:
                pending.append(value.__name__)
    return list(found)


def _is_imported_by(package: object, name: str, value: object) -> bool:
    """Whether it is a subpackage that this one's own source names."""
    if type(value) is not ModuleType or "__path__" not in vars(value):
        return False
    is_inside = value.__name__ == f"{getattr(package, '__name__', '')}.{name}"
    return is_inside and bool(re.search(rf"\b{re.escape(name)}\b", source_of(package)))
