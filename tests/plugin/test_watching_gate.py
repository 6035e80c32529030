"""Watch mode is never green by accident: globs, filtered runs, `-x` and forks."""

import re

import pytest

FAULTY, REPAIRED = "return (x + 1).mul_(y)", "return (x + 1) * y"
HEADER = "import os, pytest, torch, lib.losses as losses\nx = torch.ones(3)\n"
ACCEPT = ("--compliance-accept", "--compliance-reason=old")
FAST = ("-m", "not slow")


@pytest.fixture
def watch(project):
    def run(tests, spec, *flags, body=FAULTY):
        project.write("lib/__init__.py", "from lib._impl import shift\nfrom os.path import join")
        project.write("lib/_impl.py", "def shift(x): return x + 1")
        project.write("lib/broken.py", "import absent")
        project.write("lib/__main__.py", "raise SystemExit")
        module = "class Clean(torch.nn.Module):\n    def forward(self, x): return x * 2"
        functions = f"def scale(x, y): {body}\ndef unused(x): pass\ndef _hidden(x): pass"
        project.write("lib/losses.py", f"import torch\n{module}\n{functions}")
        project.write("test_lib.py", HEADER + tests)
        outcome, results = project.check(
            f"--compliance-watch={spec}", "--compliance-checks=forward", *flags
        )
        return outcome, {op: result["status"] for (op, _), result in results.items()}

    return run


SCALE = "def test_fast(): losses.scale(x, x + 1)\n"
CLEAN = "def test_clean(): losses.Clean()(x)\n"


@pytest.mark.parametrize(
    ("spec", "uncalled"),
    [
        ("lib.*:*", "2 functions of lib.*:*: lib.losses.unused, lib.shift"),
        ("lib.losses:*", "1 function of lib.losses:*: lib.losses.unused"),
        ("lib.*:s*", "1 function of lib.*:s*: lib.shift"),
        ("lib:*,lib.losses:scale", "1 function of lib:*: lib.shift"),
    ],
)
def test_a_glob_watches_public_functions_and_lists_the_uncalled(watch, spec, uncalled):
    outcome, statuses = watch(SCALE, spec)
    assert (outcome.ret, statuses) == (1, {"lib.losses.scale": "failed"})
    assert f"No test called {uncalled}\n" in outcome.stdout.str()
    assert ("lib.broken is not watched" in outcome.stdout.str()) == spec.startswith("lib.*")
    assert watch(SCALE, spec, body=REPAIRED)[0].ret == 0


def test_a_package_says_that_its_functions_are_not_watched(watch):
    outcome, statuses = watch(SCALE + CLEAN, "lib")
    assert (outcome.ret, statuses) == (0, {"lib.losses.Clean": "passed"})
    outcome.stdout.fnmatch_lines(["Not watched: 3 functions (lib.losses.scale, *"])
    assert "Not watched" not in watch(SCALE + CLEAN, "lib,lib.*:*")[0].stdout.str()


def test_the_hint_for_having_watched_nothing_works(watch):
    outcome, _ = watch(SCALE, "lib")
    hint = re.search(r"watched nothing: .*--compliance-watch '(.*)'", outcome.stdout.str())[1]
    for spec in (hint, f"lib,{hint}"):
        outcome, statuses = watch(SCALE, spec, body=REPAIRED)
        assert (outcome.ret, statuses) == (0, {"lib.losses.scale": "passed"})


@pytest.mark.parametrize(
    ("spec", "why"), [("lib,lib.*:typo*", "matches no public"), ("lib.*:*", "no call")]
)
def test_a_glob_that_checks_nothing_is_an_error(watch, spec, why):
    outcome, _ = watch(CLEAN, spec)
    assert outcome.ret == pytest.ExitCode.USAGE_ERROR and why in outcome.stdout.str()


@pytest.mark.parametrize("workers", [(), ("-n", "1")])
def test_a_filtered_run_expires_an_entry_whose_test_passed(watch, workers):
    tests, spec = SCALE + "@pytest.mark.slow\ndef test_slow(): pass", "lib.losses:scale"
    assert watch(tests, spec, *FAST, *ACCEPT, *workers)[0].ret == 0
    assert watch(tests, spec, *FAST, body=REPAIRED)[1] == {"lib.losses.scale": "xpassed"}
    assert watch(tests, spec, *FAST, *ACCEPT, *workers, body=REPAIRED)[0].ret == 0
    assert watch(tests, spec, *FAST)[0].ret == 1


@pytest.mark.parametrize(("flags", "statement"), [(FAST, "pass"), ((), "pytest.skip()")])
def test_an_entry_stays_while_its_test_does_not_run(project, watch, flags, statement):
    body = "return (x + 1).mul_(y) if len(x) > 3 else x * y"
    slow = "@pytest.mark.slow\ndef test_slow(): {}; losses.scale(torch.ones(4), torch.ones(4))"
    watch(SCALE + slow.format("pass"), "lib.losses:scale", *ACCEPT, body=body)
    before = (project.root / "expected-failures.toml").read_text()
    assert 'tests = ["test_lib.py::test_slow"]' in before
    outcome, _ = watch(
        SCALE + slow.format(statement), "lib.losses:scale", *flags, *ACCEPT, body=body
    )
    assert outcome.ret == 0
    assert (project.root / "expected-failures.toml").read_text() == before


def test_an_entry_of_the_first_release_is_given_its_tests(project, watch):
    entry = "[[expected]]\nop = 'lib.losses.scale'\ncheck = 'forward'\nrule = 'mixed-inplace'\nwatched = true\nreason = 'kept'\n"
    project.write("expected-failures.toml", entry)
    assert watch(SCALE, "lib.losses:scale", *FAST, body=REPAIRED)[0].ret == 0
    assert watch(SCALE, "lib.losses:scale", *FAST, *ACCEPT)[0].ret == 0
    assert entry in (project.root / "expected-failures.toml").read_text()
    assert watch(SCALE, "lib.losses:scale", *FAST, body=REPAIRED)[0].ret == 1


@pytest.mark.parametrize(
    ("flags", "complete"), [(["-x"], False), (["--maxfail=1"], False), ([], True)]
)
def test_a_run_that_is_cut_short_is_incomplete(project, watch, flags, complete):
    watch(CLEAN + "def test_fails(): assert 0\n" + SCALE, "lib", *flags)
    assert project.report()["complete"] is complete


def test_a_call_in_a_forked_process_is_checked(watch):
    forking = "def test_fork():\n    if not (child := os.fork()):\n        losses.scale(x, x + 1); os._exit(0)\n    os.waitpid(child, 0)"
    outcome, statuses = watch(CLEAN + forking, "lib,lib.losses:scale")
    assert (outcome.ret, statuses) == (
        1,
        {"lib.losses.Clean": "passed", "lib.losses.scale": "failed"},
    )
