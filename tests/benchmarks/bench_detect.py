"""DETR against eager torch; the cost of drawing boxes; memory over ten times the frames."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Figure, side_by_side
from tests.benchmarks.live import QUICK, memory_growth, redraw
from tests.support import SHARED
from tests.support.tiny_detectors import tiny_detr
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.calibration import calibration_from
from workers.engine.client import Engine
from workers.media.images import read_image
from workers.media.inputs import resolve_input
from workers.models.weights import cached_snapshot
from workers.tasks.detect.drawing import box_marks
from workers.tasks.detect.result import Detections


def run():
    yield next(redraw("300 boxes", boxes))  # boxes keep no layer, so every draw is a first one
    # A tiny model, so that growth is not lost beside the weights.
    options = ["--model", tiny_detr(), "--engine", "onnxruntime", "--threshold", "0"]
    options += ["-o", "a.json", "--overlay", "a.mp4"]
    yield memory_growth("detect", options, 40 if QUICK else 1000)
    yield from speed()


def speed():
    """Whole frames, from pixels to boxes. The baseline is transformers' own pipeline."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    image = read_image(min((SHARED / "data" / "coco" / "images").iterdir())).copy()
    model = ModelSpec("detect", str(tiny_detr()) if QUICK else "detr-resnet-50")
    calibration = calibration_from(resolve_input(SHARED / "data" / "coco")[0])
    with (
        Engine(model, EngineSpec("onnxruntime")) as onnxruntime,
        Engine(model, EngineSpec("openvino")) as openvino,
        Engine(model, EngineSpec("onnxruntime", "int8-static"), calibration) as int8,
    ):
        onnxruntime.start()
        folder = tiny_detr() if QUICK else cached_snapshot("facebook/detr-resnet-50")
        network = transformers.DetrForObjectDetection.from_pretrained(folder).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(folder)

        @torch.inference_mode()
        def eager():
            outputs = network(**processor(images=image, return_tensors="pt"))
            processor.post_process_object_detection(outputs, 0.01, [image.shape[:2]])

        engines = (partial(engine.predict, [image]) for engine in (onnxruntime, openvino, int8))
        plain, *ours, quantized = side_by_side(eager, *engines)
    detail = f"torch {plain:.3f} s, onnxruntime {ours[0]:.3f} s, openvino {ours[1]:.3f} s"
    name = "DETR: best fp32 engine against eager torch"
    yield Figure(name, plain / min(ours), at_least=1.6, detail=detail)
    name = "DETR: onnxruntime:int8-static against the fastest fp32 engine"
    yield Figure(name, min(ours) / quantized, detail=f"{quantized:.3f} s")


def boxes():
    from guiapp.canvas.boxes import BoxesItem

    random = np.random.default_rng(0)
    corners = random.uniform(0, (1600, 800), (300, 2))
    found = Detections(
        np.hstack([corners, corners + random.uniform(30, 280, (300, 2))]),
        random.random(300),
        random.integers(0, 20, 300),
        tuple(f"class {number}" for number in range(20)),
    )
    item = BoxesItem(box_marks(found))
    item.invalidate = item.update  # as a `ScreenLayer` has
    return item
