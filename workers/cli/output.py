"""Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import rich.progress
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from workers.core.progress import SECONDS, Notice, Progress, listening
from workers.core.text import duration

_LOG_INTERVAL = 10  # seconds between progress lines where there is no terminal


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


class Reporter:
    """Shows what the work inside its `with` block reports.

    If some input failed, the block ends with exit status 1: print the results inside it, after
    `follow` has ended.
    """

    def __init__(self) -> None:
        self.failed = False
        self._stack = ExitStack()
        self._bar: rich.progress.Progress | None = None
        self._stage = self._said = ""
        self._logged = 0.0
        self._reckoned = False  # the job tells the time left, so the bar does not

    def __enter__(self) -> Self:
        self._stack.enter_context(listening(self.show))
        self._stack.callback(self.clear)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stack.close()
        if kind is None and self.failed:
            raise typer.Exit(1)

    def follow(self, events: Iterable[Any]) -> Iterator[Any]:
        """Show a job's progress and notices, and yield its other events."""
        for event in events:
            if isinstance(event, Progress | Notice):
                self.show(event)
            else:
                yield event
        self.clear()

    def show(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.failed |= event.failed
            if event.failed or event.text != self._said:  # each engine may tell the same
                say(event.text)
            self._said = event.text
        elif sys.stderr.isatty():
            self._draw(event)
        elif event.stage != self._stage or time.monotonic() - self._logged > _LOG_INTERVAL:
            self._stage, self._logged = event.stage, time.monotonic()
            say(f"{event.stage} {_count(event)}".strip())

    def clear(self) -> None:
        """Take the bar off the terminal."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _draw(self, event: Progress) -> None:
        reckoned = event.unit == SECONDS or event.left is not None
        if self._bar is None or (event.stage, reckoned) != (self._stage, self._reckoned):
            self.clear()
            self._stage, self._reckoned = event.stage, reckoned
            self._bar = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(),
                rich.progress.TextColumn("{task.fields[count]}", markup=False),
                *([] if reckoned else [rich.progress.TimeRemainingColumn()]),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bar.add_task(event.stage, total=None, count="")
            self._bar.start()
        task = self._bar.task_ids[0]
        self._bar.update(task, completed=event.done, total=event.total or None, count=_count(event))


def _count(event: Progress) -> str:
    if event.unit == SECONDS:
        return f"(about {duration(event.total - event.done)} left in all)"
    count = f"{event.done:,.0f} / {event.total:,.0f} {event.unit}" if event.total else ""
    return count if event.left is None else f"{count} (about {duration(event.left)} left in all)"


def plain(value: Any) -> Any:
    """JSON has no infinity or NaN: they become "inf", "-inf" and null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return str(value) if isinstance(value, Path) else value
