"""Steps, and the time left for the whole run, while it is still downloading and building."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from workers.core.frames import Source
from workers.core.progress import Progress, listening, report
from workers.models.catalog import presets
from workers.search.indexing.placement import cores, is_on_this_cpu
from workers.search.indexing.requests import IndexRequest

STEPS = 4  # the model; the first frames; the faster engine; the other frames
_START_FRAMES = 80  # all but the last take about as long as this many frames
_DISTINCT = 0.5  # of the sampled frames of a video


class Forecast:
    """Its guess is rough, and is made only for a preset on this machine's CPU.

    The last step needs none: it counts frames, and the displays reckon from their rate.
    """

    def __init__(self) -> None:
        self._step = 0  # before the first and from the last on, progress passes as it is
        self._frame_seconds = self._frames = 0.0
        self._began = 0.0
        self._stage: tuple[str, float, float] = "", 0, 0  # when it began, and with how much done

    def expect(self, request: IndexRequest, sources: Sequence[Source]) -> None:
        """Begin the next step, with these sources left to do."""
        name = request.setup.model.name
        cost = next(
            (p.options.get("core_seconds", 0) for p in presets("embed") if p.name == name), 0
        )
        self._frame_seconds = cost / cores() if is_on_this_cpu(request.setup) else 0
        self._frames = sum(_frames_to_embed(request, source) for source in sources)
        self._began = time.monotonic()
        self.next_step()

    def next_step(self) -> None:
        self._step += 1

    def last_step(self) -> None:
        self._step = STEPS

    def follow(self, job: Generator[Any, None, None]) -> Iterator[Any]:
        """The job's events, with this forecast in all the progress that it yields or reports."""
        outside = contextvars.copy_context()
        with closing(job):
            while True:
                with listening(lambda event: outside.copy().run(report, self._marked(event))):
                    event = next(job, None)
                if event is None:
                    return
                yield self._marked(event)

    def _marked(self, event: Any) -> Any:
        if not isinstance(event, Progress) or not 0 < self._step < STEPS:
            return event
        now, left = time.monotonic(), None
        if event.stage != self._stage[0]:
            self._stage = event.stage, now, event.done
        download: float | None = 0
        if event.unit == "MB":
            self._began = now
            seconds, done = now - self._stage[1], event.done - self._stage[2]
            known = seconds > 1 and done > 0 and event.total
            download = (event.total - event.done) * seconds / done if known else None
        if self._frame_seconds and download is not None and event.unit != "engines":
            starting = max(_START_FRAMES * self._frame_seconds - (now - self._began), 1)
            left = download + starting + self._frames * self._frame_seconds
        if event.total or event.unit == "MB":
            return replace(event, left=left)
        return Progress(event.stage, self._step - 1, STEPS, "steps", left)


def _frames_to_embed(request: IndexRequest, source: Source) -> float:
    sampling, frames = request.sampling, float(source.frames)
    frames /= sampling.every or 1
    if source.kind != "video":
        return frames
    frames = min(frames, source.duration * sampling.fps) if sampling.fps else frames
    return frames * (1 if request.keep_duplicates else _DISTINCT)
