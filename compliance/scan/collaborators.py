"""Which of a package's classes may be passed for a parameter, such as a prior or a quantizer."""

import abc
import inspect
import re
import sys
from collections.abc import Callable, Iterable

import torch

from compliance.scan import package, private
from compliance.scan.parameters import Parameter, constructor_of, entry_of, is_record
from compliance.scan.sources import does_nothing, is_stub, source_of
from compliance.scan.uses import Use

_MOST_CLASSES = 6
_STEM = 6  # letters, so that `quantizer` is like `Quantize`
_PLAIN_NAME = r"(Diag\w*)?(Normal|Gaussian)$|Identity|Affine"


def fitting(use: Use, parameter: Parameter) -> list[type]:
    """The classes near the parameter's owner that can be used so, likeliest first."""
    if not (use.attributes or use.is_called):
        return []
    wanted = [*use.methods, *(["__call__"] if use.is_called else [])]

    def can_be_used(kind: type) -> bool:
        # With no method to go by, only its name can speak for a class.
        is_likely = use.methods or _likeness(kind, parameter)
        return all(_has(kind, name) for name in wanted) and bool(is_likely)

    return _found(parameter, can_be_used, rf"def {min(use.methods)}\(" if use.methods else "")


def having(attribute: str, parameter: Parameter) -> list[type]:
    """The classes with that method, or whose own code sets that attribute."""

    def has_it(kind: type) -> bool:
        return _has(kind, attribute) or f"self.{attribute} = " in source_of(kind)

    return _found(parameter, has_it, rf"def {attribute}\(")


def namesakes_of(parameter: Parameter) -> list[type]:
    """Such as the subclasses of `Manifold`, for a `manifold` of which nothing else is known."""
    name = parameter.name.replace("_", "").lower()
    return _found(parameter, lambda it: any(base.__name__.lower() == name for base in it.__mro__))


def standing_for(kind: type, parameter: Parameter) -> list[type]:
    """The class itself, after some subclasses if it is a base that may not run."""
    if not is_buildable(kind):
        return []
    if not (_cannot_run(kind) or any(map(is_stub, vars(kind).values()))):
        return [kind]
    return [*subclasses_of(kind, parameter), kind]


def subclasses_of(kind: type, parameter: Parameter) -> list[type]:
    def derives(other: type) -> bool:
        return other is not kind and kind in other.__mro__

    statement = rf"class \w+\([^)]*\b{re.escape(kind.__name__)}\b"
    return _found(parameter, derives, statement, package.home_of(kind))


def _found(
    parameter: Parameter, fits: Callable[[type], bool], text: str = "", home: str = ""
) -> list[type]:
    """Near its owner or `home`. If none is, and one is needed, in the files that have `text`."""
    homes = [it for it in (home, package.home_of(parameter.owner)) if it]
    near = dict.fromkeys(kind for it in homes for kind in package.classes_near(it))
    found = _best(filter(fits, near), parameter)
    if found or not (text and homes and parameter.is_required):
        return found
    return _best(filter(fits, package.classes_far(homes[0], text)), parameter)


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
    if inspect.isabstract(kind) or not is_module:
        return inspect.isabstract(kind)
    forward = entry_of(kind)
    return not private.has_forward(kind) or is_stub(forward) or does_nothing(forward)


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
