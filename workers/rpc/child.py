"""A child process that answers requests. Its crash or hang becomes an error, never ours."""

from __future__ import annotations

import itertools
import logging
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from typing import IO, Any

from workers.core import errors, progress
from workers.core.paths import PACKAGE_ROOT
from workers.core.settings import number_from_environment
from workers.rpc import records, wire

log = logging.getLogger(__name__)

FROZEN_SECONDS = 15  # with no heartbeat and no use of the CPU
_POLL_SECONDS = 0.05
_AWAY_SECONDS = 10  # between two polls: it was we who stood still, as after Ctrl+Z
_PIPE_BYTES = 1 << 20


def hang_seconds() -> float:
    """How long one request may go without a word, builds and downloads apart."""
    return number_from_environment("FRAMESCOPE_ENGINE_TIMEOUT", 180) or math.inf


def child_environment() -> dict[str, str]:
    """The environment in which `python -P` finds these very packages."""
    environment = dict(os.environ)
    if PACKAGE_ROOT.name not in ("site-packages", "dist-packages"):
        paths = [str(PACKAGE_ROOT), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


class Pending:
    """A request whose answer has not been taken yet."""

    def __init__(self, child: Child, number: int, backlog: int) -> None:
        self._child = child
        self._number = number
        self._messages: queue.Queue[tuple[str, Any]] = queue.Queue(backlog)
        self._abandoned = False

    def result(self) -> Any:
        """Wait for the answer, passing on the child's progress."""
        events = self.events()
        try:
            while True:
                progress.report(next(events))
        except StopIteration as end:
            return end.value

    def events(self) -> Generator[Any, None, Any]:
        """What the child yields and reports; then its answer, as the return value."""
        try:
            while True:
                progress.check_cancelled()
                try:
                    kind, value = self._messages.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    failure = self._child.failure()
                    if failure is not None and self._messages.empty():
                        raise failure from None
                    continue
                if kind != "event":
                    break
                yield value
        except BaseException:
            self.cancel()
            raise
        if kind == "error":
            raise errors.from_plain(value)
        return value

    def cancel(self) -> None:
        self._abandoned = True
        self._child.send({"id": self._number, "operation": "cancel"})

    def deliver(self, kind: str, value: Any) -> None:
        """Called by the child's reading thread. A full backlog holds the child back."""
        while not self._abandoned and not self._child.closed:
            with suppress(queue.Full):
                self._messages.put((kind, value), timeout=_POLL_SECONDS)
                return


class Child:
    """Runs `python -P -m module`, which serves through `serve.Server`. Any thread may use it."""

    def __init__(self, module: str, label: str, grace: float = 0.5) -> None:
        self.closed = False
        self._label = label
        self._grace = grace
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._outbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._last_words: deque[str] = deque(maxlen=4)
        self._failure: errors.FramescopeError | None = None
        self._cause = ""
        self._hang_seconds = hang_seconds()
        self._polled = self._heard = self._advanced = time.monotonic()
        self._cpu_seconds = 0.0
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=child_environment(),
            start_new_session=True,  # Ctrl+C reaches us alone, and we stop it in order
        )
        self.pid = self._process.pid
        self._writer, self._logger, self._reader = (
            threading.Thread(target=work, args=(stream,), name=f"{label} pipe", daemon=True)
            for work, stream in (
                (self._write, self._process.stdin),
                (self._log, self._process.stderr),
                (self._read, self._process.stdout),
            )
        )
        for thread in (self._writer, self._logger, self._reader):
            thread.start()

    @property
    def alive(self) -> bool:
        return not self.closed and self._failure is None and self._process.poll() is None

    def request(self, operation: str, backlog: int = 0, /, **arguments: Any) -> Pending:
        number = next(self._numbers)
        if not self._pending:
            self._advanced = time.monotonic()
        pending = self._pending[number] = Pending(self, number, backlog)
        self.send({"id": number, "operation": operation, "arguments": arguments})
        return pending

    def send(self, message: dict[str, Any]) -> None:
        self._outbox.put(message)

    def failure(self) -> errors.FramescopeError | None:
        """Why no more answers will come. Ends the child if it has hung."""
        now = time.monotonic()
        if now - self._polled > _AWAY_SECONDS:
            self._heard = self._advanced = now
        self._polled = now
        if self._failure is None and not self._cause:
            if now - self._advanced > self._hang_seconds:
                self._kill(f"gave no answer for {self._hang_seconds:.0f} s")
            elif now - self._heard > FROZEN_SECONDS and not self._used_cpu():
                self._kill("stopped responding")
        return self._failure

    def close(self) -> None:
        """Ask it to end, and use force after the grace period."""
        self.closed = True
        self._outbox.put(None)
        try:
            self._process.wait(self._grace if self._pending else max(self._grace, 5))
        except subprocess.TimeoutExpired:
            self._kill("was closed")
            self._process.wait()
        for thread in (self._writer, self._reader):
            thread.join(2)

    def _kill(self, cause: str) -> None:
        self._cause = self._cause or cause
        with suppress(OSError):
            if self._process.poll() is None and hasattr(os, "killpg"):
                os.killpg(self.pid, signal.SIGKILL)  # with its compilers and ssh clients
            self._process.kill()

    def _used_cpu(self) -> bool:
        """A library that holds the interpreter's lock silences the heartbeat, but it computes."""
        import psutil

        self._heard = time.monotonic()
        try:
            process = psutil.Process(self.pid)
            status, seconds = process.status(), sum(process.cpu_times()[:2])
        except psutil.Error:
            return True  # it has ended: the reading thread will say how
        before, self._cpu_seconds = self._cpu_seconds, seconds
        working = seconds > before or status == psutil.STATUS_DISK_SLEEP
        if working:
            self._advanced = self._heard
        return working and status != psutil.STATUS_STOPPED

    def _write(self, stream: IO[bytes]) -> None:
        _widen(stream)
        with suppress(OSError), stream:
            while (message := self._outbox.get()) is not None:
                try:
                    wire.write_message(stream, message, records.flatten)
                except TypeError as error:
                    self._pending.pop(message["id"]).deliver("error", errors.to_plain(error))
                del message  # it may hold frames

    def _log(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(4000):
                if text := line.decode(errors="replace").rstrip():
                    self._last_words.append(text[:300])
                    log.info("[%d] %s", self.pid, text)

    def _read(self, stream: IO[bytes]) -> None:
        _widen(stream)
        try:
            with stream:
                while True:
                    self._route(*wire.read_message(stream, records.restore))
        except EOFError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            if self._process.returncode is None:
                self._kill("closed its pipe")
        except Exception as error:
            self._kill(f"sent something unreadable ({error})")
        self._outbox.put(None)
        self._logger.join(1)
        cause = self._cause or ("was closed" if self.closed else _ending(self._process.wait()))
        words = "".join(f"\n  {line}" for line in self._last_words) if not self._cause else ""
        self._failure = errors.EngineCrashedError(
            f"{self._label} {cause}.{words}", "Try again to restart it; the log file has more."
        )

    def _route(self, number: int, kind: str, value: Any) -> None:
        self._heard = time.monotonic()
        if kind != "alive" or value:
            self._advanced = self._heard
        if kind != "alive":
            self._pending[number].deliver(kind, value)
            self._heard = self._advanced = time.monotonic()  # we may have been the slow side
            if kind != "event":
                del self._pending[number]


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with exit status {status}"
    name = signal.strsignal(-status) or f"signal {-status}"
    return f"crashed ({name}{', perhaps for lack of memory' if status == -9 else ''})"


def _widen(pipe: IO[bytes]) -> None:
    """Frames cross a larger pipe in fewer switches between processes."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
