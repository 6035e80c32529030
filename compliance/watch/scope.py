"""Which ops are watched, and what they are called."""

import fnmatch
import importlib
import importlib.util
import inspect
import linecache
import re
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType

import torch

from compliance.errors import UsageError, located, unknown
from compliance.project.importing import failure_explained
from compliance.watch import private
from compliance.watch.globs import is_glob, modules_matching, public_functions

_SPEC = re.compile(r"\w+::(\w+)?|[\w.]+|\w+(\.[\w.*?]+)?:[\w.*?]+")
_TORCH_NAMESPACES = re.compile(
    r"aten|prims?|quantized\w*|_?c10d\w*|profiler|mkl(dnn)?|onednn|inductor|sparse|export|_\w*test"
)
_BASES = (torch.nn.Module, torch.autograd.Function)


def split_specs(typed: Iterable[str]) -> list[str]:
    specs = [spec.strip() for words in typed for spec in words.split(",")]
    for spec in specs:
        if not _SPEC.fullmatch(spec) or spec.endswith(".py") or spec.startswith("."):
            raise UsageError(
                f"cannot watch {spec!r}: give a name as it is imported, such as mylib, "
                "mylib.ops:function, 'mylib.*:*' or mylib::operator"
            )
    return list(dict.fromkeys(specs))


