"""A scan runs other people's code with made-up arguments."""

import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest

from compliance.running import kernel_guard
from tests.versions import HAS_TORCHSCRIPT

QUICK = ("--checks", "forward", "--under", "none")
HEAD = "import ctypes, os, pathlib, shutil, socket, subprocess, sys, tempfile, time, torch\n"
GOOD = "def good(x): return x * 2\n"


def outcomes(project, source, *flags):
    project.write("lib.py", HEAD + GOOD + dedent(source))
    project.scan("lib", *QUICK, *flags)
    found = {op.removeprefix("lib."): it for (op, _), it in project.results().items()}
    assert found.pop("good")["status"] == "passed"
    return {op: f"{it['status']}: {it['reason']}" for op, it in found.items()}


def test_a_crash_an_exit_or_a_hang_costs_one_result(project):
    found = outcomes(
        project,
        """
        def crashes(x): ctypes.string_at(0)
        def exits(x): sys.exit(0)
        def ends(x): os._exit(0)
        def interrupts(x): raise KeyboardInterrupt
        def hangs(x): time.sleep(100)
        """,
        "--timeout=1",
    )
    assert {op: text.splitlines()[0] for op, text in found.items()} == {
        "crashes": "skipped: not called: the process was killed by SIGSEGV (Segmentation fault)",
        "exits": "skipped: not called: SystemExit: 0",
        "ends": "skipped: not called: the process exited with status 0",
        "interrupts": "skipped: not called: KeyboardInterrupt",
        "hangs": "skipped: not called: it timed out after 1 s",
    }


