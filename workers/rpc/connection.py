"""Requests to a process that runs `serve.Server`. Its crash or hang is an error, never ours."""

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
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from typing import IO, Any

from workers.core import errors, progress
from workers.core.settings import number_from_environment
from workers.rpc import records, wire
from workers.rpc.watchdog import HEARTBEAT

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_PING_SECONDS = 5
_PING = {"id": 0, "operation": "cancel"}  # no request has this number
_AWAY_SECONDS = 10  # between two polls: it was we who stood still, as after Ctrl+Z
_PIPE_BYTES = 1 << 20


def hang_seconds() -> float:
    """How long one request may go without a word, builds and downloads apart."""
    return number_from_environment("FRAMESCOPE_ENGINE_TIMEOUT", 180) or math.inf


class Pending:
    """A request whose answer has not been taken yet."""

    def __init__(self, connection: Connection, number: int, backlog: int) -> None:
        self.answered = False
        self._connection = connection
        self._number = number
        self._messages: queue.Queue[tuple[str, Any]] = queue.Queue(backlog)
        self._abandoned = False

    def result(self, *, cancellable: bool = True) -> Any:
        """Wait for the answer, passing on the server's progress."""
        events = self.events(cancellable=cancellable)
        try:
            while True:
                progress.report(next(events))
        except StopIteration as end:
            return end.value

    def events(self, *, cancellable: bool = True) -> Generator[Any, None, Any]:
        """What the server yields and reports; then its answer, as the return value."""
        try:
            while True:
                if cancellable:
                    progress.check_cancelled()
                try:
                    kind, value = self._messages.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    failure = self._connection.failure()
                    if failure is not None and self._messages.empty():
                        raise failure from None
                    continue
                if kind != "event":
                    break
                yield value
        except BaseException:
            self.cancel()
            raise
        self.answered = True
        if kind == "error":
            raise errors.from_plain(value)
        return value

    def cancel(self) -> None:
        self._abandoned = True
        self._connection.send({"id": self._number, "operation": "cancel"})

    def deliver(self, kind: str, value: Any) -> None:
        """Called by the reading thread. A full backlog holds the server back."""
        while not self._abandoned and not self._connection.closed:
            with suppress(queue.Full):
                self._messages.put((kind, value), timeout=_POLL_SECONDS)
                return


class Connection(ABC):
    """Threads do the pipes' blocking work, so that a wait can time out or be cancelled."""

    _remedy: str
    _signals: tuple[str, ...]  # that end the process, tried in turn
    _restore = staticmethod(records.restore)

    def __init__(
        self, command: list[str], label: str, grace: float, env: dict[str, str] | None = None
    ) -> None:
        self.closed = False
        self._label = label
        self._grace = grace
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._outbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._last_words: deque[str] = deque(maxlen=50)
        self._failure: errors.EngineError | None = None
        self._polled = self._heard = self._advanced = time.monotonic()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,  # Ctrl+C reaches us alone, and we stop it in order
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # so too on Windows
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

    def failure(self) -> errors.EngineError | None:
        """Why no more answers will come. Ends the process if it has hung."""
        now = time.monotonic()
        if now - self._polled > _AWAY_SECONDS:
            self._heard = self._advanced = now
        self._polled = now
        if not self._failure and (cause := self._hang(now - self._advanced, now - self._heard)):
            self._kill(cause)
        return self._failure

    def close(self, idle_grace: float = 5) -> None:
        """Ask it to end, by ending its input, and use force after the grace period."""
        self.closed = True
        self._outbox.put(None)
        if not self._ends_in(self._grace if self._pending else max(self._grace, idle_grace)):
            self._kill("was closed")
            self._process.wait()
        for thread in (self._writer, self._reader):
            thread.join(2)

    @abstractmethod
    def _hang(self, unanswered: float, silent: float) -> str:
        """How it has hung, if it has, from the seconds with no progress and with no heartbeat."""

    @abstractmethod
    def _explain_exit(self, status: int) -> errors.EngineError:
        """The error for a process that ended by itself."""

    def _ends_in(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _kill(self, cause: str) -> None:
        failure = errors.EngineCrashedError(f"{self._label} {cause}.", self._remedy)
        self._failure = self._failure or failure
        for name in self._signals:
            with suppress(OSError):
                if not hasattr(os, "killpg"):
                    self._process.kill()
                elif self._process.poll() is None:
                    os.killpg(self.pid, getattr(signal, name))  # with its compilers and the like
            self._ends_in(2)

    def _write(self, stream: IO[bytes]) -> None:
        _widen(stream)
        with suppress(OSError), stream:
            while (message := self._next_message()) is not None:
                try:
                    wire.write_message(stream, message, records.flatten)
                except TypeError as error:
                    self._pending.pop(message["id"]).deliver("error", errors.to_plain(error))
                del message  # it may hold frames

    def _next_message(self) -> dict[str, Any] | None:
        try:
            return self._outbox.get(timeout=_PING_SECONDS)
        except queue.Empty:
            return _PING

    def _log(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(4000):
                if line.endswith(HEARTBEAT):
                    self._heard = time.monotonic()
                if text := line.removesuffix(HEARTBEAT).decode(errors="replace").rstrip():
                    self._last_words.append(text[:300])
                    log.info("[%s, %d] %s", self._label, self.pid, text)

    def _read(self, stream: IO[bytes]) -> None:
        _widen(stream)
        try:
            with stream:
                while True:
                    self._route(*wire.read_message(stream, self._restore))
        except (EOFError, OSError):
            if not self._ends_in(10):
                self._kill("closed its pipe")
        except Exception as error:
            self._kill(f"sent something unreadable ({error})")
        self._outbox.put(None)
        self._logger.join(1)
        if self.closed:
            self._kill("was closed")
        self._failure = self._failure or self._explain_exit(self._process.wait())

    def _route(self, number: int, kind: str, value: Any) -> None:
        self._heard = time.monotonic()
        if kind != "alive" or value:
            self._advanced = self._heard
        if kind != "alive":
            pending = self._pending[number] if kind == "event" else self._pending.pop(number)
            pending.deliver(kind, value)
            self._heard = self._advanced = time.monotonic()  # we may have been the slow side


def _widen(pipe: IO[bytes]) -> None:
    """Frames cross a larger pipe in fewer switches between processes."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
