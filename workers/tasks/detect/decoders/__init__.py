"""One decoder for each way in which detectors lay out their outputs. A card's `style` names it."""

from __future__ import annotations

from collections.abc import Sequence

from workers.models.cards.tensors import Tensor
from workers.tasks.detect.decoders.anchors import AnchorDecoder
from workers.tasks.detect.decoders.base import Decoder
from workers.tasks.detect.decoders.custom import CustomDecoder
from workers.tasks.detect.decoders.detection_output import DetectionOutputDecoder
from workers.tasks.detect.decoders.detr import DetrDecoder
from workers.tasks.detect.decoders.dfl import DflDecoder
from workers.tasks.detect.decoders.final import FinalDecoder
from workers.tasks.detect.decoders.mmdeploy import MmdeployDecoder
from workers.tasks.detect.decoders.nanodet import NanodetDecoder
from workers.tasks.detect.decoders.paddle import PaddleDecoder
from workers.tasks.detect.decoders.ssd import SsdDecoder
from workers.tasks.detect.decoders.tensorflow import TensorflowDecoder
from workers.tasks.detect.decoders.yolo import YoloDecoder
from workers.tasks.detect.decoders.yolov7 import Yolov7Decoder
from workers.tasks.detect.decoders.yolox import YoloxDecoder

DECODERS: dict[str, type[Decoder]] = {
    "yolo": YoloDecoder,
    "yolox": YoloxDecoder,
    "yolo-anchors": AnchorDecoder,
    "yolo-dfl": DflDecoder,
    "nanodet": NanodetDecoder,
    "ssd": SsdDecoder,
    "detr": DetrDecoder,
    "final": FinalDecoder,
    "yolov7": Yolov7Decoder,
    "detection-output": DetectionOutputDecoder,
    "mmdeploy": MmdeployDecoder,
    "paddle": PaddleDecoder,
    "tensorflow": TensorflowDecoder,
    "custom": CustomDecoder,
}


def default_style(outputs: Sequence[Tensor]) -> str:
    """For a card that names none. Written cards rely on this rule, so it stays as it is."""
    boxes = [t for t in outputs if t.side(-1) == 4 or t.is_named("box")]
    boxes = [t for t in boxes if len(t.shape) <= 3]
    if boxes and len(outputs) > 1:
        flat = [t for t in outputs if 0 < len(t.shape) < len(boxes[0].shape)]
        return "final" if len(flat) >= 2 else "detr"
    first = outputs[0]
    if len(first.shape) != 3:
        return "detr"
    return "final" if first.side(-1) == 6 and (first.side(-2) or 0) <= 1000 else "yolo"
