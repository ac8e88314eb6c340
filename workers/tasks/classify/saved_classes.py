"""The top classes that a pipeline saved: a CSV, or JSON as `classify` writes it."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.text import read_text
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.tasks.classify.label_table import frame_name, read_ranked_table
from workers.tasks.classify.result import Classification
from workers.tasks.classify.true_classes import TrueClasses
from workers.tasks.classify.truth import ClassTruth

Ranked = dict[str, list[tuple[str, str]]]  # for each file: its labels and scores, as written
_MAX_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class TopClasses(Classification):
    """Only the scores of `listed` are known; with no `scored`, only their order."""

    listed: tuple[int, ...] = ()
    scored: bool = True


class SavedClasses:
    def __init__(self, path: Path, labels: tuple[str, ...]) -> None:
        self._path, self._labels = path, labels
        is_json = path.suffix.lower() == ".json"
        self._ranked = _read_json(path) if is_json else read_ranked_table(path)
        names = {name: name for top in self._ranked.values() for name, _ in top}
        self._ids = TrueClasses(ClassTruth(path, names), labels).ids
        self._files = GroundTruth(path, {}, (LabelledImage(f, f, None, []) for f in self._ranked))

    def find(self, frame: Frame) -> TopClasses | None:
        if (image := self._files.find(frame)) is None:
            return None
        top = self._ranked[image.name]
        scored = all(score for _, score in top)
        scores, listed = np.zeros(len(self._labels), np.float32), []
        for rank, (name, score) in enumerate(top, 1):
            if (class_id := self._ids[name]) is None:
                raise InputError(f"{self._path}: the model has no class {name!r}.")
            scores[class_id] = self._score(image.name, score) if scored else 1 / rank
            listed.append(class_id)
        return TopClasses(scores, self._labels, listed=tuple(listed), scored=scored)

    def _score(self, file: str, text: str) -> float:
        try:
            score = float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
        except ValueError:
            score = math.nan
        if not 0 <= score <= 1:
            raise InputError(
                f"{self._path}: the score {text[:40]!r} of {file} is not from 0 to 1.",
                "Save probabilities here, or the logits as an .npy for each frame.",
            )
        return score


def _read_json(path: Path) -> Ranked:
    ranked = {}
    try:
        for row in json.loads(read_text(path, _MAX_BYTES))["predictions"]:
            name = frame_name(row.get("file") or f"{row['source']}#{row['index']}")
            classes = row.get("ids") or row["labels"]
            scores = row.get("scores") or [""] * len(classes)
            ranked[name] = [(str(c), str(s)) for c, s in zip(classes, scores, strict=True)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a list of predictions.",
            'Write {"predictions": [{"file": "a.jpg", "ids": [3, 8], "scores": [0.7, 0.2]}]}, '
            "or a CSV of file, label and score.",
        ) from error
    return {name: top for name, top in ranked.items() if top}
