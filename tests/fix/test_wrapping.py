"""New lines keep to the project's line length, and nothing else is touched."""

import pytest

from compliance.fix.lines import LineMap
from compliance.fix.wrapping import line_length, wrapped

LONG = "y = combine(first_argument, 'second', third_argument)"
WRAPPED = "y = combine(\n        first_argument,\n        'second',\n        third_argument,\n    )"


@pytest.fixture
def wrap(tmp_path):
    (tmp_path / "ruff.toml").write_text("line-length = 40\n")
    return lambda text, *written: wrapped(tmp_path / "lib.py", text, written)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("    ", "  ").encode(),
        lambda text: text.replace("\n", "\r\n").replace("    ", "\t").encode(),
        lambda text: text.rstrip().encode("utf-8-sig"),
        lambda text: (
            text.replace("# top", "# coding: latin-1")
            .replace("second", "caf\xe9")
            .encode("latin-1")
        ),
    ],
    ids=["plain", "two spaces", "CRLF and tabs", "a BOM and no last ending", "latin-1"],
)
def test_only_a_new_long_statement_is_wrapped(wrap, save):
    def text(last):
        return save(f"# top\ndef f():\n    {LONG}\n    z=[ 1 ]\n    {last}  # why\n")

    assert wrap(text(LONG), 4, 5) == text(WRAPPED)


@pytest.mark.parametrize("start", ["if", "if a:\n        pass\n    elif"])
def test_a_header_is_wrapped_and_its_body_stays(wrap, start):
    text = f"def f():\n    {start} first_condition and second_condition:  # why\n        {LONG}\n"
    header = "(\n        first_condition\n        and second_condition\n    ):"
    expected = text.replace("first_condition and second_condition:", header)
    assert wrap(text.encode(), 2 + start.count("\n")).decode() == expected


def test_a_header_of_several_lines_is_wrapped(wrap):
    test = "first_condition and second_condition"
    text = f"def f():\n    if (\n        {test}\n    ):\n        pass\n"
    assert wrap(text.encode(), 3).decode() == text.replace(" and", "\n        and")


def test_a_string_of_several_lines_stays_what_it_is(wrap):
    text = b"def f():\n    y = combine(first_argument, second_argument, '''a\n    b''')\n"
    assert wrap(text, 2) == text


@pytest.mark.parametrize(
    ("name", "text", "length"),
    [
        ("pyproject.toml", "[tool.ruff]\nline-length = 120", 120),
        ("pyproject.toml", "[tool.black]\nline-length = 79", 79),
        (".ruff.toml", "line-length = 100", 100),
        ("setup.cfg", "[flake8]\nmax-line-length = 110  # wide", 110),
        ("tox.ini", "[flake8]\nmax_line_length = 90", 90),
        (".flake8", "[flake8]\nmax-line-length = wide", 88),
        ("pyproject.toml", "[tool.other]\nline-length = 120", 88),
        ("ruff.toml", "line-length = ", 88),
    ],
)
def test_the_length_is_the_projects(tmp_path, name, text, length):
    (tmp_path / ".git").mkdir()
    (tmp_path / name).write_text(text)
    assert line_length(tmp_path / "package" / "lib.py") == length


def test_a_line_is_new_though_another_function_has_it_but_not_if_it_only_moved():
    assert LineMap(b"a\nb\nc\n", b"a\nb\na\n").written == {3}
    assert LineMap(b"a\nif b:\n  c\n", b"a\nc\n").written == set()
