"""Runs any task's model over frames, and keeps each result on disk."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from workers.core.errors import NewerFormatError, NonFiniteError, StorageError
from workers.core.frames import Frame, FrameRef, FrameSet, UnreadableFrame, count_frames
from workers.core.paths import cache_dir
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.results import FORMAT_VERSION, Result, load_result, save_result
from workers.core.specs import EngineSpec, ModelSpec, RuntimeInfo, Timing
from workers.core.storage import content_key, write_bytes
from workers.engine.calibration import calibrated
from workers.engine.client import Engine
from workers.engine.session import Calibration, EngineInfo, EngineSession
from workers.models.requests import OnImages, Predict
from workers.tasks import get_task


@dataclass(frozen=True, eq=False)
class PredictRequest:
    model: ModelSpec
    engine: EngineSpec | None  # None: the best fp32 engine
    sets: tuple[FrameSet, ...]
    settings: dict[str, Any] = field(default_factory=dict)  # for `Model.predict`
    calibration: Calibration | Path | None = None  # for static int8; by default, from `sets`


@dataclass(frozen=True, eq=False)
class Prediction:
    """A frame's result. It holds the frame's pixels, so keep only what you need of it."""

    frame: Frame
    result: Result
    actual: RuntimeInfo
    timing: Timing | None  # the frame's share of its batch; None if it came from the cache


class ResultCache:
    """One engine's results under one set of settings. A cache that fails never stops a job."""

    def __init__(self, engine: EngineInfo, settings: Mapping[str, Any]) -> None:
        self._folder = cache_dir() / "results" / content_key(FORMAT_VERSION, engine.key, settings)
        self._types = get_task(engine.model.task).results
        self._actual: RuntimeInfo | None = None
        self._warned = False

    def get(self, frame: Frame) -> Prediction | None:
        result = self._load(self._path(frame.ref, frame.key))
        if result is not None and self._actual is None:
            self._actual = self._stored_actual()
        if result is None or self._actual is None:
            return None
        return Prediction(frame, result, self._actual, None)

    def result(self, ref: FrameRef) -> Result | None:
        """Without decoding. Raises InputError if the frame's image is gone or has changed."""
        from workers.media.keys import frame_key

        return self._load(self._path(ref, frame_key(ref)))

    def put(self, prediction: Prediction) -> None:
        frame = prediction.frame
        try:
            save_result(self._path(frame.ref, frame.key), prediction.result, durable=False)
            if self._stored_actual() != prediction.actual:
                text = json.dumps(asdict(prediction.actual))
                write_bytes(self._folder / "actual.json", text.encode(), durable=False)
            self._actual = prediction.actual
        except StorageError as error:
            if not self._warned:
                self._warned = True
                report(Notice(f"Results are not being cached. {error}"))

    def _stored_actual(self) -> RuntimeInfo | None:
        try:
            return RuntimeInfo(**json.loads((self._folder / "actual.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def _load(self, path: Path) -> Result | None:
        try:
            return load_result(path, self._types)
        except NewerFormatError:
            return None

    def _path(self, ref: FrameRef, key: str) -> Path:
        if key:
            return self._folder / key[:2] / f"{key}.npz"
        return self._folder / content_key(ref.source.fingerprint) / f"{ref.index}.npz"


class Predictor:
    """A started engine with its settings. The settings must be JSON values: they key the cache."""

    def __init__(
        self,
        engine: EngineSession,
        info: EngineInfo,
        settings: Mapping[str, Any] | None = None,
        request: type[OnImages[Any]] = Predict,
    ) -> None:
        self.info = info
        self.settings = dict(settings or {})
        self.cache = ResultCache(info, self.settings)
        self._engine, self._request = engine, request

    def one(self, frame: Frame) -> Prediction:
        """Raises `NonFiniteError` if the frame breaks the graph."""
        return self.cache.get(frame) or self._compute([frame])[0]

    def over(
        self, sets: Sequence[FrameSet], stage: str = "Running"
    ) -> Iterator[Prediction | Progress | Notice]:
        """Every frame's prediction, in order. A frame that fails gives a `Notice` instead."""
        from workers.media.inputs import read_frames

        total, done = count_frames(sets), 0
        size = self.info.spec.batch_size or self.info.model.batch_size
        batch: list[Frame | UnreadableFrame] = []
        yield Progress(stage, 0, total)
        for frame in read_frames(sets):
            check_cancelled()
            batch.append(frame)
            done += 1
            if len(batch) == size:
                yield from self._finish(batch)
                batch = []
                yield Progress(stage, done, total)
        if batch:
            yield from self._finish(batch)
            yield Progress(stage, done, total)

    def _finish(self, batch: Sequence[Frame | UnreadableFrame]) -> Iterator[Prediction | Notice]:
        known = {frame: self.cache.get(frame) for frame in batch if isinstance(frame, Frame)}
        missing = [frame for frame, found in known.items() if found is None]
        computed = dict(zip(missing, self._attempt(missing), strict=True))
        for frame in batch:
            if isinstance(frame, UnreadableFrame):
                yield Notice(frame.reason, failed=True)
            else:
                yield known[frame] or computed[frame]

    def _attempt(self, frames: Sequence[Frame]) -> Sequence[Prediction | Notice]:
        try:
            return self._compute(frames) if frames else []
        except NonFiniteError as error:
            if len(frames) > 1:  # find which of them it was
                return [self._attempt([frame])[0] for frame in frames]
            return [Notice(f"{frames[0].file or frames[0].ref}: {error.message}", failed=True)]

    def _compute(self, frames: Sequence[Frame]) -> list[Prediction]:
        reply = self._engine.send(self._request([f.pixels for f in frames], self.settings))
        shares = {name: ms / len(frames) for name, ms in asdict(reply.timing).items()}
        predictions = [
            Prediction(frame, result, reply.actual, Timing(**shares))
            for frame, result in zip(frames, reply.value, strict=True)
        ]
        for prediction in predictions:
            self.cache.put(prediction)
        return predictions


@contextmanager
def open_engine(request: PredictRequest) -> Iterator[Engine]:
    """A started engine, calibrated if it needs to be."""
    given = request.calibration
    with Engine(
        request.model, request.engine, given if isinstance(given, Calibration) else None
    ) as engine:
        calibrated(
            engine, request.sets, request.settings, given if isinstance(given, Path) else None
        )
        yield engine


def predict_frames(
    request: PredictRequest, stage: str = "Running"
) -> Generator[Prediction | Progress | Notice, None, None]:
    """`Predictor.over`, on an engine of its own."""
    yield Progress("Loading the model")
    with open_engine(request) as engine:
        yield from Predictor(engine, engine.start(), request.settings).over(request.sets, stage)
