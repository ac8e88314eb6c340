"""Runs a job in a process of its own, and relays its events."""

from __future__ import annotations

import importlib
from collections.abc import Generator
from typing import Any

from workers.rpc.child import Child
from workers.rpc.serve import Server, slow_step

GRACE_SECONDS = 6  # for a cancelled job's `finally` blocks
_BACKLOG = 64


def run_in_child(job: str, request: object) -> Generator[Any, None, None]:
    """The events of `job`, which is "workers.module:generator_function"."""
    child = Child(__name__, "The job", GRACE_SECONDS)
    try:
        yield from child.request("run", _BACKLOG, job=job, request=request).events()
    finally:
        child.close()


def _run(job: str, request: object) -> Generator[Any, None, None]:
    module, _, function = job.partition(":")
    with slow_step():  # a job watches its own engines
        yield from getattr(importlib.import_module(module), function)(request)


if __name__ == "__main__":
    Server(GRACE_SECONDS).run({"run": _run})
