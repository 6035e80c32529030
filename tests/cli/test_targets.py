import pytest

from compliance import UsageError
from compliance.project.selection import name_filter


def test_descriptors_are_found_alone_and_in_collections_once_each(project):
    project.ops("ops.py", 'a = op("a")\nsome = [a, (op("b"),)]\nby_name = {"c": op("c")}')
    assert project.listed("ops.py", "ops", ".") == {n: f"ops.py:{n}" for n in "abc"}


def test_a_name_picks_a_variable_or_an_op(project):
    project.ops("ops.py", 'some = [op("lib::a.b"), op("b")]\nother = op("c")')
    assert list(project.listed("ops.py:some")) == ["lib::a.b", "b"]
    assert list(project.listed("ops:lib::a.b")) == ["lib::a.b"]
    assert "did you mean 'other'" in project.refusal("list", "ops.py:othr")


@pytest.mark.parametrize("init", [True, False])
def test_a_file_imports_from_its_package(project, init):
    if init:
        project.write("lib/__init__.py")
    project.write("lib/names.py", 'NAME = "a"')
    project.ops("lib/ops.py", "from .names import NAME\nimport lib.names\na = op(NAME)")
    assert project.listed("lib/ops.py") == project.listed("lib") == {"a": "lib/ops.py:a"}
    assert project.listed("lib.ops") == {"a": "lib.ops:a"}


def test_namesakes_in_two_folders_each_get_their_own_siblings(project):
    for name in "ab":
        project.write(f"{name}/helpers.py", f"NAME = {name!r}")
        project.ops(f"{name}/ops.py", "import helpers\nthe_op = op(helpers.NAME)")
    assert project.listed("a/ops.py", "b/ops.py", "a") == {"a": "a/ops.py:a", "b": "b/ops.py:b"}


@pytest.mark.parametrize("name", ["random.py", "my-ops.py", "ops.v2.py"])
def test_awkward_file_names(project, name):
    project.ops(name, 'a = op("a")')
    assert project.listed(name) == {"a": f"{name}:a"}


def test_a_folder_leaves_out_environments_and_build_scripts(project):
    project.ops("src/ops.py", 'a = op("a")')
    project.write("env/pyvenv.cfg")
    for name in ("env/x.py", ".hidden/x.py", "setup.py", "build/x.py"):
        project.write(name, "raise SystemExit")
    assert list(project.listed(".")) == ["a"]


def test_configured_targets_are_relative_to_the_project(project, monkeypatch):
    project.write("pyproject.toml", '[tool.compliance]\ntargets = ["src/ops.py"]')
    project.ops("src/ops.py", 'a = op("a")')
    project.write("docs/index.md")
    monkeypatch.chdir("docs")
    (target,) = project.listed().values()
    assert list(project.listed(target)) == ["a"]


def test_the_default_is_the_catalog(project):
    assert project.listed("-k", "copysign") == {"copysign": "opinfo.catalog:copysign"}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("none.py", "none.py: no such file"),
        ("no.such.module", "no file, folder or module is named 'no.such.module'"),
        ("./pyproject.toml", "not a Python file"),
        ("empty.py", "empty.py holds no descriptor"),
        ("empty.py:", "is not FILE, FOLDER or MODULE"),
        ("needs", "No module named 'absent_dependency'"),
        ("exits.py", "SystemExit: 0"),
        ("syntax.py", "SyntaxError"),
        ("twice.py", "two ops are named 'a'"),
        ("wrong.py", "OpInfo 'a': `mutate` is not a field"),
    ],
)
def test_bad_targets(project, target, message):
    project.write("empty.py")
    project.write("needs.py", "import absent_dependency")
    project.write("exits.py", "raise SystemExit(0)")
    project.write("syntax.py", "def f(:")
    project.ops("twice.py", 'ops = [op("a"), op("a")]')
    project.ops("wrong.py", 'a = op("a", mutate=0)')
    assert message in project.refusal("check", target)


def test_a_failed_import_shows_only_the_users_frames(project):
    project.write("ops.py", "import helpers")
    project.write("helpers.py", "1 / 0")
    output = project.refusal("check", "ops.py")
    files = [line.split('"')[1] for line in output.splitlines() if line.startswith("  File")]
    assert files == [str(project.root / "ops.py"), str(project.root / "helpers.py")]
    assert "ZeroDivisionError" in output


@pytest.mark.parametrize("name", ["opinfo.py", "src/subclasses.py", "compliance/__init__.py"])
def test_shadowing_is_refused(project, name):
    project.write(name)
    project.ops("src/ops.py", 'a = op("a")')
    assert f"{name} shadows the package" in project.refusal("check", "src/ops.py")


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("ELU", ["elu", "gelu"]),
        ("elu and not gelu", ["elu"]),
        ("not (elu or x) or gelu", ["gelu"]),
        ("max.binary or 'a'", ["max.binary"]),
    ],
)
def test_keyword_expressions(expression, names):
    assert list(filter(name_filter(expression), ["elu", "gelu", "max.binary"])) == names


@pytest.mark.parametrize("expression", ["a b", "a and", "(a", "()", "a (b)", "a or b (c)"])
def test_bad_keyword_expressions(expression):
    with pytest.raises(UsageError, match="cannot read -k"):
        name_filter(expression)
