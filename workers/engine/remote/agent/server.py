"""What a host answers: probes, the files of graphs, and sessions."""

from __future__ import annotations

import itertools
import shutil
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from workers.backends import load_backend
from workers.backends.base import Arrays, BuildRequest, Session, Shapes
from workers.backends.checks import failing_as
from workers.core import errors
from workers.engine.remote.agent import store
from workers.rpc.serve import host_server

_SAME_TORCH = "Install the same release of PyTorch on the host as Framescope has."


class Sessions:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._open: dict[int, Session] = {}
        self._releases: dict[int, ExitStack] = {}

    def open(self, backend: str, request: BuildRequest, scratch: str | None) -> dict[str, Any]:
        """`scratch` is a folder that goes with the session."""
        runtime = load_backend(backend)
        if runtime.runs_modules:
            request = replace(request, module=partial(_load_module, request.path, request.device))
        with ExitStack() as stack:
            if scratch is not None:
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            session = runtime.open(request)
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
        store.drop_partial()


def _load_module(path: str | None, device: str) -> Any:
    import torch
    from torch.export.passes import move_to_device_pass

    with failing_as("This PyTorch cannot read the exported model", _SAME_TORCH):
        program = move_to_device_pass(torch.export.load(path), device).module()
    program.train = lambda mode=True: program  # exported in eval mode, it refuses to be told so
    program.eval = program.train
    return program


def main() -> None:
    sessions = Sessions()
    handlers: dict[str, Any] = {
        "probe": lambda backend: asdict(load_backend(backend).probe()),
        "root": lambda: store.root().as_posix(),
        "missing": store.missing,
        "append": store.append,
        "open": sessions.open,
        "prepare": sessions.prepare,
        "run": sessions.run,
        "close": sessions.close,
    }
    host_server().run(handlers, sessions.close_all)
