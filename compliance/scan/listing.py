"""From what the user names to the callables to scan."""

import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from compliance.errors import UsageError, unknown
from compliance.project.importing import NOT_LIBRARY, Importer
from compliance.project.paths import shown
from compliance.scan import members, private
from compliance.scan.callee import Callee

# Imports these modules where that can do no harm, and says why each that it left out fails.
ImportAll = Callable[[Sequence[str]], dict[str, str]]


@dataclass
class Listing:
    callees: dict[object, Callee] = field(default_factory=dict)
    unimported: dict[str, str] = field(default_factory=dict)  # by module, why
    registering: list[str] = field(default_factory=list)  # modules that a namespace may need
    scope: list[str] = field(default_factory=list)  # the modules and namespaces listed in full


def listed(targets: Sequence[str], root: Path, import_all: ImportAll) -> Listing:
    listing, importer = Listing(), Importer(root)
    namespaces = [target.strip() for target in targets if "::" in target]
    for target in (target.strip() for target in targets if "::" not in target):
        source, name = split(target)
        module = imported(source, importer)
        if namespaces:
            listing.registering.append(module.__name__)
        if name:
            callee = named(module, source, name)
            listing.callees.setdefault(members.identity_of(callee.ref.resolve()), callee)
        else:
            _add_package(listing, module, source, import_all)
            listing.scope.append(module.__name__)
    for target in namespaces:
        if target.endswith("::"):
            listing.scope.append(target)
        for callee in _operators(target, importer, listing):
            listing.callees.setdefault(callee.name, callee)
    by_name: dict[str, Callee] = {}
    for callee in listing.callees.values():  # two classes may claim one name
        if by_name.setdefault(callee.name, callee) is not callee:
            name = f"{callee.ref.module}.{callee.ref.path}"
            by_name[name] = Callee(name, callee.ref, callee.target)
    listing.callees = dict(sorted(by_name.items()))
    return listing


def one_op(target: str, root: Path) -> Callee:
    """The op that is named, or else the only one of the module. Its name leaves the module out."""
    source, path = split(target.strip())
    module = imported(source, Importer(root))
    if path is None:
        own = dict(members.callees_of(module, source, module.__name__)).values()
        names = [callee.ref.path.removesuffix(".apply") for callee in own]
        if len(names) != 1:
            choices = f"; it defines {', '.join(names)}" if names else ""
            raise UsageError(f"name the op, as in {source}:{(names or ['function'])[0]}{choices}")
        (path,) = names
    return replace(named(module, source, path), name=path.removesuffix(".apply"))


def load_again(targets: Sequence[str], root: Path) -> dict[str, object]:
    """For a worker that inherited no modules. It has no descriptors to load."""
    importer = Importer(root)
    for target in targets:
        if "::" in target:
            _operators(target.strip(), importer, Listing())
        else:
            imported(split(target.strip())[0], importer)
    return {}


def split(target: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.*?)(?::([\w.]+))?", target, re.DOTALL)
    assert match
    return match[1], match[2]


def imported(source: str, importer: Importer) -> ModuleType:
    """Named as a module, as a file, or as a package's folder."""
    if not _is_path(source):
        return importer.module(source)
    path = Path(source)
    if source.endswith(".py") and not path.is_file():
        raise UsageError(f"{source}: no such file")
    if source and path.is_dir() and not (path / "__init__.py").is_file():
        raise UsageError(f"{source} has no __init__.py; name a package, a module or a file")
    if not (source and (path.is_dir() or source.endswith(".py"))):
        raise UsageError(f"target {source!r} is not PACKAGE, MODULE, FILE.py or NAMESPACE::")
    return importer.file(path / "__init__.py" if path.is_dir() else path)


def _is_path(source: str) -> bool:
    return source.endswith(".py") or not all(map(str.isidentifier, source.split(".")))


def named(module: ModuleType, source: str, path: str) -> Callee:
    value: object = module
    for name in path.split("."):
        if not hasattr(value, name):
            known = [known for known in dir(value) if not known.startswith("_")]
            raise UsageError(f"{source}: {unknown('name', name, known)}")
        value = getattr(value, name)
    if not (members.is_op(value) or (callable(value) and not isinstance(value, type))):
        kind = "plain class" if isinstance(value, type) else type(value).__name__
        raise UsageError(
            f"{source}:{path} is a {kind}, not a function, Function, module or operator"
        )
    return members.callee_at(module, path, f"{source}:{path}")


def _add_package(listing: Listing, top: ModuleType, source: str, import_all: ImportAll) -> None:
    names = sorted(
        _submodules(top.__name__, vars(top).get("__path__", ())), key=lambda it: it.count(".")
    )
    failures = import_all([name for name in names if name not in sys.modules])
    own = {name: why for name, why in failures.items() if name.rpartition(".")[0] not in failures}
    listing.unimported |= own
    for module in (top, *(sys.modules[name] for name in names if name not in failures)):
        file = vars(module).get("__file__")
        label = shown(Path(file)) if file and _is_path(source) else module.__name__
        for identity, callee in members.callees_of(module, label, top.__name__):
            listing.callees.setdefault(identity, callee)


def _submodules(package: str, folders: Iterable[str]) -> Iterator[str]:
    """Found without importing any. A folder needs no __init__.py."""
    for folder in map(Path, folders):
        names = {name for _, name, _ in pkgutil.iter_modules([str(folder)])}
        names |= {file.parent.name for file in folder.glob("*/*.py")}
        for name in sorted(filter(str.isidentifier, names)):
            if not any(fnmatchcase(name, other) for other in NOT_LIBRARY):
                yield f"{package}.{name}"
                if not (folder / name).is_symlink():
                    yield from _submodules(f"{package}.{name}", [str(folder / name)])


def _operators(target: str, importer: Importer, listing: Listing) -> list[Callee]:
    namespace, _, wanted = target.partition("::")
    if not namespace.isidentifier():
        raise UsageError(f"target {target!r} is not NAMESPACE:: or NAMESPACE::OPERATOR")
    if not (found := members.operators_of(namespace, wanted)) and importlib.util.find_spec(
        namespace
    ):
        listing.registering.append(importer.module(namespace).__name__)
        found = members.operators_of(namespace, wanted)
    if not (found or private.operators_in(namespace)):
        advice = f"name the module that defines them too: `compliance scan MODULE {namespace}::`"
        raise UsageError(f"no operator is in {namespace}::; {advice}")
    if not found:
        known = dict.fromkeys(name.partition(".")[0] for name in private.operators_in(namespace))
        raise UsageError(f"{target}: {unknown('operator', wanted, known)}")
    return found
