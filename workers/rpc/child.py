"""A local child process that answers requests."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

from workers.core.errors import EngineCrashedError
from workers.core.paths import PACKAGE_ROOT
from workers.rpc.connection import Connection, Pending, hang_seconds

__all__ = ["Child", "Pending", "child_environment"]

FROZEN_SECONDS = 15  # with no heartbeat and no use of the CPU


def child_environment() -> dict[str, str]:
    """The environment in which `python -P` finds these very packages."""
    environment = dict(os.environ)
    if PACKAGE_ROOT.name not in ("site-packages", "dist-packages"):
        paths = [str(PACKAGE_ROOT), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


class Child(Connection):
    """Runs `python -P -m module`, which serves through `serve.Server`. Any thread may use it."""

    _remedy = "Try again to restart it; the log file has more."
    _signals = ("SIGKILL",)

    def __init__(self, module: str, label: str, grace: float = 0.5) -> None:
        self._hang_seconds = hang_seconds()
        self._cpu_seconds: dict[int, float] = {}  # by process
        super().__init__([sys.executable, "-P", "-m", module], label, grace, child_environment())

    def _hang(self, unanswered: float, silent: float) -> str:
        if unanswered > self._hang_seconds:
            return f"gave no answer for {self._hang_seconds:.0f} s"
        return "stopped responding" if silent > FROZEN_SECONDS and not self._used_cpu() else ""

    def _used_cpu(self) -> bool:
        """A library that holds the interpreter's lock silences the heartbeat, but it computes."""
        import psutil

        self._heard = self._polled
        try:
            own = psutil.Process(self.pid)
            family = [own, *own.children(recursive=True)]  # on Windows, a venv's python only waits
        except psutil.Error:
            return True  # it has ended: the reading thread will say how
        before, self._cpu_seconds, working = self._cpu_seconds, {}, False
        for process in family:
            with suppress(psutil.Error):
                status, seconds = process.status(), sum(process.cpu_times()[:2])
                self._cpu_seconds[process.pid] = seconds
                busy = seconds > before.get(process.pid, 0) or status == psutil.STATUS_DISK_SLEEP
                working |= busy and status != psutil.STATUS_STOPPED
        if working:
            self._advanced = self._heard
        return working

    def _explain_exit(self, status: int) -> EngineCrashedError:
        cause = f"ended with exit status {status}"
        if status < 0:
            name = signal.strsignal(-status) or f"signal {-status}"
            cause = f"crashed ({name}{', perhaps for lack of memory' if status == -9 else ''})"
        words = "".join(f"\n  {line}" for line in list(self._last_words)[-4:])
        return EngineCrashedError(f"{self._label} {cause}.{words}", self._remedy)
