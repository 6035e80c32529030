"""A result is reused only while nothing that it depended on has changed."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compliance.running.cache import store

QUICK = ("--checks", "forward", "--under", "none")
SOUND, FAULTY = "x + y", "(x + 1).mul_(y)"
CACHE = Path(".compliance_cache")
# Each op is sound, until the edit of the same name.
LIB = {
    "lib/__init__.py": "from lib import patches",
    "lib/patches.py": "from lib import helpers",
    "lib/helpers.py": f"def mix(x, y):\n    return {SOUND}\ndef bad(x, y):\n    return {FAULTY}",
    "lib/constants.py": "IN_PLACE = False",
    "lib/bases.py": f"import torch\nclass _Base(torch.nn.Module):\n    def forward(self, x, y): return {SOUND}",
    "lib/_late.py": f"def mix(x, y): return {SOUND}",
    "lib/mode.txt": "safe",
    "lib/apart.py": "def apart(x): return x.sin()",
    "lib/ops.py": f"""
        import os, pathlib
        from lib import bases, constants, helpers
        def _either(x, y, is_faulty): return {FAULTY} if is_faulty else {SOUND}
        def helper(x, y): return helpers.mix(x, y)
        def constant(x, y): return _either(x, y, constants.IN_PLACE)
        class Child(bases._Base): pass
        def lazy(x, y):
            from lib._late import mix
            return mix(x, y)
        def data(x, y): return _either(x, y, pathlib.Path(__file__).with_name("mode.txt").read_text() == "fast")
        def marker(x, y): return _either(x, y, pathlib.Path(__file__).with_name("FAST").exists())
        def variable(x, y): return _either(x, y, os.environ.get("LIB_FAST") == "1")
        """,
}
EDITS = {
    "helper": ("helper", "lib/helpers.py", SOUND, FAULTY),
    "constant": ("constant", "lib/constants.py", "False", "True"),
    "base class": ("Child", "lib/bases.py", SOUND, FAULTY),
    "monkeypatch": ("helper", "lib/patches.py", "helpers", "helpers\nhelpers.mix = helpers.bad"),
    "lazy import": ("lazy", "lib/_late.py", SOUND, FAULTY),
    "data file": ("data", "lib/mode.txt", "safe", "fast"),
}


@pytest.fixture
def lib(project):
    for name, text in LIB.items():
        project.write(name, text)
    return project


def scanned(project, *arguments):
    """Each op's first result, by its last name."""
    project.scan(*(arguments or ("lib.ops", "lib.apart", *QUICK)))
    return {op.rpartition(".")[2]: it for (op, _), it in reversed(project.results().items())}


def failing(results):
    return {name for name, result in results.items() if result["status"] == "failed"}


def reused(results):
    return {name for name, result in results.items() if result["cached"]}


def as_if_cold(results):
    return {name: result | {"cached": False} for name, result in results.items()}


