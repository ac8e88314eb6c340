"""What tracking costs beside detecting, and how it keeps ids beside a reference ByteTrack."""

import numpy as np

from tests.benchmarks.harness import Figure, side_by_side
from tests.support import SHARED
from tests.support.tracking import TUD, bytetrack, overlaps, thinned, tud
from workers.core.frames import FrameRef
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.inputs import open_source, read_frame
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.counters import parse_counters
from workers.tasks.detect.tracking.crossings import find_crossings
from workers.tasks.detect.tracking.metrics import score_sequences
from workers.tasks.detect.tracking.tracker import track

OBJECTS, FRAMES, DETECTED = 50, 100, 10


def crowd():
    """They walk about a 1080p frame. A tenth of the boxes are weak, and as many misnamed."""
    rng = np.random.default_rng(0)
    starts, speeds = rng.random((OBJECTS, 2)) * (1920, 1080), rng.normal(0, 3, (OBJECTS, 2))
    for index in range(FRAMES):
        boxes = np.tile(starts + speeds * index, 2) + rng.normal((0, 0, 50, 120), 2, (OBJECTS, 4))
        weak, misnamed = rng.random((2, OBJECTS)) < 0.1
        yield Detections(boxes, np.where(weak, 0.3, 0.9), misnamed, ("person", "dog"))


def speed():
    found, counters = list(crowd()), parse_counters(["960,0,960,1080"], ["200,200,900,800"])
    image = read_frame(FrameRef(open_source(SHARED / "data/clips/car-detection.mp4"), 200)).pixels
    model = ModelSpec("detect", str(SHARED / "data" / "zoo" / "yolov8n.onnx"))
    with LoadedEngine(model, EngineSpec("onnxruntime")) as engine:
        detecting, ours, theirs = side_by_side(
            lambda: [engine.predict([image]) for _ in range(DETECTED)],
            lambda: find_crossings(track(enumerate(found), 25).tracks, counters),
            lambda: bytetrack(found, 25),
            rounds=3,
        )
    detecting, ours, theirs = detecting / DETECTED * 1000, *np.divide((ours, theirs), FRAMES / 1000)
    name, detail = f"{OBJECTS} objects, over YOLOv8n's time", f"ms a frame, against {detecting:.1f}"
    yield Figure(
        f"Tracking and counting {name}",
        ours / detecting,
        at_most=0.1,
        detail=f"{ours:.2f} {detail}",
    )
    yield Figure(f"ByteTrack, {name}", theirs / detecting, detail=f"{theirs:.2f} {detail}")


def identities(seeds=range(100, 110)):
    for sequence in TUD:
        truth, figures = tud(sequence), []
        for found in (thinned(truth, seed) for seed in seeds):
            ids = track(enumerate(found), 25).ids
            ours = [(ids[n][ids[n] > 0], one.boxes[ids[n] > 0]) for n, one in enumerate(found)]
            both = ours, bytetrack(found, 25)
            figures.append([score_sequences([overlaps(truth, own)]).idf1 for own in both])
        (ours, theirs), least = np.mean(figures, axis=0), np.subtract(*np.transpose(figures)).min()
        detail = f"{ours:.3f} against {theirs:.3f}; the worst of {len(seeds)} seeds {least:+.3f}"
        yield Figure(f"{sequence}: IDF1 over ByteTrack's", ours / theirs, at_least=1, detail=detail)


def run():
    yield from speed()
    yield from identities()
