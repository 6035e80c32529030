import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
import torch

from compliance.gate import accept
from compliance.options import Options
from compliance.running import pool
from compliance.running.worker import Task

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc")

IN_BACKWARD = """
def in_backward(name, action):
    class Function(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, y: x + y)
        jvp = staticmethod(lambda ctx, x, y: x + y)

        @staticmethod
        def backward(ctx, grad):
            action()
            return grad, grad

    return op(name, Function.apply)
"""
HANGS = """
def hang(x, y):
    with open("pid.tmp", "w") as file:
        file.write(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    ctypes.PyDLL(None).sleep(600)  # holds the GIL

ops = [op("first"), op("hangs", hang)]
"""


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os.abort()", "killed by SIGABRT"),
        ("os._exit(0)", "exited with status 0"),
        ("exec('raise KeyboardInterrupt')", "KeyboardInterrupt"),
        (
            "ctypes.PyDLL(None).sleep(600)",
            "timed out after 2 s (--timeout), at sample 1 of 1, run ",
        ),
    ],
)
def test_a_crash_costs_only_its_op_and_check(project, action, cause):
    ops = f'ops = [op("before"), in_backward("dies", lambda: {action}), op("after")]'
    project.ops("ops.py", IN_BACKWARD + ops)
    limit = "2" if "sleep" in action else "0"
    code, results = project.check("ops.py", "-j1", "--timeout", limit)
    lost = results.pop(("dies", "backward"))
    assert code == 1
    assert lost["status"] == "crashed"
    assert cause in lost["reason"]
    assert action in lost["reason"]
    assert "worker.py" not in lost["reason"]
    assert [result["status"] for result in results.values()] == ["passed"] * 8


def test_a_crash_is_never_accepted(project):
    project.ops("ops.py", 'dies = op("dies", lambda x, y: os.kill(os.getpid(), 9))')
    code, results = project.check("ops.py", "--accept", "--reason", "why")
    assert code == 1
    assert all("SIGKILL" in result["reason"] for result in results.values())
    assert not (project.root / "expected-failures.toml").exists()


def test_results_do_not_depend_on_the_number_of_workers(project):
    ops = "ops = [op(f'op{i}', lambda x, y: (x + torch.rand(3)).mul_(y)) for i in range(6)]"
    project.ops("ops.py", ops)
    one, three = (project.check("ops.py", "-j", jobs, "--no-cache")[1] for jobs in "13")
    assert list(one.items()) == list(three.items())
    assert any(result["findings"] for result in one.values())


def test_no_op_changes_the_verdict_of_another(project):
    project.ops(
        "ops.py",
        """
        def meddles(x, y):
            exec("import builtins; builtins.IS_DEBUG = True")
            return x * y

        def scales(x, y):
            return x * y.max().item() if eval("'IS_DEBUG' in __builtins__") else x * y

        ops = [op("meddles", meddles), op("scales", scales)]
        """,
    )
    assert project.check("ops.py", "-j1", "--checks", "forward")[0] == 0


def test_workers_are_spawned_once_cuda_has_started(project, monkeypatch):
    project.ops(
        "ops.py",
        """
        loaded_in = os.getpid()

        def fresh(x, y):
            assert loaded_in == os.getppid() != int(os.environ['COMMAND']) and torch.get_num_threads() == 1
            return x * y

        ops = [op("fresh", lambda x, y: fresh(x, y))]
        """,
    )
    monkeypatch.setenv("COMMAND", str(os.getpid()))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert project.check("ops.py", "-j1", "--checks", "forward")[0] == 0


def test_workers_are_spawned_when_a_fork_cannot_run_backward(project, monkeypatch):
    def refuse(*args):
        raise RuntimeError("Unable to handle autograd's threading in combination with fork")

    project.ops("ops.py", 'ops = [op("a")]')
    monkeypatch.setattr(torch.autograd, "backward", refuse)
    assert project.check("ops.py", "-j1", "--checks", "forward")[0] == 0


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "compliance", "check", "ops.py", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_a_process_that_an_op_started_neither_hides_its_crash_nor_stays(project):
    project.ops(
        "ops.py",
        """
        def forks(x, y):
            child = os.fork()
            if child == 0:
                time.sleep(600)
            with open("pid", "w") as file:
                file.write(str(child))
            os._exit(7)

        ops = [op("forks", forks)]
        """,
    )
    _, results = project.check("ops.py", "--checks", "forward")
    assert "exited with status 7" in results["forks", "forward"]["reason"]
    assert eventually(lambda: has_ended(Path("pid").read_text()))


