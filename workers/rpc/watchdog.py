"""Shows that the host is alive, and ends everything there once the link is gone.

It is a process of its own, because a runtime may hold the interpreter's lock for minutes.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress

HEARTBEAT = b"\0\n"  # on the error stream, once a second
_GRACE_SECONDS = 3  # for the server to release its devices in order


def stand_guard() -> None:
    """Fork. Only the child returns, as the leader of a process group of its own."""
    if not hasattr(os, "fork"):
        return  # the server's own heartbeat must do
    server = os.fork()
    if not server:
        os.setpgid(0, 0)
        return
    os.close(1)
    status = None
    try:
        for ending in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(ending, lambda *_: sys.exit())
        status = _watch(server)
    finally:
        with suppress(OSError):
            os.killpg(server, signal.SIGKILL)  # with any compiler that it started
        if status is not None and os.WIFSIGNALED(status):
            os.write(2, f"\n{signal.strsignal(os.WTERMSIG(status))}\n".encode())
        os._exit(os.WEXITSTATUS(status) if status is not None and os.WIFEXITED(status) else 1)


def _watch(server: int) -> int | None:
    """The server's wait status, or None if it has outlived the link."""
    link = select.poll()
    link.register(0, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    deadline, next_beat = float("inf"), 0.0
    while (now := time.monotonic()) < deadline:
        ended, status = os.waitpid(server, os.WNOHANG)
        if ended:
            return status
        if now >= next_beat:
            next_beat = now + 1
            with suppress(OSError):
                os.write(2, HEARTBEAT)
        if link.poll(100):
            deadline = min(deadline, now + _GRACE_SECONDS)
            time.sleep(0.01)
    return None