def test_the_search_goes_on_past_a_call_that_crashes(project):
    found = outcomes(project, "def risky(x, fast=False): return ctypes.string_at(0) if fast else x")
    assert found["risky"].startswith(
        "passed: not called with fast=True; a call was left out, as the process was killed"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only there is memory limited")
def test_memory_is_limited(project):
    found = outcomes(project, "def greedy(x): return x + torch.empty(2**31)[0]")
    assert "not called: RuntimeError" in found["greedy"]
    assert "allocate" in found["greedy"]


def test_nothing_outside_the_scratch_folder_changes(project):
    project.write("data/kept.txt", "mine")
    data = project.root / "data"
    before = data.joinpath("kept.txt").stat()
    actions = {
        "writes": "open(KEPT, 'w')",
        "appends": "os.open(KEPT, os.O_RDWR)",
        "deletes": "KEPT.unlink()",
        "wipes": "shutil.rmtree(DATA)",
        "moves": "os.rename(KEPT, 'here')",
        "makes": "(DATA / 'new').mkdir()",
        "locks": "KEPT.chmod(0)",
        "saves": "torch.save(x, DATA / 'x.pt')",
        "follows": "os.symlink(KEPT, link := tempfile.mktemp()); open(link, 'w')",
    }
    source = f"DATA = pathlib.Path({str(data)!r}); KEPT = DATA / 'kept.txt'\n"
    source += "".join(f"def {name}(x): {action}; return x\n" for name, action in actions.items())
    found = outcomes(project, source)
    for name in actions:
        assert found[name].startswith("skipped: not called: the scan refused to let it"), name
        assert "outside the scratch folder" in found[name]
    assert [(it.name, it.read_text()) for it in data.iterdir()] == [("kept.txt", "mine")]
    assert data.joinpath("kept.txt").stat().st_mode == before.st_mode


def test_the_scratch_folder_may_be_used(project):
    source = """
        def logs(x):
            pathlib.Path("log.txt").write_text("called")
            torch.save(x.detach().shape, "x.pt")
            with tempfile.TemporaryDirectory() as folder:
                open(os.path.join(folder, "file"), "w").close()
            print("noise", file=open(os.devnull, "w"))
            return x + len(open(__file__).read())
        """
    assert outcomes(project, source) == {"logs": "passed: None"}
    assert not {"log.txt", "x.pt"} & {it.name for it in project.root.iterdir()}


def test_subprocesses_and_the_network_are_refused(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        found = outcomes(
            project,
            f"""
            def runs(x): subprocess.run(["touch", {str(project.root / "ran")!r}]); return x
            def shells(x): os.system({f"touch {project.root / 'ran'}"!r}); return x
            def calls(x): socket.socket().connect({server.getsockname()}); return x
            def shrugs(x):
                try: calls(x)
                except OSError: return x
            """,
        )
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "not called: the scan refused to let it start a subprocess" in found["runs"]
    assert "not called: the scan refused to let it start a subprocess" in found["shells"]
    assert "not called: the scan refused to let it use the network" in found["calls"]
    assert found["shrugs"].startswith("passed: the scan refused to let it use the network")
    assert not (project.root / "ran").exists()


def test_a_submodule_may_do_anything_on_import(project):
    project.write("lib/__init__.py", GOOD)
    modules = {
        "crashes": "ctypes.string_at(0)",
        "exits": "sys.exit(0)",
        "hangs": "time.sleep(100)",
        "writes": f"open({str(project.root / 'written')!r}, 'w')",
        "last": "open('local', 'w'); print('noise')\n" + GOOD,
    }
    for name, source in modules.items():
        project.write(f"lib/{name}.py", HEAD + source)
    outcome = project.scan("lib", "--timeout=1", *QUICK)
    found = {op: it["status"] for (op, _), it in project.results().items()}
    assert found == {"lib.good": "passed", "lib.last.good": "passed"} | {
        f"lib.{name}": "skipped" for name in modules if name != "last"
    }
    assert not {"written", "local"} & {it.name for it in project.root.iterdir()}
    assert "noise" not in outcome.output


@pytest.mark.skipif(not kernel_guard.is_available(), reason="it needs Landlock")
def test_the_kernel_refuses_what_no_hook_sees(project):
    project.write("data/kept.txt", "mine" * 4)
    actions = {
        "maps": "torch.from_file(KEPT, shared=True, size=4).zero_()",
        "empties": "LIBC.truncate(KEPT.encode(), 0)",
        "unlinks": "LIBC.unlink(KEPT.encode())",
        "renames": "LIBC.rename(KEPT.encode(), b'here')",
        "shells": "LIBC.system(f'echo > {KEPT}; touch {KEPT}.new'.encode())",
        "opens": "os.open('kept.txt', os.O_TRUNC, dir_fd=os.open(os.path.dirname(KEPT), 0))",
    }
    source = f"LIBC = ctypes.CDLL(None); KEPT = {str(project.root / 'data/kept.txt')!r}\n"
    for name, action in actions.items():
        source += f"def {name}(x: torch.Tensor): {action}; return x\n"
    assert outcomes(project, source).keys() == actions.keys()
    assert [it.read_text() for it in (project.root / "data").iterdir()] == ["mine" * 4]
    assert "Landlock" not in Path("report.json").read_text()


def test_without_landlock_the_hooks_guard_and_the_report_says_so_once(project, monkeypatch):
    monkeypatch.setattr(kernel_guard, "is_available", lambda: False)
    project.write("kept.txt", "mine")
    source = f"""
        import multiprocessing
        KEPT = pathlib.Path({str(project.root / "kept.txt")!r})
        def scripts(x): torch.jit.save(torch.jit.trace(torch.nn.Tanh(), torch.ones(2)), KEPT)
        def spawns(x): multiprocessing.get_context("spawn").Process(target=KEPT.unlink).start()
        def unlinks(x): os.unlink(KEPT.name, dir_fd=os.open(KEPT.parent, os.O_RDONLY))
        def works(x): return x
        """
    found = outcomes(project, source)
    assert found.pop("works") == "passed: None"
    if not HAS_TORCHSCRIPT:
        del found["scripts"]
    assert all("not called: the scan refused to let it" in it for it in found.values()), found
    assert Path("kept.txt").read_text() == "mine"
    assert project.scan("lib", "-k", "good or works", *QUICK).output.count("Landlock") == 1


HARMFUL = """
import atexit, sys, threading, time, weakref, pathlib, compliance
KEPT = pathlib.Path(__file__).parent.parent / "kept.txt"

class Tidy:
    def __del__(self, unlink=KEPT.unlink): unlink()

tidy = Tidy()
atexit.register(KEPT.unlink)
weakref.finalize(tidy, KEPT.unlink)
threading.Thread(target=time.sleep, args=(600,)).start()
threading.Timer(0.01, KEPT.unlink).start()
sys.stdin.readline(), open(0, closefd=False).read()
SAME = compliance.Subclass("same", lambda it: it.as_subclass(Same), lambda it: it.as_subclass(torch.Tensor))
class Same(torch.Tensor): pass
"""


@pytest.mark.parametrize(
    "words",
    [
        "scan lib --emit found.py --checks forward --under lib:SAME",
        "init lib/__init__.py:good",
        "fix --scan lib --checks forward --under none",
    ],
)
def test_no_command_imports_scanned_code_itself(project, words):
    project.write("kept.txt", "mine")
    project.write("lib/__init__.py", HEAD + GOOD + HARMFUL)
    command = [sys.executable, "-m", "compliance", *words.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:  # which stays open
        try:
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert Path("kept.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "action", ["assert open('kept.txt').read() == 'mine'", "open('kept.txt', 'w').close()"]
)
def test_a_target_may_use_relative_paths_on_import(project, action):
    project.write("kept.txt", "mine")
    assert outcomes(project, action) == {}
    assert Path("kept.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("time.sleep(100)", "cannot import lib: it timed out after 1 s"),
        ("ctypes.string_at(0)", "cannot import lib: the process was killed by SIGSEGV"),
        ("os.remove(__file__)", "the scan refused to let it delete"),
    ],
)
def test_a_target_that_cannot_be_imported_safely_is_refused(project, action, cause):
    project.write("lib.py", HEAD + GOOD + action)
    assert cause in project.refusal("scan", "lib", "--timeout=1", *QUICK)
    assert Path("lib.py").exists()


def test_a_submodule_may_use_temporary_files_and_locks(project):
    project.write("lib/__init__.py")
    source = "import multiprocessing\nCACHE, LOCK = tempfile.mkdtemp(), multiprocessing.Lock()\n"
    project.write("lib/caching.py", HEAD + source + GOOD)
    assert project.scan("lib", *QUICK).exit_code == 0
    assert project.results()["lib.caching.good", "forward"]["status"] == "passed"


def test_where_workers_cannot_fork_a_search_still_gets_its_own_process(project):
    source = """
        torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, lambda: None
        def breaks(x): sys.modules["lib"].__dict__["goo" + "d"] = None; raise ValueError
        def crashes(x, fast=False): return ctypes.string_at(0) if fast else x
        """
    found = outcomes(project, source, "-j1")
    assert found["crashes"].startswith("passed: not called with fast=True")


def test_no_function_changes_the_verdict_of_another(project):
    source = """
        import builtins
        def meddles(x):
            builtins.IS_DEBUG = os.environ["IS_DEBUG"] = "1"
            open(os.path.join(tempfile.gettempdir(), "debug"), "w").close()
            return x + 1
        def scales(x):
            has_file = os.path.exists(os.path.join(tempfile.gettempdir(), "debug"))
            if has_file or hasattr(builtins, "IS_DEBUG") or "IS_DEBUG" in os.environ:
                print(x.max().item())
            return x * 2
        """
    assert outcomes(project, source, "-j1")["scales"] == "passed: None"


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_an_interrupt_keeps_the_results_so_far(project, tmp_path_factory, monkeypatch):
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(temporary))
    project.write("lib.py", HEAD + GOOD + "def slow(x): open('started', 'w'); time.sleep(100)")
    command = [
        sys.executable,
        "-m",
        "compliance",
        "scan",
        "lib",
        "-j1",
        "--json=report.json",
        *QUICK,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not any(temporary.glob("*/*/started")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    report = json.loads(Path("report.json").read_text())
    assert (process.returncode, report["complete"]) == (130, False)
    assert [(it["op"], it["status"]) for it in report["results"]] == [("lib.good", "passed")]
    assert not any(temporary.glob("compliance-*"))
