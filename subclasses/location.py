"""Where a call came from: the user's line, and the place inside torch below it."""

import ast
import enum
import functools
import itertools
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType

import torch

# Frames above `Recorder.record` belong to the caller.
_BOUNDARY = os.path.join(os.path.dirname(__file__), "recorder.py")
_TORCH = os.path.dirname(torch.__file__) + os.sep
_TORCH_PLUMBING = tuple(
    os.path.join(_TORCH, *path.split("/"))
    for path in (
        *("_ops.py", "overrides.py", "_jit_internal.py", "_library/", "utils/_contextlib.py"),
        *("autograd/__init__.py", "autograd/graph.py", "autograd/function.py", "fx/traceback.py"),
        *("nn/modules/module.py", "_functorch/", "_subclasses/", "_dynamo/", "_compile.py"),
        *("distributed/", "utils/_stats.py", "utils/_python_dispatch.py", "_meta_registrations.py"),
        *("library.py", "__init__.py", "export/", "_export/", "_inductor/", "utils/checkpoint.py"),
        *("_prims", "_refs/", "_decomp/__init__.py", "_decomp/decompositions.py", "fx/"),
    )
)
_TORCHS_HELPERS = ("numpy" + os.sep, "sympy" + os.sep, "typing_extensions.py")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_FORMATTED_FRAME = re.compile(r'\s*File "(.*)", line (\d+), in (.*)')
_CHECKER = tuple(  # not the catalog, whose ops are checked like a user's
    os.path.join(os.path.dirname(os.path.dirname(__file__)), *path.split("/"))
    for path in (
        *("subclasses/", "compliance/", "opinfo/adapter.py", "opinfo/descriptor.py"),
        *("opinfo/private.py", "opinfo/samples.py", "opinfo/probe.py", "opinfo/protocol/"),
    )
)


class Owner(enum.Enum):
    USER = enum.auto()
    TORCH = enum.auto()
    PLUMBING = enum.auto()


@dataclass(frozen=True)
class Site:
    """A line of Python."""

    file: str
    line: int
    name: str
    code: CodeType | None = field(default=None, compare=False)
    instruction: int | None = field(default=None, compare=False)

    @property
    def owner(self) -> Owner:
        if self.code is not None and self.code.co_names == ("fn",) and self.file == "<string>":
            return Owner.PLUMBING  # the lambda that torch.fx wraps around what it traces
        return owner_of(self.file)

    @property
    def function(self) -> str:
        """The qualified name of the function."""
        qualified: str | None = getattr(self.code, "co_qualname", None)
        return qualified or _qualified_name(self.file, self.line, self.name)

    @property
    def source(self) -> str | None:
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.line).rstrip() or None

    @property
    def columns(self) -> tuple[int, int] | None:
        """The slice of `source` that was running. Python 3.10 does not know it."""
        positions = getattr(self.code, "co_positions", None)
        source = self.source
        if positions is None or self.instruction is None or source is None:
            return None
        first, last, start, end = next(itertools.islice(positions(), self.instruction // 2, None))
        if start is None or end is None:
            return None
        raw = source.encode()  # the offsets count bytes
        start, end = (len(raw[:offset].decode(errors="ignore")) for offset in (start, end))
        return start, end if first == last else len(source)


@dataclass(frozen=True)
class Place:
    """The innermost line of the user's, and the innermost of torch's Python below it."""

    user: Site | None = None
    in_torch: Site | None = None
    callers: tuple[Site, ...] = field(default=(), compare=False)  # the user's lines above `user`

    @property
    def site(self) -> Site | None:
        return self.user or self.in_torch


def here() -> Place:
    """The place of the call that is running."""
    sites = []
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if _is_boundary(code.co_filename, code.co_name):
            break
        if owner_of(code.co_filename) is not Owner.PLUMBING:
            sites.append(_site_of(frame, line, frame.f_lasti))
    return _place_in(sites)


def where_raised(error: BaseException) -> Place:
    sites = []
    link = error.__traceback__
    while link is not None:
        sites.append(_site_of(link.tb_frame, link.tb_lineno, link.tb_lasti))
        link = link.tb_next
    return _place_in(reversed(sites))


def _site_of(frame: FrameType, line: int, instruction: int) -> Site:
    return Site(frame.f_code.co_filename, line, frame.f_code.co_name, frame.f_code, instruction)


def in_formatted_stack(stack: list[str]) -> Place:
    matches = filter(None, map(_FORMATTED_FRAME.match, reversed(stack)))
    return _place_in(Site(match[1], int(match[2]), match[3]) for match in matches)


def in_summary(stack: Iterable[traceback.FrameSummary]) -> Place:
    return _place_in(reversed([Site(it.filename, it.lineno or 0, it.name) for it in stack]))


def running_line(*, users_only: bool = False) -> tuple[CodeType, int] | None:
    """A cheap identity for the line that called into this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_boundary((code := frame.f_code).co_filename, code.co_name):
        owner = owner_of(code.co_filename)
        if owner is Owner.USER or (owner is Owner.TORCH and not users_only):
            return code, frame.f_lineno
        frame = frame.f_back
    return None


def running_modules() -> list[torch.nn.Module]:
    """Those that are being called, the innermost first."""
    modules = []
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if code.co_name == "_call_impl" and code.co_filename.startswith(_TORCH):
            modules.append(frame.f_locals["self"])
        elif _is_boundary(code.co_filename, code.co_name):
            break
    return modules


def _place_in(innermost_first: Iterable[Site]) -> Place:
    users: list[Site] = []
    in_torch = None
    for site in innermost_first:
        if _is_boundary(site.file, site.name):
            break
        if site.owner is Owner.USER:
            users.append(site)
        elif site.owner is Owner.TORCH and not users:
            in_torch = in_torch or site
    return Place(users[0] if users else None, in_torch, tuple(users[1:]))


def _is_boundary(file: str, function: str) -> bool:
    return function == "record" and file == _BOUNDARY


@functools.cache
def owner_of(file: str) -> Owner:
    if file.startswith((*_CHECKER, *_TORCH_PLUMBING, "<frozen ", "<eval_with_key")):
        return Owner.PLUMBING
    if file.startswith(_TORCH):
        return Owner.TORCH
    _, installed, within = file.rpartition("-packages" + os.sep)
    is_plumbing = within.startswith(_TORCHS_HELPERS if installed else _STANDARD_LIBRARY)
    return Owner.PLUMBING if is_plumbing else Owner.USER


@functools.lru_cache(maxsize=64)
def tree_of(text: str) -> ast.Module:
    """It is shared, so leave it as it is. It is empty if a file has broken since its import."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _qualified_name(file: str, line: int, name: str) -> str:
    """What `co_qualname` would say, for frames that lack it."""
    scope: ast.AST = tree_of("".join(linecache.getlines(file)))
    path: list[str] = []
    while inner := next(_scopes_around(scope, line), None):
        path += [inner.name] if isinstance(inner, ast.ClassDef) else [inner.name, "<locals>"]
        scope = inner
    return ".".join(path[:-1] if path[-2:] == [name, "<locals>"] else [*path, name])


def _scopes_around(
    node: ast.AST, line: int
) -> Iterator[ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _scopes_around(child, line)
        elif child.lineno <= line <= (child.end_lineno or line):
            yield child
