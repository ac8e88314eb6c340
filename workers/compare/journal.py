"""Writes a sweep's frames as they finish, and keeps the results that its report needs."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

from workers.compare.saved import JOURNAL, Comparison, Status, badness, result_path
from workers.compare.summary import worst_frames
from workers.core.results import Result, save_result
from workers.core.storage import Closing, writing

PICTURED = 8  # the worst frames of each engine, whose results are kept
_SYNC_SECONDS = 5

JournalEntry = dict[str, Any]  # one engine on one frame, as the journal has it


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
        self._synced = time.monotonic()
        with writing(self._folder / JOURNAL):
            self._file = (self._folder / JOURNAL).open("a+b", buffering=0)
            if self._file.seek(0, os.SEEK_END):
                self._file.seek(-1, os.SEEK_END)
                if self._file.read(1) != b"\n":
                    self._file.write(b"\n")  # ends a line that was torn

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
        data = (json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n").encode()
        with writing(self._folder / JOURNAL):
            while data:
                data = data[self._file.write(data) :]
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
            for old in ousted:
                if old is not None and not self._is_kept(old):
                    for engine in range(len(verdicts)):
                        result_path(self._folder, old, engine).unlink(missing_ok=True)

    def close(self) -> None:
        with suppress(OSError), self._file:
            os.fsync(self._file.fileno())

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