def test_prints_go_to_stderr(project):
    project.ops(
        "ops.py",
        """
        def noisy(x, y):
            print("NOISE from Python")
            os.write(1, b"NOISE from C")
            return x * y

        print("NOISE on import")
        ops = [op("noisy", noisy)]
        """,
    )
    out, err = start("--checks", "forward").communicate(timeout=60)
    assert "1 passed" in out
    assert "NOISE" not in out
    assert all(f"NOISE {source}" in err for source in ("from Python", "from C", "on import"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(project, number):
    project.ops("ops.py", HANGS)
    with start("-j1", "--checks", "forward", "--json", "report.json") as command:
        try:
            assert eventually(Path("pid").exists)
            os.killpg(command.pid, number)
            _, err = command.communicate(timeout=60)
        finally:
            command.kill()
    assert eventually(lambda: has_ended(Path("pid").read_text()))
    if number != signal.SIGKILL:
        assert command.returncode == 130
        assert re.fullmatch(r"(\[\d+ s\] .*\n)*", err)  # progress, and nothing else
        assert json.loads(Path("report.json").read_text())["complete"] is False
        assert {op for op, _ in project.results()} == {"first"}


@pytest.mark.parametrize(
    "statement", ["torch.set_grad_enabled(False)", "(mode := torch.inference_mode()).__enter__()"]
)
def test_grad_mode_turned_off_on_import_stops_nothing(project, statement):
    project.ops("ops.py", f"ops = [op('a')]\n{statement}")
    assert "3 passed" in start("-j1").communicate(timeout=120)[0]


def test_an_interrupt_during_accept_leaves_the_report(project, monkeypatch):
    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        rewrite(*arguments)

    rewrite = accept.rewrite
    monkeypatch.setattr(accept, "rewrite", interrupted)
    project.ops("ops.py", "ops = [op('a', lambda x, y: (x + 1).mul_(y))]")
    flags = ["--checks=forward", "--accept", "--reason=old", "--json=report.json"]
    assert project.run("check", "ops.py", *flags).exit_code == 130
    assert project.results()["a", "forward"]["status"] == "xfailed"


def workers_for(device, jobs=None):
    return pool.Workers(dict, None, jobs).count_for([Task("op", (), Options(device=device), None)])


def test_workers_are_bounded_on_windows(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(96), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    assert workers_for("cpu") == 96
    monkeypatch.setattr(sys, "platform", "win32")
    assert [workers_for("cpu"), workers_for("cpu", 200), workers_for("cpu", 3)] == [61, 61, 3]


def test_a_dead_workers_pipe_may_raise_as_on_windows(project, monkeypatch):
    def poll(pipe, timeout=0):
        ready = real(pipe, timeout)
        if ready and not socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM).recv(
            1, socket.MSG_PEEK
        ):
            raise BrokenPipeError(109, "The pipe has been ended")
        return ready

    real = Connection.poll
    monkeypatch.setattr(Connection, "poll", poll)
    project.ops("ops.py", "ops = [op('dies', lambda x, y: os._exit(3)), op('next')]")
    _, results = project.check("ops.py", "-j1", "--checks", "forward")
    assert [result["status"] for result in results.values()] == ["crashed", "passed"]


def test_a_spoiled_device_ends_its_worker(project):
    project.ops(
        "ops.py",
        """
        def asserted():
            raise RuntimeError("CUDA error: device-side assert triggered")

        def spoils(x, y):
            torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, asserted
            return x * y

        ops = [op("spoils", spoils), op("next")]
        """,
    )
    _, results = project.check("ops.py", "-j1", "--checks", "forward")
    assert [result["status"] for result in results.values()] == ["error", "passed"]
