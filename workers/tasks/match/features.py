"""A frame's features, extracted once and kept on disk; and their export."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.core.errors import InputError
from workers.core.progress import Notice, Progress
from workers.core.results import Features, save_result
from workers.core.specs import RuntimeInfo
from workers.engine.predict import Caller, Prediction, Predictor, PredictRequest, open_engine
from workers.media.naming import OutputNames
from workers.tasks.match.settings import EXTRACTION_SETTINGS

if TYPE_CHECKING:
    from workers.engine.client import EngineInfo, Reply


@dataclass(frozen=True)
class FeaturesSummary:
    frames: int
    keypoints: int
    actual: RuntimeInfo


@dataclass(frozen=True)
class _Extracting:
    engine: Caller

    def call(self, method: str, /, **arguments: Any) -> Reply:
        return self.engine.call("extract", **arguments)


def feature_predictor(engine: Caller, info: EngineInfo, settings: Mapping[str, Any]) -> Predictor:
    """Its results are `Features`. Settings of later steps do not split its cache."""
    own = {name: value for name, value in settings.items() if name in EXTRACTION_SETTINGS}
    return Predictor(_Extracting(engine), info, {"step": "extract", **own})


def features_of(prediction: Prediction) -> Features:
    assert isinstance(prediction.result, Features)
    return prediction.result


def export_features(
    request: PredictRequest, folder: Path
) -> Generator[FeaturesSummary | Progress | Notice, None, None]:
    """One `.npz` for each frame, named after it."""
    yield Progress("Loading the model")
    names, frames, keypoints, actual = OutputNames(), 0, 0, None
    with open_engine(request) as engine:
        extractor = feature_predictor(engine, engine.start(), request.settings)
        for event in extractor.over(request.sets, "Extracting"):
            if isinstance(event, Prediction):
                save_result(folder / names.take(event.frame, ".npz"), event.result, durable=False)
                frames, keypoints = frames + 1, keypoints + len(features_of(event))
                actual = event.actual
            else:
                yield event
    if actual is None:
        raise InputError("None of the frames could be used.")
    yield FeaturesSummary(frames, keypoints, actual)
