"""Answers requests for sessions, one at a time, over the standard streams."""

from __future__ import annotations

import itertools
import os
import queue
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from workers.backends import load_backend
from workers.backends.base import BuildRequest, Session, TensorSpec
from workers.backends.checks import failing_as
from workers.core import errors, progress
from workers.engine.remote.agent import store
from workers.rpc import wire

if TYPE_CHECKING:
    from workers.backends.base import Arrays, Shapes

ABANDONED_SECONDS = 300  # with not even a ping: the link is gone, though nothing said so
_SAME_TORCH = "Install the same release of PyTorch on the host as Framescope has."


class Sessions:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._open: dict[int, Session] = {}
        self._releases: dict[int, ExitStack] = {}

    def open(self, backend: str, fields: dict[str, Any], scratch: str | None) -> dict[str, Any]:
        """`scratch` is a folder that goes with the session."""
        runtime = load_backend(backend)
        fields["inputs"] = tuple(TensorSpec(**spec) for spec in fields["inputs"])
        if runtime.runs_modules:
            fields["module"] = lambda: _load_module(fields["path"], fields["device"])
        with ExitStack() as stack:
            if scratch is not None:
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            session = runtime.open(BuildRequest(**fields))
            stack.callback(session.close)
            number = next(self._numbers)
            self._open[number], self._releases[number] = session, stack.pop_all()
        return {"number": number, "precision": session.precision, "details": session.details()}

    def prepare(self, number: int, shapes: Shapes) -> dict[str, Any]:
        self._open[number].prepare(shapes)
        return self._open[number].details()

    def run(self, number: int, inputs: Arrays) -> tuple[Arrays, float]:
        start = time.perf_counter()
        outputs = self._open[number].run(inputs)
        return outputs, time.perf_counter() - start

    def close(self, number: int) -> None:
        del self._open[number]
        self._releases.pop(number).close()

    def close_all(self) -> None:
        for number in list(self._open):
            with suppress(errors.FramescopeError):
                self.close(number)


class Server:
    """Takes over the standard streams: whatever libraries print goes to the error stream."""

    def __init__(self) -> None:
        self._input, self._output = wire.take_standard_streams()
        self._sending = threading.Lock()
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._gone = threading.Event()
        self._silent_seconds = 0

    def run(self, handlers: dict[str, Callable[..., Any]]) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._count_silence, daemon=True).start()
        self._send("done", None)
        with progress.listening(self._report, self._gone):
            while (request := self._requests.get()) is not None:
                try:
                    self._send("done", handlers[request[0]](**request[1]))
                except Exception as error:
                    with suppress(OSError):
                        traceback.print_exc()
                    self._send("error", errors.to_plain(error))
                del request  # it may hold frames

    def _report(self, event: progress.Progress | progress.Notice) -> None:
        self._send(type(event).__name__, asdict(event))

    def _send(self, kind: str, value: object) -> None:
        with self._sending, suppress(OSError):  # if the link is gone, `_listen` ends us
            wire.write_message(self._output, (kind, value))

    def _listen(self) -> None:
        with suppress(EOFError, OSError, wire.WireError):
            while True:
                request = wire.read_message(self._input)
                self._silent_seconds = 0
                if request is not None:  # else a ping
                    self._requests.put(request)
        self._stop()

    def _count_silence(self) -> None:
        # Counted, not clocked: while a runtime holds the interpreter's lock, pings wait unread.
        while self._silent_seconds < ABANDONED_SECONDS:
            time.sleep(1)
            self._silent_seconds += 1
        self._stop()

    def _stop(self) -> None:
        self._gone.set()
        self._requests.put(None)
        time.sleep(10)
        os._exit(1)  # stuck in a library


def _load_module(path: str, device: str) -> Any:
    import torch
    from torch.export.passes import move_to_device_pass

    with failing_as("This PyTorch cannot read the exported model", _SAME_TORCH):
        program = move_to_device_pass(torch.export.load(path), device).module()
    program.train = lambda mode=True: program  # exported in eval mode, it refuses to be told so
    program.eval = program.train
    return program


def main() -> None:
    sessions = Sessions()
    try:
        Server().run(
            {
                "probe": lambda backend: asdict(load_backend(backend).probe()),
                "root": lambda: store.root().as_posix(),
                "missing": store.missing,
                "append": store.append,
                "open": sessions.open,
                "prepare": sessions.prepare,
                "run": sessions.run,
                "close": sessions.close,
            }
        )
    finally:
        sessions.close_all()
        store.drop_partial()
