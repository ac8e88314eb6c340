"""One connection to a host's session server."""

from __future__ import annotations

import functools
import json
import logging
import math
import queue
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from workers.core import errors, host_python, progress
from workers.core.hosts import Host
from workers.core.paths import PACKAGE_ROOT
from workers.engine.remote.agent.watchdog import HEARTBEAT
from workers.rpc import wire
from workers.rpc.child import hang_seconds

log = logging.getLogger(__name__)

START_SECONDS = 120  # a login and a set-up line can be slow
SILENT_SECONDS = 20  # with no heartbeat
_PING_SECONDS = 5
_POLL_SECONDS = 0.1
_SENT = (
    "__init__.py",
    "core/errors.py",
    "core/progress.py",
    "rpc/wire.py",
    "engine/remote/agent/*.py",
    "backends/**/*.py",
)
_EVENTS = {"Progress": progress.Progress, "Notice": progress.Notice}
_END = object()


@functools.cache
def sources() -> dict[str, str]:
    """The modules that a host receives, by name."""
    found = dict.fromkeys(
        ("workers.core", "workers.rpc", "workers.engine", "workers.engine.remote"), ""
    )
    for pattern in _SENT:
        for path in sorted((PACKAGE_ROOT / "workers").glob(pattern)):
            name = ".".join(path.relative_to(PACKAGE_ROOT).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = path.read_text("utf-8")
    return found


class Link:
    """One thread at a time makes requests. Any failure of the link itself closes it for good."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._started = self._closed = False
        self._outbox: queue.Queue[Any] = queue.Queue()
        self._inbox: queue.Queue[Any] = queue.Queue()
        self._complaints: deque[bytes] = deque(maxlen=50)
        self._heard = time.monotonic()
        self._process = host_python.start_python(
            host, sources()["workers.engine.remote.agent.boot"]
        )
        self._writer, self._reader, self._logger = (
            threading.Thread(target=work, name=f"{host.name} link", daemon=True)
            for work in (self._write, self._read, self._log)
        )
        for thread in (self._writer, self._reader, self._logger):
            thread.start()
        self._answer(START_SECONDS)
        self._started = True

    @property
    def alive(self) -> bool:
        return not self._closed and self._reader.is_alive()

    def request(self, operation: str, patience: float = math.inf, /, **arguments: Any) -> Any:
        """Work that may take long. Cancelling it closes the link, which stops it for sure."""
        self._outbox.put((operation, arguments))
        return self._answer(patience)

    def quick_request(self, operation: str, /, **arguments: Any) -> Any:
        """Work that is waited for even if cancelled, so that the sessions stay open."""
        self._outbox.put((operation, arguments))
        return self._answer(hang_seconds(), cancellable=False)

    def close(self, grace: float = 5) -> None:
        """The end of its input is what stops the far side."""
        self._closed = True
        self._outbox.put(_END)
        for force in (False, True):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
                break
            host_python.stop_python(self._process, force=force)
            grace = 2
        self._process.wait()
        for thread in (self._writer, self._reader, self._logger):
            thread.join(1)

    def _answer(self, patience: float, cancellable: bool = True) -> Any:
        self._heard = asked = time.monotonic()
        try:
            while True:
                if cancellable:
                    progress.check_cancelled()
                try:
                    message = self._inbox.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    self._check_pulse(asked, patience)
                    continue
                if message is _END:
                    raise self._failure()
                kind, value = message
                if kind not in _EVENTS:
                    break
                progress.report(_EVENTS[kind](**value))
        except BaseException:
            self.close(grace=0.5)
            raise
        if kind == "error":
            raise errors.from_plain(
                {**value, "message": f"On {self.host.name}: {value['message']}"}
            )
        return value

    def _check_pulse(self, asked: float, patience: float) -> None:
        now = time.monotonic()
        if now - asked > patience:
            raise host_python.no_answer(self.host, patience)
        if self._started and now - self._heard > SILENT_SECONDS:
            time.sleep(1)  # this process may have been the one that was held up
            if self._heard < now:
                raise host_python.no_answer(self.host, SILENT_SECONDS)

    def _failure(self) -> errors.EngineError:
        self.close()
        said = b"".join(self._complaints).decode(errors="replace")
        explain = host_python.ended_early if self._started else host_python.cannot_start
        return explain(self.host, self._process.returncode, said)

    def _write(self) -> None:
        stream = self._process.stdin
        assert stream is not None
        code = json.dumps(sources()).encode()
        with suppress(OSError), stream:
            stream.write(b"%010d%s" % (len(code), code))
            stream.flush()
            while True:
                try:
                    message = self._outbox.get(timeout=_PING_SECONDS)
                except queue.Empty:
                    message = None
                if message is _END:
                    return
                wire.write_message(stream, message)

    def _read(self) -> None:
        stream = self._process.stdout
        assert stream is not None
        try:
            with stream:
                if host_python.skip_banner(stream):
                    while True:
                        self._inbox.put(wire.read_message(stream))
        except (EOFError, OSError):
            pass
        except wire.WireError as error:
            self._complaints.append(f"\n{error.message}".encode())
        finally:
            self._inbox.put(_END)

    def _log(self) -> None:
        stream: Any = self._process.stderr
        with stream:
            while data := stream.read1(4096):
                self._heard = time.monotonic()
                if said := data.replace(HEARTBEAT, b""):
                    self._complaints.append(said)
                    log.info("[%s] %s", self.host.name, said.decode(errors="replace").rstrip())
