"""The detached process that runs a run's commands in turn, and records how they ended."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from workers.training.node import processes
from workers.training.node.folder import (
    LOG,
    MARK,
    RESTART_MARK,
    RUN,
    STATUS,
    STOP,
    read_record,
    write_record,
)
from workers.training.node.usage import record_usage

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.1
_USAGE_SECONDS = 5
_CANNOT_START = 127  # as shells say it
# A script that ends its own helpers in these ways has not failed.
_DISMISSALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGPIPE")


def _adopt_orphans() -> bool:
    """Have work that a script leaves in the background become our child, instead of init's."""
    if not sys.platform.startswith("linux"):
        return False
    try:
        import ctypes

        return ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    except (ImportError, OSError, AttributeError):
        return False


class Supervisor:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._record = read_record(folder, RUN)
        self._adopts = _adopt_orphans()
        self._signalled = False
        self._spawning = threading.Lock()
        self._status: dict[str, Any] = {
            "id": self._record["id"],
            "state": "running",
            "supervisor": processes.identity(os.getpid()),
            "starts": [*read_record(folder, STATUS).get("starts", []), time.time()],
        }
        with suppress(OSError):
            self._status["log_offset"] = os.path.getsize(os.path.join(folder, LOG))
        self._environment = {
            **os.environ,
            "PYTHONUNBUFFERED": "1",
            "FRAMESCOPE_RUN_DIR": folder,
            processes.TAG: self._record["id"],
            **self._record["environment"],
        }
        if self._record["path_first"]:
            path = [self._record["path_first"], os.environ.get("PATH", os.defpath)]
            self._environment["PATH"] = os.pathsep.join(path)

    def supervise(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_signalled", True))
        done = threading.Event()
        visible = self._environment.get("CUDA_VISIBLE_DEVICES")
        watched = (self._folder, visible, done, self._spawning)
        recorder = threading.Thread(target=record_usage, args=watched, daemon=True)
        recorder.start()
        if len(self._status["starts"]) > 1:
            self._log(f"{RESTART_MARK} from {self._record['resume_from'] or 'the beginning'}")
        write_record(self._folder, STATUS, self._status)
        status: int | None = 0
        for stage in self._record["stages"]:
            self._status["stage"] = stage["label"]
            self._write_status()
            self._log(f"{MARK} {stage['label']}: {shlex.join(stage['command'])}")
            status = self._run_stage(stage["command"])
            if status != 0:
                break
        done.set()
        recorder.join(_USAGE_SECONDS)  # so that nothing writes in the folder of a run that ended
        state = {None: "stopped", 0: "finished"}.get(status, "failed")
        self._log(f"{MARK} {state.capitalize()}" + (f", with status {status}" if status else ""))
        self._status.update(state=state, exit_status=status, ended=time.time())
        for _ in range(600):  # a full disk may be why it ended, and may be cleared soon
            if self._write_status() or not os.path.isdir(self._folder):
                break
            time.sleep(1)

    def _run_stage(self, command: list[str]) -> int | None:
        """Its exit status (a signal's is negative), or None if it was stopped."""
        try:
            with open(os.path.join(self._folder, LOG), "ab") as log:
                child = subprocess.Popen(
                    command,
                    cwd=self._record["directory"],
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # a script's `kill 0` must not reach us
                )
        except OSError as error:
            self._log(f"Cannot start {error.filename or command[0]}: {error.strerror}")
            return _CANNOT_START
        while self._still_working(child):
            if self._signalled or os.path.exists(os.path.join(self._folder, STOP)):
                if not processes.end_tree(self._tree):
                    self._log(f"{MARK} Some processes outlived SIGKILL")
                self._still_working(child)  # reaps them
                return None
            time.sleep(_POLL_SECONDS)
        return child.returncode

    def _tree(self) -> list[processes.Process]:
        return processes.tree(os.getpid(), self._record["id"])

    def _still_working(self, child: subprocess.Popen[bytes]) -> bool:
        if not self._spawning.acquire(blocking=False):
            return True
        try:
            return self._reap(child)
        finally:
            self._spawning.release()

    def _reap(self, child: subprocess.Popen[bytes]) -> bool:
        """Background work that outlives a command and fails sets the command's return code."""
        if not self._adopts:
            return child.poll() is None or bool(self._tree())
        while True:
            try:
                pid, code = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            status = -os.WTERMSIG(code) if os.WIFSIGNALED(code) else os.WEXITSTATUS(code)
            dismissed = any(
                getattr(signal, name) in (-status, status - 128) for name in _DISMISSALS
            )
            if pid == child.pid or (child.returncode == 0 and not dismissed):
                child.returncode = status

    def _write_status(self) -> bool:
        with suppress(OSError):
            write_record(self._folder, STATUS, self._status)
            return True
        return False

    def _log(self, text: str) -> None:
        with suppress(OSError), open(os.path.join(self._folder, LOG), "a+b") as log:
            unended = False
            if log.tell():
                log.seek(-1, os.SEEK_END)
                unended = log.read(1) != b"\n"
            log.write(b"\n" * unended + text.encode(errors="backslashreplace") + b"\n")


def main(folder: str) -> None:
    if hasattr(os, "fork") and os.fork():
        return  # the launcher reaps this process, and is left with no child
    Supervisor(folder).supervise()
