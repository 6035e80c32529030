"""From what the user names to the callables to scan."""

import collections
import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from compliance.calls.signatures import body_of
from compliance.errors import UsageError, unknown
from compliance.project.config import is_path
from compliance.project.importing import NOT_LIBRARY, Importer
from compliance.project.paths import shown, working_folder
from compliance.scan import members, private
from compliance.scan.loading import Loader
from compliance.scan.members import Member
from compliance.scan.parameters import entry_of
from compliance.scan.records import Callee, Listing
from compliance.scan.trials import dotted_name


def listed(targets: Sequence[str], loader: Loader) -> Listing:
    listing, importer = Listing(), Importer(loader.root)
    found: list[Member] = []
    namespaces = [target.strip() for target in targets if "::" in target]
    for target in (target.strip() for target in targets if "::" not in target):
        source, name = split(target)
        with loader.target(source):
            module = imported(source, importer)
        if namespaces:
            listing.registering.append(module.__name__)
        if name:
            found += _named(module, source, name)
        else:
            found += _in_package(listing, module, source, loader)
            listing.scope.append(module.__name__)
    for target in namespaces:
        with loader.target(target):
            found += (Member(it.name, it) for it in _operators(target, importer, listing))
        if target.endswith("::"):
            listing.scope.append(target)
    distinct: dict[object, Callee] = {}
    exported = {it.identity for it in found if not (it.callee.helper or it.rank)}
    for identity, callee, _ in sorted(found, key=lambda member: member.rank):
        distinct.setdefault(
            identity, replace(callee, helper="") if identity in exported else callee
        )
    aliases: dict[object, dict[str, None]] = collections.defaultdict(dict)
    for identity, callee, _ in found:
        aliases[identity][_offered_as(callee)] = None
    by_name: dict[str, Callee] = {}
    for identity, callee in distinct.items():  # two classes may claim one name
        callee = replace(callee, aliases=tuple(it for it in aliases[identity] if it != callee.name))
        if by_name.setdefault(callee.name, callee) is not callee:
            by_name[_offered_as(callee)] = replace(callee, name=_offered_as(callee))
    listing.callees = dict(sorted(by_name.items()))
    return listing


def _offered_as(callee: Callee) -> str:
    return ".".join(filter(None, [callee.ref.module, callee.ref.path, callee.method]))


def one_op(targets: Sequence[str], loader: Loader) -> Listing:
    """The op that is named, or else the only one of the module. Its name leaves the module out."""
    source, path = split(targets[0].strip())
    with loader.target(source):
        module = imported(source, Importer(loader.root))
    if path is None:
        own = {it.identity: it.callee for it in members.callees_of(module, source, module.__name__)}
        names = [it.ref.path.removesuffix(".apply") for it in own.values() if not it.method]
        names = [name for name in names if "." not in name]
        if len(names) != 1:
            choices = f"; it defines {', '.join(names)}" if names else ""
            raise UsageError(f"name the op, as in {source}:{(names or ['function'])[0]}{choices}")
        (path,) = names
    name = path.removesuffix(".apply")
    return Listing({name: replace(named(module, source, path), name=name)})


def split(target: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.*?)(?::([\w.]+))?", target, re.DOTALL)
    assert match
    return match[1], match[2]


def imported(source: str, importer: Importer) -> ModuleType:
    """Named as a module, as a file, or as a package's folder."""
    if not is_path(source):
        return importer.module(source)
    path = working_folder() / source
    if source.endswith(".py") and not path.is_file():
        raise UsageError(f"{source}: no such file")
    if source and path.is_dir() and not (path / "__init__.py").is_file():
        raise UsageError(f"{source} has no __init__.py; name a package, a module or a file")
    if not (source and (path.is_dir() or source.endswith(".py"))):
        raise UsageError(f"target {source!r} is not PACKAGE, MODULE, FILE.py or NAMESPACE::")
    return importer.file(path / "__init__.py" if path.is_dir() else path)


def _named(module: ModuleType, source: str, path: str) -> list[Member]:
    """A plain class stands for its methods."""
    value = vars(module).get(path)
    is_plain = isinstance(value, type) and not members.is_op(value)
    if is_plain and (found := list(members.methods_of(module, path, source, module.__name__))):
        return found
    callee = named(module, source, path)
    value = callee.ref.resolve()
    return [Member(members.identity_of(getattr(value, callee.method, value)), callee)]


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


def _in_package(listing: Listing, top: ModuleType, source: str, loader: Loader) -> Iterator[Member]:
    submodules = _submodules(top.__name__, vars(top).get("__path__", ()))
    imports = [top.__name__]
    for name in sorted(submodules, key=lambda it: it.count(".")):
        if name.rpartition(".")[0] not in imports:
            continue
        if why := loader.import_failure(name):
            listing.unimported[name] = why
        else:
            imports.append(name)
    for name in imports:
        module = top if name == top.__name__ else sys.modules[name]
        file = vars(module).get("__file__")
        label = shown(Path(file)) if file and is_path(source) else module.__name__
        with loader.submodule(name):  # a lazy module imports as its names are read
            is_named = module is top and "__path__" not in vars(top)
            found = list(members.callees_of(module, label, top.__name__, is_named=is_named))
        parents = (it for it in imports if name.startswith(f"{it}."))
        is_omitted = any("__all__" in vars(sys.modules.get(it, top)) for it in parents)
        for member in found:
            is_helper = is_omitted and "__all__" not in vars(module)
            yield member._replace(callee=_as_helper(member.callee) if is_helper else member.callee)


def _as_helper(callee: Callee) -> Callee:
    """It stays one unless some `__all__` names it."""
    value = callee.ref.resolve()
    entry = entry_of(value, callee.method) if isinstance(value, type) else body_of(value)
    function = inspect.unwrap(entry)
    code = getattr(function, "__code__", None)
    return replace(callee, helper=dotted_name(function.__module__, code)) if code else callee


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
    found = members.operators_of(namespace, wanted)
    if not found and importlib.util.find_spec(namespace):
        listing.registering.append(importer.module(namespace).__name__)
        found = members.operators_of(namespace, wanted)
    if not (found or private.operators_in(namespace)):
        advice = f"name the module that defines them too: `compliance scan MODULE {namespace}::`"
        raise UsageError(f"no operator is in {namespace}::; {advice}")
    if not found:
        known = dict.fromkeys(name.partition(".")[0] for name in private.operators_in(namespace))
        raise UsageError(f"{target}: {unknown('operator', wanted, known)}")
    return found
