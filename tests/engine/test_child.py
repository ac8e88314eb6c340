import os
import signal
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from tests.support import REPOSITORY
from tests.support.comparing import colour_card
from tests.support.processes import wait_until_ended
from workers.core.errors import EngineCrashedError, InputError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.client import Engine
from workers.models.requests import Predict
from workers.rpc import child, connection
from workers.rpc import job as job_child
from workers.rpc.job import run_in_child

JOBS = "tests.engine.jobs_for_tests"
IMAGE = np.zeros((8, 8, 3), np.uint8)


def test_events_and_errors_cross_despite_printing():
    seen = []
    with pytest.raises(InputError) as caught:
        seen.extend(run_in_child(f"{JOBS}:chatty", 500))
    assert seen == list(range(500))
    assert caught.value.remedy == "Mend it."


def test_a_crash_is_an_error_that_names_the_signal():
    with pytest.raises(EngineCrashedError, match="Abort"):
        list(run_in_child(f"{JOBS}:crash", None))


def test_closing_a_job_lets_it_finish_up(tmp_path):
    events = run_in_child(f"{JOBS}:endless", tmp_path / "mark")
    pid = next(events)
    events.close()
    assert (tmp_path / "mark").exists() and not psutil.pid_exists(pid)


def test_a_stuck_job_is_ended_by_force(monkeypatch):
    monkeypatch.setattr(job_child, "GRACE_SECONDS", 0.2)
    events = run_in_child(f"{JOBS}:stuck", None)
    pid = next(events)
    events.close()
    assert not psutil.pid_exists(pid)


def test_a_child_does_not_outlive_a_killed_parent(tmp_path):
    script = (
        "from workers.rpc.job import run_in_child\n"
        f"for pid in run_in_child('{JOBS}:endless', {str(tmp_path / 'mark')!r}):\n"
        "    print(pid, flush=True)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=REPOSITORY
    ) as p:
        job = psutil.Process(int(p.stdout.readline()))
        p.kill()
    wait_until_ended([job])
    assert (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("fault", "words"), [(signal.SIGKILL, "crashed"), (signal.SIGSTOP, "stopped responding")]
)
def test_an_engine_restarts_after_a_crash_or_a_hang(fault, words, tmp_path, monkeypatch):
    model = ModelSpec("segment", str(colour_card(tmp_path)))
    with Engine(model, EngineSpec("onnxruntime")) as engine:
        before = engine.predict([IMAGE]).value[0].classes
        os.kill(engine.pid, signal.SIGSTOP)
        pending = engine.submit(Predict([IMAGE]))
        os.kill(engine.pid, fault)
        with monkeypatch.context() as patch, pytest.raises(EngineCrashedError, match=words):
            if fault == signal.SIGSTOP:
                patch.setattr(child, "FROZEN_SECONDS", 0.3)
            pending.result()
        np.testing.assert_array_equal(engine.predict([IMAGE]).value[0].classes, before)


@pytest.mark.parametrize(("step", "hung"), [(1, True), (1000, False)])
def test_silence_is_a_hang_unless_the_parent_itself_was_suspended(step, hung, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(connection, "time", clock)
    monkeypatch.setenv("FRAMESCOPE_ENGINE_TIMEOUT", "5")
    monkeypatch.setattr(child.Child, "_route", lambda *_: None)  # nothing is heard from it
    process = child.Child(job_child.__name__, "The job", grace=0)
    pending = process.request("run", job=f"{JOBS}:stuck", request=None)
    for _ in range(6):
        clock.now += step
        process.failure()
    process.close()
    with pytest.raises(EngineCrashedError, match="no answer for 5 s" if hung else "was closed"):
        pending.result()


def test_a_busy_child_behind_a_launcher_is_not_taken_for_hung(tmp_path, monkeypatch):
    """On Windows, a venv's python.exe starts the real one, and then only waits."""
    (launcher := tmp_path / "python").write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    with closing(child.Child(job_child.__name__, "The job")) as process:
        process.request("hello").result()
        monkeypatch.setattr(child, "FROZEN_SECONDS", 0.5)
        (pid,) = process.request("run", job=f"{JOBS}:holds_the_lock", request=1.5).events()
        assert pid != process.pid


def test_on_windows_a_child_gets_a_group_that_ctrl_c_does_not_reach(monkeypatch):
    start, asked = subprocess.Popen, []

    def as_on_windows(command, creationflags=0, **options):
        asked.append(creationflags)
        return start(command, **options)

    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "Popen", as_on_windows)
    child.Child(job_child.__name__, "The job").close()
    assert asked == [0x200]


def test_children_ignore_a_workers_module_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "workers.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    events = run_in_child(f"{JOBS}:chatty", 1)
    assert next(events) == 0
    events.close()
