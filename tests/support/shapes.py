"""Detections with masks, poses or rotated boxes, made in memory for a frame of 200x100."""

from dataclasses import replace

import numpy as np

from tests.support.card_graphs import constant_graph
from workers.core.run_lengths import RunLengths
from workers.tasks.detect.masks import with_masks
from workers.tasks.detect.result import Detections
from workers.tasks.detect.rotated import hulls, quads_from_rotated

SIZE = (200, 100)


def ellipse(box, hole=0.0):
    left, top, right, bottom = box
    y, x = np.indices(SIZE[::-1]) + 0.5
    reach = np.hypot(
        (2 * x - left - right) / (right - left), (2 * y - top - bottom) / (bottom - top)
    )
    return RunLengths.from_pixels((hole <= reach) & (reach < 1))


def masked(found, hole=0.0):
    return with_masks(found, [ellipse(box, hole) for box in found.boxes], SIZE)


def posed(found, count=17, seed=0):
    """The same pose in each box."""
    shares = np.random.default_rng(seed).uniform(0.1, 0.9, (count, 2))
    low, high = found.boxes[:, None, :2], found.boxes[:, None, 2:]
    points = low + shares * (high - low)
    return replace(found, keypoints=np.dstack([points, np.full(points.shape[:2], 0.9)]))


def turned(found, angle=0.5):
    low, high = found.boxes[:, :2], found.boxes[:, 2:]
    quads = quads_from_rotated(np.c_[(low + high) / 2, high - low, np.full(len(found), angle)])
    return Detections(hulls(quads), found.scores, found.class_ids, found.labels, quads=quads)


SHAPED = {"masks": masked, "keypoints": posed, "quads": turned}


def seg_graph(path, columns=8):
    """As Ultralytics exports: a dog in the middle half of 64x64, whose mask is its left half."""
    rows, prototypes = np.zeros((84, 4 + 2 + 32)), np.zeros((1, 32, 16, 16))
    rows[0, :7] = 32, 32, 32, 32, 0, 0.9, 1
    prototypes[0, 0] = np.where(np.arange(16) < columns, 5, -5)
    metadata = {"names": "{0: 'cat', 1: 'dog'}", "task": "segment", "author": "Ultralytics"}
    outputs = {"output0": rows.T[None], "output1": prototypes}
    return constant_graph(path, {"images": [1, 3, 64, 64]}, outputs, metadata)