def edit(name, old, new):
    """The file keeps its time stamp."""
    path, before = Path(name), os.stat(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def command(*arguments, before="pass"):
    script = f"{before}; from compliance.cli import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_is_seen(lib, kind):
    op, *change = EDITS[kind]
    assert not failing(scanned(lib))
    edit(*change)
    assert failing(scanned(lib)) == {op}


def test_a_new_file_and_a_variable_are_seen_only_by_the_ops_that_ask(lib, monkeypatch):
    everything = scanned(lib).keys()
    lib.write("lib/FAST")
    monkeypatch.setenv("LIB_FAST", "1")
    results = scanned(lib)
    assert failing(results) == everything - reused(results) == {"marker", "variable"}
    assert not any("LIB_FAST=" in it.read_text() for it in CACHE.iterdir())


def test_only_the_ops_that_ran_an_edited_file_run_again_and_v_says_why(lib):
    everything = scanned(lib).keys()
    edit("lib/helpers.py", SOUND, "y + x")
    os.utime("lib/apart.py")
    printed = lib.scan("lib.ops", "lib.apart", "-v", *QUICK).stdout
    assert "ran, as lib/helpers.py has changed: lib.ops.helper\n" in printed
    assert f"reused {len(everything) - 1} of {len(everything)} results" in printed


def test_a_class_that_only_a_search_of_the_files_finds_is_seen(project):
    base = (
        "import abc\nclass Noise(abc.ABC):\n    @abc.abstractmethod\n    def mix(self, x, y): ..."
    )
    project.write("lib/__init__.py", "")
    project.write("lib/ops.py", f"{base}\ndef noised(x, y, noise: Noise): return noise.mix(x, y)")
    project.write("lib/more/other.py", "")
    far = "from lib.ops import Noise\nclass Plain(Noise):\n    def mix(self, x, y): return "
    statuses = [scanned(project, "lib.ops", *QUICK)["noised"]["status"]]
    for body in (SOUND, FAULTY):
        project.write("lib/more/kinds.py", far + body)
        statuses.append(scanned(project, "lib.ops", *QUICK)["noised"]["status"])
    assert statuses == ["skipped", "passed", "failed"]


def test_code_that_only_dynamo_traces_is_seen(project):
    project.write("traced.py", "def twice(x):\n    return x * 2")
    source = "def f(x):\n    return traced.twice(x) if torch.compiler.is_compiling() else x * 2"
    project.write("lib.py", f"import torch, traced\n{source}")
    arguments = "lib", "--checks", "none", "--under", "compile"
    assert not failing(scanned(project, *arguments))
    edit("traced.py", "2", "3")
    assert failing(scanned(project, *arguments)) == {"f"}


def test_a_dependency_is_seen(project, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("env") / "site-packages"
    (site / "dep-1.0.dist-info").mkdir(parents=True)
    (site / "dep.py").write_text(f"def mix(x, y): return {SOUND}")
    monkeypatch.syspath_prepend(site)
    project._path.insert(0, str(site))
    project.write("lib.py", "import dep\ndef f(x, y): return dep.mix(x, y)")
    assert not failing(scanned(project, "lib", *QUICK))
    assert reused(scanned(project, "lib", *QUICK))
    (site / "dep-1.0.dist-info").rename(site / "dep-1.1.dist-info")
    assert "an installed package has changed" in project.scan("lib", "-v", *QUICK).stdout
    edit(site / "dep.py", SOUND, FAULTY)
    assert failing(scanned(project, "lib", *QUICK)) == {"f"}


@pytest.mark.parametrize("other", [["--seed", "1"], ["--dtype", "float64"], ["--no-cache"]])
def test_other_options_reuse_nothing(lib, other):
    scanned(lib, "lib.apart", *QUICK)
    assert not reused(scanned(lib, "lib.apart", *QUICK, *other))


def test_no_cache_writes_nothing(lib):
    scanned(lib, "lib.apart", "--no-cache", *QUICK)
    assert not CACHE.exists()


def test_a_warm_report_equals_the_cold_one_after_random_edits(lib):
    rng, states = random.Random(0), {name: [old, new] for _, name, old, new in EDITS.values()}
    scanned(lib)
    for _ in range(5):
        name = rng.choice(sorted(states))
        edit(name, *states[name])
        states[name].reverse()
        moved = Path(rng.choice([it for it in LIB if it.endswith(".py")]))
        moved.write_text(f"# a new line\n{moved.read_text()}")
        cold = scanned(lib, "lib.ops", "lib.apart", "--no-cache", *QUICK)
        assert as_if_cold(scanned(lib)) == cold


def test_check_reuses_results_and_sees_an_edit_to_a_sample(project):
    project.ops("ops.py", "a = op('a', lambda x, y: x.mul(2).item() * y if x.numel() == 1 else y)")
    arguments = "ops.py", "--checks", "forward"
    runs = [project.check(*arguments) for _ in range(2)]
    assert [(code, it["a", "forward"]["cached"]) for code, it in runs] == [(0, False), (0, True)]
    edit("ops.py", "make(3), make(3)", "make(1), make(3)")
    assert project.check(*arguments)[0] == 1


def test_the_gate_judges_a_reused_result_anew(project):
    project.write("lib.py", f"def f(x, y): return {FAULTY}")
    assert project.scan("lib", "--accept", "--reason", "old", *QUICK).exit_code == 0
    Path("expected-failures.toml").unlink()
    results = scanned(project, "lib", *QUICK)
    assert failing(results) == reused(results) == {"f"}


def test_a_crash_is_never_kept(project):
    project.ops("ops.py", "dies = op('dies', lambda x, y: os.abort())")
    for _ in range(2):
        (result,) = project.check("ops.py", "--checks", "forward")[1].values()
        assert (result["status"], result["cached"]) == ("crashed", False)


def test_a_moved_checkout_imports_neither_the_package_nor_torch(lib, tmp_path_factory, monkeypatch):
    edit("lib/helpers.py", SOUND, FAULTY)
    arguments = "scan", "lib.ops", "--json=report.json", *QUICK
    runs = [command(*arguments) for _ in range(2)]  # at once
    assert [("1 failed" in it.communicate()[0], it.returncode) for it in runs] == [(True, 1)] * 2
    cold = lib.results()
    assert not any(str(lib.root) in it.read_text() for it in CACHE.iterdir())
    monkeypatch.chdir(shutil.copytree(lib.root, tmp_path_factory.mktemp("runner") / "checkout"))
    tell = "import atexit, sys; atexit.register(lambda: print({'torch', 'lib'} & {*sys.modules}))"
    printed, _ = command(*arguments, before=tell).communicate()
    assert f"reused {len(cold)} of {len(cold)}" in printed and printed.endswith("\nset()\n")
    assert as_if_cold(lib.results()) == as_if_cold(cold)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"failed"', '"passed"'),
        lambda text: json.dumps([1]),
    ],
)
def test_a_damaged_entry_is_a_miss(project, damage):
    project.write("lib.py", f"def f(x, y): return {FAULTY}")
    scanned(project, "lib", *QUICK)
    for path in CACHE.glob("*.json"):
        path.write_text(damage(path.read_text()))
    results = scanned(project, "lib", *QUICK)
    assert (failing(results), reused(results)) == ({"f"}, set())


def test_an_unwritable_folder_costs_one_line(lib):
    CACHE.write_text("a file is in the way")
    outcome = lib.scan("lib.apart", *QUICK)
    assert outcome.exit_code == 0
    assert outcome.output.count("note: results are not kept, as .compliance_cache cannot") == 1


def test_it_is_ignored_by_git_and_bounded(lib, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 6000)
    scanned(lib)
    assert (CACHE / ".gitignore").read_text() == "*\n"
    assert 0 < sum(it.stat().st_size for it in CACHE.glob("*.json")) <= 6000


def test_shards_of_a_scan_share_their_results_with_the_whole(lib):
    cold = scanned(lib)
    for part in (1, 2):
        lib.run("scan", "lib.ops", "lib.apart", f"--shard={part}/2", f"--json={part}.json", *QUICK)
    assert lib.run("merge", "1.json", "2.json", "--json=report.json").exit_code == 0
    merged = {op.rpartition(".")[2]: it for (op, _), it in lib.results().items()}
    assert (as_if_cold(merged), reused(merged)) == (cold, set(cold))
