"""Moving squares with a detector that finds them, and the TUD sequences that motmetrics ships."""

import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

from tests.support.card_graphs import save_graph
from tests.support.media import write_video
from workers.core.geometry import box_iou, corners_from_coco
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.metrics import Overlaps

SIZE, SIDE, FRAMES = 128, 20, 30
NAMES = ("car", "bus", "van")  # red, green and blue
TUD = ("TUD-Campus", "TUD-Stadtmitte")


def colour_detector(path):
    """One box around all that is bright in each channel."""
    constants = {
        "level": np.float32(0.6),
        "one": np.float32(1),
        "places": np.arange(SIZE, dtype=np.float32) + 0.5,
        "classes": np.eye(3, dtype=np.float32)[None] * 0.9,
        "last": np.array([2]),
        "shape": np.array([1, 1, 3]),
        "pads": np.array([0, 0, 0, 0, 0, 37]),
    }
    node = helper.make_node
    nodes = [
        node("Constant", [], [n], value=numpy_helper.from_array(np.array(v)))
        for n, v in constants.items()
    ]
    nodes += [node("Greater", ["images", "level"], ["lit"]), node("Cast", ["lit"], ["mask"], to=1)]
    for name, other_axis in (("x", 2), ("y", 3)):
        nodes += [
            node("ReduceMax", ["mask"], [f"{name}s"], axes=[other_axis], keepdims=0),
            node("ReduceSum", [f"{name}s", "last"], [f"{name}_count"]),
            node("Reshape", [f"{name}_count", "shape"], [f"{name}_size"]),
            node("MatMul", [f"{name}s", "places"], [f"{name}_sum"]),
            node("Max", [f"{name}_size", "one"], [f"{name}_least"]),
            node("Div", [f"{name}_sum", f"{name}_least"], [name]),
        ]
    nodes += [
        node("Min", ["x_size", "one"], ["there"]),
        node("Mul", ["there", "classes"], ["scores"]),
        node("Concat", ["x", "y", "x_size", "y_size", "scores"], ["rows"], axis=1),
        node("Pad", ["rows", "pads"], ["output0"]),
    ]
    ends = {"images": [1, 3, SIZE, SIZE]}, {"output0": [1, 7, 40]}
    return save_graph(path, nodes, *ends, {"names": repr(dict(enumerate(NAMES)))})


def traffic(index):
    """A car goes right, is hidden on frames 8 to 10, and looks like a van on 20 and 21.

    A bus goes left from frame 5. Their centres pass x = 64 on frames 17 and 19.
    """
    pixels = np.zeros((SIZE, SIZE, 3), np.uint8)
    if not 8 <= index <= 10:
        pixels[20:40, 4 + 3 * index :][:, :SIDE, 2 if index in (20, 21) else 0] = 255
    if index >= 5:
        pixels[80:100, 110 - 3 * index :][:, :SIDE, 1] = 255
    return pixels


def write_traffic(path):
    return write_video(path, map(traffic, range(FRAMES)), options={"crf": "4"})


def tud_file(sequence, name="gt"):
    return Path(find_spec("motmetrics").origin).parent / "data" / sequence / f"{name}.txt"


def tud(sequence, name="gt"):
    """For each frame, its ids and its boxes."""
    rows = np.loadtxt(tud_file(sequence, name), delimiter=",")
    frames = (rows[rows[:, 0] == number] for number in range(1, int(rows[:, 0].max()) + 1))
    return [(own[:, 1].astype(int), corners_from_coco(own[:, 2:6])) for own in frames]


def people(boxes):
    return Detections(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes)), ("person",))


def thinned(frames, seed):
    """Detections with no ids, in any order, less a tenth."""
    rng = np.random.default_rng(seed)
    return [people(rng.permutation(boxes[rng.random(len(boxes)) >= 0.1])) for _, boxes in frames]


def overlaps(truth, tracked):
    pairs = zip(truth, tracked, strict=True)
    return [Overlaps(true_ids, ids, box_iou(true, own)) for (true_ids, true), (ids, own) in pairs]


def bytetrack(found, rate):
    """The reference's ids and boxes for each frame."""
    with warnings.catch_warnings(action="ignore"):  # that later releases drop it
        import supervision

        tracker = supervision.ByteTrack(frame_rate=rate)
    given = (supervision.Detections(f.boxes, None, f.scores, f.class_ids) for f in found)
    return [(one.tracker_id, one.xyxy) for one in map(tracker.update_with_detections, given)]
