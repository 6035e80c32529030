"""The public functions that a glob such as `mylib.*:*` names, and what to say of those missed."""

import importlib
import pkgutil
from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase
from types import FunctionType, ModuleType

from compliance.diagnostics.wording import plural
from compliance.engine.wording import first_line
from compliance.project.importing import NOT_LIBRARY
from compliance.watch.journal import Content, Journal

_NAMES_SHOWN = 8


def is_glob(spec: str) -> bool:
    return "*" in spec or "?" in spec


def modules_matching(
    root: ModuleType, glob: str, tests: Container[str], failures: set[str]
) -> list[ModuleType]:
    """`mylib.*` is `mylib` and its public modules at any depth. They are imported here."""
    modules = [root]
    for package in modules if is_glob(glob) else ():  # it grows on the way
        for _, last, _ in pkgutil.iter_modules(vars(package).get("__path__", ())):
            name = f"{package.__name__}.{last}"
            if name not in tests and not any(fnmatchcase(last, other) for other in NOT_LIBRARY):
                try:
                    modules.append(importlib.import_module(name))
                except (Exception, SystemExit) as error:
                    failures.add(f"{name} is not watched: importing it raises {first_line(error)}")
    return [m for m in modules if any(fnmatchcase(m.__name__ + end, glob) for end in ("", "."))]


def public_functions(modules: Iterable[ModuleType], glob: str) -> dict[FunctionType, str]:
    """Each once, by the name in its own module if that is among them."""
    found: dict[FunctionType, str] = {}
    for module in modules:
        exported = vars(module).get("__all__", ())
        for name, value in [*vars(module).items()]:
            if type(value) is FunctionType and not name.startswith("_") and fnmatchcase(name, glob):
                if value.__module__ == module.__name__:
                    found[value] = f"{module.__name__}.{name}"
                elif name in exported or f"{value.__module__}".startswith(f"{module.__name__}."):
                    found.setdefault(value, f"{module.__name__}.{name}")
    return found


def what_was_missed(specs: Sequence[str], journal: Journal[Content]) -> tuple[list[str], list[str]]:
    """Remarks on the functions that went unchecked, and a problem for each idle spec."""
    remarks, problems = sorted(journal.unimported), []
    called = {heading.op for heading in journal.pages} | journal.unread.keys()
    for spec in specs:
        names = [name for name in journal.functions.get(spec, ()) if name not in called]
        count = plural(len(names), "function")
        hint = f"--compliance-watch '{spec}.*:*' watches its plain functions"
        if names and is_glob(spec):
            remarks.append(f"No test called {count} of {spec}: {', '.join(names)}")
        elif names:
            shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if names[_NAMES_SHOWN:] else "")
            remarks.append(f"Not watched: {count} ({shown}); {hint}.")
        matches = is_glob(spec) and journal.functions.get(spec)
        if spec in journal.answered or (matches and journal.answered):
            continue
        if is_glob(spec) and not matches:
            why = "it matches no public function"
        elif ":" in spec:
            why = "the tests made no call to it that can be checked"
        else:
            why = "the tests made no call that can be checked to a Function, operator or module "
            why += f"that it defines; {hint}" if names else "that it defines"
        problems.append(f"--compliance-watch {spec} watched nothing: {why}")
    return remarks, problems