class Scope:
    """The modules of the `tests` are never part of a package, though they may lie inside it."""

    def __init__(self, specs: Sequence[str], ignored: Sequence[str], tests: Iterable[str]) -> None:
        self.functions: dict[FunctionType, str] = {}
        self.test_modules = set(tests)
        self.unimported: set[str] = set()  # what a glob could not look into, and why
        self.specs: dict[str, str] = {}  # by op: a spec that names just it
        self._ignored = ignored
        self._packages: list[str] = []
        self._classes: set[type] = set()
        self._operators: set[str] = set()  # "mylib::add", or "mylib::" for all of a namespace
        for spec in sorted(specs, key=is_glob):  # a function keeps the name that the user gave it
            with located(f"cannot watch {spec}"):
                self._add(spec)
        self._parts = {s: Scope([s], ignored, tests) if specs[1:] else self for s in specs}

    def specs_of(self, callee: object) -> set[str]:
        """Those that ask for it, and a package that defines it."""
        home = callee.__module__ if inspect.isfunction(callee) else None
        return {s for s, it in self._parts.items() if it.name_of(callee) or it.holds_module(home)}

    def public_functions(self) -> dict[str, list[str]]:
        """By spec: those that a glob matches, and those of a package that nothing asks for."""
        found = {}
        for spec, part in self._parts.items():
            if is_glob(spec):
                found[spec] = sorted(self.functions[function] for function in part.functions)
            elif part._packages:
                held = filter(part.holds_module, [*sys.modules])
                modules = (sys.modules[name] for name in held if "._" not in name[len(spec) :])
                named = public_functions(modules, "*").items()
                others = (name for function, name in named if function not in self.functions)
                found[spec] = sorted(filter(self._unless_ignored, others))
        return found

    def holds_module(self, name: str | None) -> bool:
        inside = any(f"{name}.".startswith(f"{package}.") for package in self._packages)
        return inside and name not in self.test_modules

    def name_of(self, callee: object) -> str | None:
        if inspect.isfunction(callee):
            return self.functions.get(callee)
        if private.operator_name(callee):
            return self.name_of_operator(callee)
        return self.name_of_class(callee if isinstance(callee, type) else type(callee))

    def name_of_class(self, kind: type) -> str | None:
        """A subclass from elsewhere counts as its base, unless it has a `forward` of its own."""
        for base in kind.__mro__:
            if base in self._classes or self.holds_module(base.__module__):
                name = f"{base.__module__}.{base.__qualname__}"
                is_local = "<" in base.__qualname__  # so it can be named only by its module
                self.specs[name] = base.__module__ + ("" if is_local else f":{base.__qualname__}")
                return self._unless_ignored(name) if base not in _BASES else None
            if "forward" in vars(base):
                break
        return None

    def may_leave_to_parts(self, module: object) -> bool:
        """Whether it holds a watched module, and was not itself asked for by name."""
        parts = list(module.modules())[1:] if isinstance(module, torch.nn.Module) else []
        is_named = not self._classes.isdisjoint(type(module).__mro__)
        return not is_named and any(self.name_of_class(type(part)) for part in parts)

    def name_of_operator(self, operator: object) -> str | None:
        full = private.operator_name(operator) or ""
        name = full.partition(".")[0]
        is_named = not self._operators.isdisjoint([name, name.partition("::")[0] + "::"])
        if is_named or self._defines(name):
            self.specs[name.replace("::", ".")] = name
            return self._unless_ignored(name.replace("::", "."))
        return None

    def _defines(self, operator: str) -> bool:
        """The dispatcher does not know who defined an operator, so this goes by the signs."""
        namespace = operator.partition("::")[0]
        if _TORCH_NAMESPACES.fullmatch(namespace):
            return False
        if module := private.module_of_custom_op(operator):
            return self.holds_module(module)
        if namespace in self._packages:
            return True
        roots = {package.partition(".")[0] for package in self._packages}
        if namespace not in roots and hasattr(sys.modules.get(namespace), "__path__"):
            return False  # another library's, such as torchvision::nms
        mention = re.compile(rf"""["']{namespace}(["']|::)|\bops\.{namespace}\b""")
        held = [module for name, module in list(sys.modules.items()) if self.holds_module(name)]
        files = filter(None, (getattr(module, "__file__", None) for module in held))
        return any(mention.search("".join(linecache.getlines(file))) for file in files)

    def _unless_ignored(self, name: str) -> str | None:
        return None if any(fnmatch.fnmatchcase(name, glob) for glob in self._ignored) else name

    def _add(self, spec: str) -> None:
        module, _, path = spec.partition(":")
        if "::" in spec:
            self._operators.add(spec)
        elif is_glob(spec):
            root = re.sub(r"\.\w*[*?].*", "", module)
            modules = modules_matching(_imported(root), module, self.test_modules, self.unimported)
            for function, name in public_functions(modules, path).items():
                if self._unless_ignored(name):
                    self.functions.setdefault(function, name)
                    self.specs[name] = ":".join(name.rsplit(".", 1))
        elif not path:
            _require_module(module)
            self._packages.append(module)
        else:
            value: object = _imported(module)
            for attribute in path.split("."):
                value = _attribute(value, attribute)
            self._add_object(value, f"{module}.{path}")
            self.specs[f"{module}.{path}"] = spec

    def _add_object(self, value: object, typed: str) -> None:
        owner = getattr(value, "__self__", value)  # of `Function.apply`
        if name := private.operator_name(value):
            self._operators.add(name.partition(".")[0])
        elif isinstance(owner, type) and issubclass(owner, _BASES):
            self._classes.add(owner)
        elif isinstance(value, torch.nn.Module):
            self._classes.add(type(value))
        elif not inspect.isfunction(value):
            raise UsageError(
                f"it is a {type(value).__name__}, "
                "not a Python function, a Function, a module or an operator"
            )
        elif name := self._unless_ignored(typed):
            self.functions[value] = name


def _require_module(name: str) -> None:
    """Without importing it, which is for the tests to do."""
    try:
        exists = name in sys.modules or importlib.util.find_spec(name) is not None
    except ImportError:
        exists = False
    parent, _, last = name.rpartition(".")
    if not exists and hasattr(sys.modules.get(parent), last):
        raise UsageError(f"it is not a module; did you mean {parent}:{last}?")
    if not exists:
        loaded = [known for known in sys.modules if known.count(".") == name.count(".")]
        raise UsageError(unknown("package", name, loaded))


def _imported(name: str) -> ModuleType:
    _require_module(name)
    with failure_explained(name):
        return importlib.import_module(name)


def _attribute(owner: object, name: str) -> object:
    if not hasattr(owner, name):
        raise UsageError(unknown("name", name, (n for n in dir(owner) if not n.startswith("__"))))
    return getattr(owner, name)
