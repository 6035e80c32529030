"""The `--compliance*` flags."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

from compliance.diagnostics.escaping import visible_block
from compliance.errors import UsageError
from compliance.writers.outputs import FORMATS


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("compliance", "composite compliance")

    def add(name: str, metavar: str, summary: str, **settings: object) -> None:
        group.addoption(f"--compliance{name}", metavar=metavar, help=summary, **settings)

    def add_list(name: str, metavar: str, summary: str, **settings: object) -> None:
        add(name, metavar, f"{summary} May be repeated.", action="append", default=[], **settings)

    add_list(
        "",
        "TARGET",
        "Add a test for each op and check of a file, folder or module of OpInfos. "
        "With no TARGET: `targets` in [tool.compliance].",
        nargs="?",
    )
    add_list("-checks", "A,B", "The checks to run, or 'all'.")
    add_list("-device", "D,E", "Devices to run descriptors on. Default: cpu.")
    add_list("-dtype", "T,U", "Dtypes of descriptors' samples. Default: float32.")
    add("-seed", "N", "Seeds samples and cotangents. Default: 0.", type=int, default=0)
    add("-sample", "N", "Only sample N of each descriptor, counted from 1.", type=int)
    add("-search", "N", "Also try N examples of each op's strategy.", type=int, default=0)
    add("-mixing", "HOW", "guided (the default) or exhaustive.", type=str.lower, default="guided")
    add(
        "-expected-failures",
        "FILE",
        "The list of known faults. Default: expected-failures.toml, beside pyproject.toml.",
    )
    group.addoption(
        "--compliance-accept",
        action="store_true",
        help="Add new faults to that list, and drop stale entries.",
    )
    add("-reason", "TEXT", "Why the accepted faults are expected.")
    for name, summary in FORMATS.items():
        add(f"-{name}", "FILE", summary)
    add_list(
        "-watch",
        "PACKAGE",
        "Check the calls that the tests make to a package's Functions, operators and modules. "
        "Also takes package.module:function and namespace::operator.",
    )
    add_list("-watch-ignore", "GLOB", "Do not watch the ops with these names.")
    add("-watch-calls", "N", "Distinct calls to keep of each op. Default: 8.", type=int, default=8)
    add("-watch-size", "MIB", "Leave out larger calls. Default: 4.", type=float, default=4)
    add(
        "-watch-tensors",
        "N",
        "Of a module with more parameters and buffers, check only its watched parts. Default: 256.",
        type=int,
        default=256,
    )
    add(
        "-watch-timeout",
        "S",
        "Seconds for each check of a watched op; 0: no limit. Default: 300.",
        type=float,
        default=300,
    )


def are_used(config: pytest.Config) -> bool:
    """Whether the command line asks for something that a run without a single check must answer."""
    names = ("", "_watch", "_accept", "_reason", *(f"_{name}" for name in FORMATS))
    return any(config.getoption(f"compliance{name}") not in (None, False, []) for name in names)


@contextlib.contextmanager
def as_pytest_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(visible_block(f"compliance: {error}")) from None
