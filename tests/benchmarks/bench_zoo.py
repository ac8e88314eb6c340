"""What pre- and post-processing cost beside inference, on other people's detectors."""

import numpy as np

from tests.benchmarks.harness import Figure
from tests.support import SHARED
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.images import read_image
from workers.tasks.detect.decoding import SCORE_FLOOR

DETECTORS = ("yolov8n", "yolov8n-seg", "yolov8n-pose", "yolox_nano", "ultraface-RFB-320")


def run():
    photos = sorted((SHARED / "data" / "coco" / "images").iterdir())
    images = [read_image(path) for path in photos]
    for name in DETECTORS:
        model = ModelSpec("detect", str(SHARED / "data" / "zoo" / f"{name}.onnx"))
        with LoadedEngine(model, EngineSpec("onnxruntime")) as engine:
            engine.predict(images[:1])
            for floor, at_most in ((0.25, 0.35), (SCORE_FLOOR, None)):
                timings = [engine.predict([image], floor=floor).timing for image in images]
                parts = [(t.pre_ms, t.inference_ms, t.post_ms) for t in timings]
                pre, inference, post = np.mean(parts, axis=0)
                detail = f"{pre:.2f} + {post:.2f} ms, against {inference:.1f} ms"
                title = f"{name}: processing over inference, from {floor}"
                yield Figure(title, (pre + post) / inference, at_most=at_most, detail=detail)
