"""Paths, exceptions and lists of names as diagnostics show them."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch

import opinfo
from compliance.project import paths
from subclasses import location
from subclasses.location import Site

_LIBRARIES = [Path(package.__path__[0]) for package in (torch, opinfo)]
_LONGEST_MESSAGE = 300
_NAMES_SHOWN = 4


def shown_path(file: str) -> str:
    """Relative to the working folder. Files of torch and of the catalog start at their package."""
    here = paths.working_folder()
    path = Path(os.path.abspath(here / file))
    for library in _LIBRARIES:
        if path.is_relative_to(library):
            return path.relative_to(library.parent).as_posix()
    if original := paths.original_of(path):
        return Path(os.path.relpath(original, here)).as_posix()
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else file


def shown_site(site: Site) -> str:
    return f"{shown_path(site.file)}:{site.line} in {site.function}"


def first_line(error: BaseException) -> str:
    """Such as "RuntimeError: shapes differ"."""
    message = next(iter(str(error).strip().splitlines()), "")
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + "..."
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def error_and_site(error: BaseException) -> str:
    site = location.where_raised(error).site
    return first_line(error) + (f"\nat {shown_site(site)}" if site else "")


def listed(names: Sequence[str]) -> str:
    """Such as "`a`, `b` and `c`"."""
    return in_a_row([f"`{name}`" for name in names])


def in_a_row(items: Sequence[str]) -> str:
    """Such as "a, b, c and 5 others"."""
    if len(items) > _NAMES_SHOWN:
        items = [*items[: _NAMES_SHOWN - 1], f"{len(items) - _NAMES_SHOWN + 1} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def being_subclasses(names: Sequence[str], plain: Sequence[str] = ()) -> str:
    rest = f" and {listed(plain)} {'is' if len(plain) == 1 else 'are'} plain" if plain else ""
    return f"{listed(names)} {'is a subclass' if len(names) == 1 else 'are subclasses'}{rest}"


def gradient_of(name: str) -> str:
    return f"the gradient of `{name}`"
