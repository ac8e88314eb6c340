"""The far side of a `Connection`: answers requests, in order, over the standard streams."""

from __future__ import annotations

import math
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from workers.core import errors, progress
from workers.rpc import records, wire

HEARTBEAT_SECONDS = 1.0
_slow_steps: list[None] = []


@contextmanager
def slow_step() -> Iterator[None]:
    """Marks work that may rightly take very long, so that the parent sees no hang in it."""
    _slow_steps.append(None)
    try:
        yield
    finally:
        _slow_steps.pop()


class Server:
    """Takes over the standard streams: whatever libraries print goes to the parent's log."""

    def __init__(self, grace: float, abandoned_seconds: float = math.inf) -> None:
        """It ends `grace` seconds after its input does, or after so long with not even a ping."""
        self._grace = grace
        self._abandoned_seconds = abandoned_seconds
        self._silent_seconds = 0
        self._input, self._output = wire.take_standard_streams()
        self._sending = threading.Lock()
        self._requests: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._stops: dict[int, threading.Event] = {}

    def run(
        self, handlers: Mapping[str, Callable[..., Any]], finish: Callable[[], None] = lambda: None
    ) -> NoReturn:
        """Serve until the parent closes the pipe or dies."""
        handlers = {"hello": lambda: None, **handlers}
        for work in (self._listen, self._beat, self._count_silence):
            threading.Thread(target=work, daemon=True).start()
        while (request := self._requests.get()) is not None:
            self._answer(request["id"], handlers[request["operation"]], request["arguments"])
            del request  # it may hold frames
        finish()
        sys.exit(0)

    def _answer(self, number: int, handler: Callable[..., Any], arguments: dict[str, Any]) -> None:
        def post(event: object) -> None:
            self._send(number, "event", event)

        try:
            value = progress.perform(lambda: handler(**arguments), post, self._stops[number])
            self._send(number, "done", value)
        except Exception as error:
            if not isinstance(error, errors.CancelledError):
                with suppress(OSError):
                    traceback.print_exc()
            self._send(number, "error", errors.to_plain(error))
        finally:
            del self._stops[number]

    def _send(self, number: int, kind: str, value: object) -> None:
        with self._sending, suppress(OSError):  # if the parent is gone, `_listen` ends us
            wire.write_message(self._output, (number, kind, value), records.flatten)

    def _listen(self) -> None:
        try:
            while True:
                self._accept(wire.read_message(self._input, records.restore))
        except (EOFError, OSError):
            pass
        except Exception:
            traceback.print_exc()
        self._stop()

    def _count_silence(self) -> None:
        # Counted, not clocked: while a runtime holds the interpreter's lock, pings wait unread.
        while self._silent_seconds < self._abandoned_seconds:
            time.sleep(1)
            self._silent_seconds += 1
        self._stop()

    def _stop(self) -> None:
        for stop in list(self._stops.values()):
            stop.set()
        self._requests.put(None)
        time.sleep(self._grace)
        os._exit(1)  # stuck in a library, with nobody left to end us

    def _accept(self, request: dict[str, Any]) -> None:
        self._silent_seconds = 0
        if request["operation"] != "cancel":
            self._stops[request["id"]] = threading.Event()
            self._requests.put(request)
        elif (stop := self._stops.get(request["id"])) is not None:
            stop.set()

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            self._send(0, "alive", bool(_slow_steps))


def host_server() -> Server:
    """The server behind a `Link`. A network can go silent without closing its input."""
    return Server(grace=10, abandoned_seconds=300)
