"""Writes a sweep's frames as they finish, and keeps the results that its report needs."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.compare.object_log import OBJECTS, ObjectLines
from workers.compare.saved import JOURNAL, Comparison, Status, badness, result_path
from workers.compare.summary import worst_frames
from workers.core.results import Result, save_result
from workers.core.storage import Closing, writing

PICTURED = 8  # the worst frames of each engine, whose results are kept
_SYNC_SECONDS = 5

JournalEntry = dict[str, Any]  # one engine on one frame, as the journal has it


class _Lines(Closing):
    """A file of JSON lines that is only ever appended to."""

    def __init__(self, path: Path) -> None:
        self._path, self._synced = path, time.monotonic()
        with writing(path):
            self._file = path.open("a+b", buffering=0)
            if self._file.seek(0, os.SEEK_END):
                self._file.seek(-1, os.SEEK_END)
                if self._file.read(1) != b"\n":
                    self._file.write(b"\n")  # ends a line that was torn

    def add(self, lines: Iterable[dict[str, Any]]) -> None:
        texts = (json.dumps(line, separators=(",", ":"), allow_nan=False) for line in lines)
        data = "".join(f"{text}\n" for text in texts).encode()
        with writing(self._path):
            while data:
                data = data[self._file.write(data) :]
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    def close(self) -> None:
        with suppress(OSError), self._file:
            os.fsync(self._file.fileno())


class Journal(Closing):
    """The caller holds the comparison's lock."""

    def __init__(self, comparison: Comparison, pinned: Container[int]) -> None:
        self._folder = comparison.entry.folder
        self._pinned = pinned  # samples whose results are kept, however well they agree
        self._worst = [
            {int(n): float(comparison.badness[n, engine]) for n in worst[~unread][:PICTURED]}
            for engine in range(len(comparison.engines))
            for worst in [worst_frames(comparison, engine)]
            for unread in [comparison.unread[worst, engine]]
        ]
        self._plan, self._object_lines = comparison.plan, ObjectLines()
        self._frames = _Lines(self._folder / JOURNAL)
        self._objects = _Lines(self._folder / OBJECTS) if self._plan.definition.tracking else None

    def add(
        self,
        number: int,
        seconds: float | None,
        file: str | None,
        verdicts: Sequence[JournalEntry | None],
        results: Sequence[Result | None],
        *,
        unread: bool,
    ) -> None:
        """An `unread` sample has no results, so it pushes out none that are kept."""
        ousted = [] if unread else [self._rank(number, *found) for found in enumerate(verdicts)]
        if self._is_kept(number):
            for engine, result in enumerate(results):
                if result is not None:
                    save_result(result_path(self._folder, number, engine), result, durable=False)
        line = {"sample": number, "time": seconds, "file": file, "engines": verdicts}
        line |= {"unread": True} if unread else {}
        self._log_objects(number, results)  # first, so that a finished frame always has them
        self._frames.add([line])
        with writing(self._folder / JOURNAL):
            for old in ousted:
                if old is not None and not self._is_kept(old):
                    for engine in range(len(verdicts)):
                        result_path(self._folder, old, engine).unlink(missing_ok=True)

    def close(self) -> None:
        if self._objects is not None:
            self._objects.close()
        self._frames.close()

    def _log_objects(self, number: int, results: Sequence[Result | None]) -> None:
        if self._objects is None or (tracking := self._plan.definition.tracking) is None:
            return
        self._objects.add(
            line
            for engine, result in enumerate(results)
            if result is not None
            for kept in [tracking.condense(result, self._plan.threshold)]
            for line in self._object_lines.of(number, engine, kept)
        )

    def _rank(self, number: int, engine: int, verdict: JournalEntry | None) -> int | None:
        """Enter a frame among an engine's worst. Returns the one that it pushes out."""
        status = Status[verdict["status"].upper()] if verdict else Status.PENDING
        if not verdict or not (status == Status.FAILED or (engine and status == Status.JUDGED)):
            return None
        worst = self._worst[engine]
        worst[number] = badness(verdict)
        if len(worst) <= PICTURED:
            return None
        best = min(worst, key=lambda sample: (worst[sample], -sample))
        del worst[best]
        return None if best == number else best

    def _is_kept(self, number: int) -> bool:
        return number in self._pinned or any(number in worst for worst in self._worst)
