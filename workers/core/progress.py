"""Progress and cancellation for whatever job the calling thread is running.

Deep code calls `report` and `check_cancelled` without being handed anything. Whoever drives the
job listens through `listening`. Runs on Python 3.8: remote hosts receive this file.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from workers.core.errors import CancelledError

SECONDS = "seconds"  # as a unit: the job itself reckons the time left, over all of its stages


@dataclass(frozen=True)
class Progress:
    """How far a stage has come. Displays work out the rate and the time left."""

    stage: str
    done: float = 0
    total: float = 0  # 0 when unknown
    unit: str = "frames"
    left: float | None = None  # seconds for the whole job, if it reckons them itself


@dataclass(frozen=True)
class Notice:
    """Something that the user should read. `failed` marks input that could not be used."""

    text: str
    failed: bool = False


_listener: ContextVar[tuple[Callable[[Progress | Notice], None], threading.Event] | None] = (
    ContextVar("listener", default=None)
)


@contextmanager
def listening(
    sink: Callable[[Progress | Notice], None], cancel: threading.Event | None = None
) -> Iterator[None]:
    """Send this thread's reports to `sink`; setting `cancel` stops it at the next check.

    With no `cancel`, whatever could stop the thread before still does.
    """
    if cancel is None:
        outer = _listener.get()
        cancel = outer[1] if outer else threading.Event()
    token = _listener.set((sink, cancel))
    try:
        yield
    finally:
        _listener.reset(token)


def perform(work: Callable[[], Any], sink: Callable[[Any], None], cancel: threading.Event) -> Any:
    """Call `work` while listening. If it returns a generator, the items go to `sink` too."""
    with listening(sink, cancel):
        check_cancelled()
        value = work()
        if not isinstance(value, Generator):
            return value
        with closing(value):
            for event in value:
                sink(event)
                check_cancelled()
        return None


def report(event: Progress | Notice) -> None:
    listener = _listener.get()
    if listener is not None:
        listener[0](event)


def is_cancelled() -> bool:
    listener = _listener.get()
    return listener is not None and listener[1].is_set()


def check_cancelled() -> None:
    if is_cancelled():
        raise CancelledError
