"""The reviewed frames as ground truth: `@labels`."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from pathlib import Path

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameSet
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage
from workers.media.labels import store
from workers.media.labels.finding import Places
from workers.media.labels.keys import key_to_look_up
from workers.media.labels.store import Snapshot
from workers.media.labels.values import FrameKey, FrameLabels, Label

MY_LABELS = Path("@labels")
HOW_TO_REVIEW = (
    "Mark frames as reviewed in the Label panel, or run `framescope labels import --reviewed`."
)


def is_my_labels(path: Path) -> bool:
    """Also after `absolute()`. A file of that name wins."""
    return path.name == MY_LABELS.name and not os.path.lexists(path)


def read_my_labels(sets: Sequence[FrameSet] = ()) -> GroundTruth:
    """As they are now. With `sets`, only those of their sources."""
    sources = [*dict.fromkeys(frames.source for frames in sets)]
    contents = Places(sources).contents if sources else None
    with _READER.lock:
        images = {
            k: i for k, i in _READER.read().items() if contents is None or k.content in contents
        }
        names = [*_READER.classes]
    if not images:
        problem = "No frame of this footage" if sources else "No frame"
        raise InputError(f"{problem} is reviewed, so {MY_LABELS} is empty.", HOW_TO_REVIEW)
    used = {a.category_id for image in images.values() for a in image.annotations}
    groups = {
        image.name: key.content if key.size is None else os.path.dirname(key.file)
        for key, image in images.items()
    }
    return GroundTruth(
        MY_LABELS,
        {number: names[number] for number in sorted(used, key=names.__getitem__)},
        images.values(),
        format="Framescope",
        index=_ContentIndex([*images]),
        exhaustive=True,
        groups=groups,
    )


class _ContentIndex:
    def __init__(self, keys: Sequence[FrameKey]) -> None:
        self._numbers = {key: number for number, key in enumerate(keys)}

    def find(self, frame: Frame) -> int | None:
        return self._numbers.get(key_to_look_up(frame))


class _Reader:
    """A window reads again after each edit, so what has not changed is kept."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.classes: dict[str, int] = {}
        self._tracks: dict[int, int] = {}
        self._snapshot: Snapshot | None = None
        self._made: dict[FrameKey, tuple[FrameLabels, LabelledImage]] = {}

    def read(self) -> dict[FrameKey, LabelledImage]:
        self._snapshot, made = store.read(None, self._snapshot), {}
        for key, frame in self._snapshot.frames.items():
            if frame.reviewed:
                old = self._made.get(key)
                made[key] = old if old and old[0] is frame else (frame, self._image(frame))
        self._made = made
        return {key: image for key, (_, image) in made.items()}

    def _image(self, frame: FrameLabels) -> LabelledImage:
        key = frame.key
        name = key.file + (f"#{key.index}" if key.index or key.size is None else "")
        annotations = [*map(self._annotation, frame.labels)]
        return LabelledImage(f"{key.content}#{key.index}", name, None, annotations)

    def _annotation(self, label: Label) -> Annotation:
        tracks = self._tracks
        return Annotation(
            self.classes.setdefault(label.name, len(self.classes)),
            label.box,
            label.crowd,
            label.mask and label.mask.coco(),
            ignored=label.ignored,
            track_id=None
            if label.track is None
            else tracks.setdefault(label.track, len(tracks) + 1),
        )


_READER = _Reader()
