"""The classes of the package that is scanned, from which arguments can be built."""

import collections
import contextlib
import functools
import importlib
import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from compliance.project.importing import NOT_LIBRARY
from compliance.running.cache import inputs
from compliance.scan.sources import source_of

_MOST_FILES = 400  # in a package that is searched whole
_MOST_IMPORTS = 6
_MOST_WORDS = 3


def home_of(owner: object) -> str:
    return getattr(owner, "__module__", None) or ""


@functools.cache
def words_given_for(name: str, module: str) -> list[str]:
    """What its package's code and docstrings set that name to, as in `wavelet="haar"`."""
    pattern = rf"""\b{name}(?:: [^=\n]+)? ?==? ?(?:[\w.]+\()?['"]([A-Za-z][\w-]*)['"]"""
    texts = _texts_of(module.partition(".")[0]).values()
    counts = collections.Counter(word for text in texts for word in re.findall(pattern, text))
    return [word for word, _ in counts.most_common(_MOST_WORDS)]


@functools.cache
def _texts_of(top: str) -> dict[str, str]:
    """By their names, the source of a package's public modules. A large package gives none."""
    folders = [Path(it) for it in getattr(sys.modules.get(top), "__path__", ())]
    files = [(it, it.relative_to(folder)) for folder in folders for it in folder.rglob("*.py")]
    if len(files) > _MOST_FILES:
        return {}
    inputs.note_read([it for it, _ in files], {*folders, *(it.parent for it, _ in files)})
    texts = {}
    for file, within in sorted(files):
        parts = [it for it in within.with_suffix("").parts if it != "__init__"]
        if not any(fnmatchcase(it, other) for it in parts for other in NOT_LIBRARY):
            texts[".".join([top, *parts])] = file.read_text("utf-8", "replace")
    return texts


@functools.cache
def classes_far(module: str, pattern: str) -> list[type]:
    """The public ones in the first files of its package whose text has this pattern.

    Those files are imported for it. They are chosen by their text, so any target gives the same.
    """
    texts = _texts_of(module.partition(".")[0])
    names = [name for name, text in texts.items() if re.search(pattern, text)]
    found: list[type] = []
    for name in names[:_MOST_IMPORTS]:
        with contextlib.suppress(Exception, SystemExit):  # it may need what is not installed
            held = vars(importlib.import_module(name)).items()
            public = (it for key, it in held if not key.startswith("_"))
            found += (it for it in public if issubclass(type(it), type) and home_of(it) == name)
    return found


@functools.cache
def classes_near(module: str) -> list[type]:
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
