"""Nothing is lost."""

import os
import subprocess
import sys

import pytest

from compliance.project.ownership import is_project_file
from tests.versions import needs_masked_write_fault

pytestmark = pytest.mark.usefixtures("selected_only")

MASKED = "y = torch.where(y < 0, 0, y)"
SOURCE = "import torch\n\ndef f(x):\n    y = x * 2  # caf\xe9\n    y[y < 0] = 0\n    return y"
REPAIRED = SOURCE.replace("y[y < 0] = 0", MASKED)
SAVED_AS = {
    "latin-1 with CRLF and tabs": lambda text: (
        f"# coding: latin-1\n{text}".replace("\n", "\r\n").replace("    ", "\t").encode("latin-1")
    ),
    "a BOM and mixed endings": lambda text: f"{text}\n".replace("\n", "\r\n", 1).encode(
        "utf-8-sig"
    ),
}


@pytest.fixture(autouse=True)
def _edits(plant):
    plant("y[y < 0] = 0", MASKED)


def files_in(project):
    return {it: it.read_bytes() for it in project.root.rglob("*") if it.is_file()}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@needs_masked_write_fault
def test_git_applies_the_diff_and_only_the_line_changes(project, save):
    project.write(save(SOURCE))
    before = files_in(project)
    outcome = project.fix("--diff")
    assert outcome.exit_code == 0 and "would repair" in outcome.stderr
    assert files_in(project) == before
    project.git("init")
    project.git("-c", "core.autocrlf=false", "apply", stdin=outcome.stdout_bytes)
    assert project.lib.read_bytes() == save(REPAIRED)


@needs_masked_write_fault
def test_permissions_and_links_stay_and_a_second_run_changes_nothing(project):
    project.write(SOURCE.encode())
    real = project.lib.rename(project.root / "real.py")
    real.chmod(0o751)
    project.lib.symlink_to(real)
    assert project.repaired() == REPAIRED
    assert project.lib.is_symlink() and real.stat().st_mode & 0o777 == 0o751
    written = real.stat()
    assert project.fix().output == "0 findings: 0 repaired; 0 left\n"
    assert real.stat().st_mtime_ns == written.st_mtime_ns


@needs_masked_write_fault
def test_torch_is_imported_if_the_repair_needs_it(project):
    project.write(SOURCE.replace("import torch", "from torch import Tensor").encode())
    assert project.repaired().startswith("import torch\nfrom torch import Tensor\n")


@needs_masked_write_fault
def test_the_import_follows_the_docstring(project):
    project.write(SOURCE.replace("import torch", '"""Text."""').encode())
    assert project.repaired().startswith('"""Text."""\nimport torch\n')


@needs_masked_write_fault
def test_a_file_that_changes_meanwhile_is_refused(project):
    edit = "with open('lib.py', 'a') as file:\n    file.write('\\n# mine' * ('mine' not in open('lib.py').read()))"
    project.write(SOURCE.encode(), more=edit)
    outcome = project.fix()
    assert outcome.exit_code == 1 and "lib.py has changed since it was read" in outcome.output
    assert project.lib.read_text() == f"{SOURCE}\n# mine"


@needs_masked_write_fault
def test_an_interrupt_leaves_the_file_as_it_was(project):
    kill = f"import os, signal\nif 'where' in lib.f.__code__.co_names:\n    os.kill({os.getpid()}, signal.SIGINT)"
    project.write(SOURCE.encode(), more=kill)
    before = files_in(project)
    assert project.fix().exit_code == 130
    assert files_in(project) == before


@needs_masked_write_fault
def test_an_installed_package_is_not_edited(project):
    project.write(SOURCE.encode())
    (project.root / "lib-1.dist-info").mkdir()
    (project.root / "lib-1.dist-info" / "RECORD").write_text("lib.py,,\n")
    assert "not the project's own" in project.refusal()


def test_a_target_elsewhere_brings_its_project(project, tmp_path_factory, monkeypatch):
    project.write(SOURCE.encode())
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert project.run("fix", f"{project.root / 'ops.py'}:f").exit_code == 0
    assert project.lib.read_text() == REPAIRED


def test_which_files_are_the_projects(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "a.py"
    installed = project.root / ".venv" / "site-packages" / "a.py"
    installed.parent.mkdir(parents=True)
    for path in (outside, installed, project.lib):
        path.touch()
    (project.root / "link.py").symlink_to(outside)
    paths = (project.lib, outside, installed, project.root / "link.py")
    assert [is_project_file(path, project.root) for path in paths] == [True, False, False, False]


def test_check_counts_what_may_be_repaired_without_loading_libcst(project):
    project.write(b"def f(x):\n    return x / x.max().item()\n")
    script = "import atexit, sys; from compliance.cli import main; atexit.register(lambda: print('libcst' in sys.modules)); main()"
    command = [sys.executable, "-c", script, "check", "ops.py", "--checks", "forward"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert lines[-3:] == [
        "`compliance fix` may repair 1 of 1 finding",
        "next: compliance fix ops.py --diff",
        "False",
    ]
