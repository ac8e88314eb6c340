"""Frames and boxes made in memory."""

from pathlib import Path

import numpy as np

from workers.core.frames import Frame, FrameRef, Source
from workers.tasks.detect.result import Detections


def frame(file="a.jpg", size=(200, 100), *, index=0, video="clip.mp4", root=Path("/footage")):
    """An image's frame; with `file=None`, a video's."""
    path, kind = (".", "frames") if file else (video, "video")
    source = Source(root, path, kind, index + 1, *size, 0, "fingerprint")
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    return Frame(FrameRef(source, index), pixels, None if file else index / 10, file)


def detections(*rows, labels=("cat", "dog")):
    """Each row is a box, a score and a label."""
    if not rows:
        return Detections.empty(labels)
    boxes, scores, names = zip(*rows, strict=True)
    return Detections(boxes, scores, [labels.index(name) for name in names], labels)
