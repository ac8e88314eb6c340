"""A frame's features, extracted once and kept on disk; and their export."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.progress import Notice, Progress
from workers.core.results import save_result
from workers.core.specs import RuntimeInfo
from workers.engine.predict import Prediction, Predictor, PredictRequest, open_engine
from workers.engine.session import EngineInfo, EngineSession
from workers.media.output_folder import OutputFolder
from workers.tasks.match.requests import Extract
from workers.tasks.match.result import Features
from workers.tasks.match.settings import EXTRACTION_SETTINGS


@dataclass(frozen=True)
class FeaturesSummary:
    frames: int
    keypoints: int
    actual: RuntimeInfo


def feature_predictor(
    engine: EngineSession, info: EngineInfo, settings: Mapping[str, Any]
) -> Predictor:
    """Its results are `Features`. Settings of later steps do not split its cache."""
    own = {name: value for name, value in settings.items() if name in EXTRACTION_SETTINGS}
    return Predictor(engine, info, {"step": "extract", **own}, Extract)


def features_of(prediction: Prediction) -> Features:
    assert isinstance(prediction.result, Features)
    return prediction.result


def export_features(
    request: PredictRequest, folder: Path
) -> Generator[FeaturesSummary | Progress | Notice, None, None]:
    """One `.npz` for each frame, named after it."""
    yield Progress("Loading the model")
    frames, keypoints, actual = 0, 0, None
    with OutputFolder(folder) as files, open_engine(request) as engine:
        extractor = feature_predictor(engine, engine.start(), request.settings)
        for event in extractor.over(request.sets, "Extracting"):
            if isinstance(event, Prediction):
                save_result(files.file_for(event.frame, ".npz"), event.result, durable=False)
                frames, keypoints = frames + 1, keypoints + len(features_of(event))
                actual = event.actual
            else:
                yield event
    if actual is None:
        raise InputError("None of the frames could be used.")
    yield FeaturesSummary(frames, keypoints, actual)
