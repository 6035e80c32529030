"""Wraps the new statements that are longer than the project allows. ruff lays them out."""

import ast
import configparser
import contextlib
import functools
import io
import subprocess
import sys
import tokenize
from collections.abc import Collection, Iterator
from pathlib import Path

from compliance.errors import UsageError
from compliance.project import toml_files

_DEFAULT_LENGTH = 88
_TAB = 4
# In order of preference: a file, and the path to the setting in it.
_SETTINGS = (
    (".ruff.toml", ("line-length",)),
    ("ruff.toml", ("line-length",)),
    ("pyproject.toml", ("tool", "ruff", "line-length")),
    ("pyproject.toml", ("tool", "black", "line-length")),
    ("pyproject.toml", ("tool", "black", "line_length")),
    *(
        (name, ("flake8", key))
        for name in (".flake8", "setup.cfg", "tox.ini")
        for key in ("max-line-length", "max_line_length")
    ),
)


def wrapped(file: Path, text: bytes, written: Collection[int]) -> bytes:
    """Only simple statements and `if` headers change, and only where a `written` line is long."""
    most, lines = line_length(file), text.splitlines(keepends=True)
    encoding = tokenize.detect_encoding(io.BytesIO(text).readline)[0].removesuffix("-sig")
    long = {n for n in written if _width(lines[n - 1].decode(encoding)) > most}
    if not long:
        return text
    try:
        tree, tokens = ast.parse(text), tokenize.tokenize(io.BytesIO(text).readline)
        step = next((it.string for it in tokens if it.type == tokenize.INDENT), "    ")
        for span in sorted({*_spans(tree)}, key=lambda it: -it.start):
            if not long.isdisjoint(span):
                place = slice(span.start - 1, span.stop - 1)
                old = b"".join(lines[place]).decode(encoding)
                new = [*lines]
                new[place] = _laid_out(old, most, step).encode(encoding).splitlines(keepends=True)
                if _means(b"".join(new), tree):
                    lines = new
    except SyntaxError:  # the run refutes that edit
        return text
    return b"".join(lines)


def line_length(file: Path) -> int:
    """The nearest setting of ruff's, black's or flake8's."""
    for folder in file.parents:
        for name, keys in _SETTINGS:
            if length := _setting(folder / name, keys):
                return length
        if (folder / ".git").exists():
            break
    return _DEFAULT_LENGTH


def _setting(file: Path, keys: tuple[str, ...]) -> int | None:
    if not file.is_file():
        return None
    with contextlib.suppress(UsageError, configparser.Error, LookupError, TypeError, ValueError):
        text = toml_files.read_text(file)
        if file.suffix == ".toml":
            *tables, key = keys
            table = functools.reduce(lambda it, name: it[name], tables, toml_files.parse(text))
            return int(table[key])
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        parser.read_string(text)
        return parser.getint(keys[0], keys[1])
    return None


def _spans(tree: ast.AST) -> Iterator[range]:
    """The lines of each simple statement, and of each `if` header with a body below it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.If):
            if (last := node.test.end_lineno or 0) < node.body[0].lineno:
                # Its closing bracket may lie on a line of its own.
                is_bracketed = node.test.lineno > node.lineno
                yield range(node.lineno, last + 1 + is_bracketed)
        elif isinstance(node, ast.stmt) and not {"body", "cases"} & set(node._fields):
            yield range(node.lineno, (node.end_lineno or 0) + 1)


@functools.lru_cache(maxsize=256)
def _laid_out(statement: str, most: int, step: str) -> str:
    """With its own indentation and line endings, and the file's `step` of indentation.

    It stays as it was if ruff cannot take it.
    """
    code = statement.strip()
    indent = statement[: len(statement) - len(statement.lstrip())]
    ending = statement[len(statement.rstrip("\r\n")) :]
    # ruff takes only whole statements.
    is_elif = code.startswith(("elif ", "elif("))
    is_header = is_elif or code.startswith(("if ", "if("))
    before, after = ["if _:", " pass"] if is_elif else [], [" pass"] if is_header else []
    settings = (
        f"line-length = {max(most - len(indent.expandtabs(_TAB)), 1)}",
        f"indent-width = {len(step.expandtabs(_TAB))}",
        f"format.indent-style = '{'tab' if step.strip(' ') else 'space'}'",
        "format.quote-style = 'preserve'",
        "format.line-ending = 'lf'",
    )
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "-"]
    command += [f"--config={it}" for it in settings]
    given = "\n".join([*before, code, *after, ""])
    # Not in the project's folder, where `-m` could find a module of that name.
    done = subprocess.run(command, input=given.encode(), capture_output=True, cwd=sys.prefix)
    if done.returncode:
        return statement
    lines = done.stdout.decode().split("\n")[len(before) : -1 - len(after)]
    newline = "\r\n" if "\r\n" in statement else "\n"
    return newline.join(indent + line for line in lines) + ending


def _means(text: bytes, tree: ast.AST) -> bool:
    """Whether it is the same program. Indenting a string of several lines changes that."""
    try:
        return ast.dump(ast.parse(text)) == ast.dump(tree)
    except SyntaxError:
        return False


def _width(line: str) -> int:
    return len(line.rstrip().expandtabs(_TAB))
