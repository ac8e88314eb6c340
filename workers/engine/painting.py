"""Saves frames with any task's results painted on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing

from workers.core.errors import InputError
from workers.core.frames import Pixels
from workers.core.progress import Notice, Progress
from workers.engine.predict import Prediction, PredictRequest, predict_frames
from workers.media.pictures import Destination, picture_writer


def export_overlays(
    request: PredictRequest, path: Destination, paint: Callable[[Prediction], Pixels]
) -> Iterator[Progress | Notice]:
    """`path` is a picture, a video, clips or a folder."""
    painted = False
    with (
        picture_writer(path, request.sets) as add,
        closing(predict_frames(request, "Exporting")) as events,
    ):
        for event in events:
            if isinstance(event, Prediction):
                add(event.frame, paint(event))
                painted = True
            else:
                yield event
        if not painted:
            raise InputError("None of the frames could be used.")
