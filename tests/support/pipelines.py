"""A user's own code around a model: plain ONNX Runtime and OpenCV, and nothing of Framescope's."""

import ast
import json
import shutil
from dataclasses import dataclass

import cv2
import numpy as np
import onnxruntime

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
YOLO_CARD = """task = "detect"
file = {file}
style = "yolo"
resize = "letterbox"
pad_value = 114
interpolation = "opencv-bilinear"
labels = {labels}
"""


@dataclass
class Pipeline:
    """By default, the right way to run YOLOv8."""

    size: int = 320
    bgr: bool = False
    resize: str = "letterbox"
    pad: int = 114
    interpolation: int = cv2.INTER_LINEAR
    scale: float = 1 / 255
    mean: tuple = (0, 0, 0)  # in the tensor's order
    std: tuple = (1, 1, 1)
    threshold: float = 0.25
    nms: float = 0.7
    across_classes: bool = False
    rounded: bool = False  # whole pixels, and two decimals of a score
    rounding: object = round  # of the resized frame's sides

    def prepare(self, file):
        """The tensor; and the gain and offset from the frame's pixels to its own."""
        image = cv2.imread(str(file))
        image = image if self.bgr else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        sides = np.array(image.shape[1::-1])
        gain = self.size / (sides if self.resize == "stretch" else sides.max().repeat(2))
        width, height = (self.rounding(round(side, 6)) for side in (sides * gain).tolist())
        left, top = (self.size - np.array([width, height])) // 2 * (self.resize == "letterbox")
        canvas = np.full((self.size, self.size, 3), self.pad, np.uint8)
        resized = cv2.resize(image, (width, height), interpolation=self.interpolation)
        canvas[top : top + height, left : left + width] = resized
        values = (canvas * self.scale - self.mean) / self.std
        return values.transpose(2, 0, 1)[None].astype(np.float32), gain, (left, top)

    def infer(self, session, file):
        return session.run(None, {session.get_inputs()[0].name: self.prepare(file)[0]})[0]

    def boxes(self, session, file):
        """Each one's class, box as COCO has it, and score."""
        _, gain, offset = self.prepare(file)
        rows = self.infer(session, file)[0].T
        rows = rows[rows[:, 4:84].max(axis=1) >= self.threshold]
        scores, classes = rows[:, 4:84].max(axis=1), rows[:, 4:84].argmax(axis=1)
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        apart = classes * (not self.across_classes)
        kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), apart.tolist(), 0, self.nms)
        sides = cv2.imread(str(file)).shape[1::-1]
        for row in kept:
            start = (boxes[row, :2] - offset) / gain
            start, end = np.clip([start, start + boxes[row, 2:] / gain], 0, sides)
            box, score = [*start.tolist(), *(end - start).tolist()], float(scores[row])
            if self.rounded:
                box, score = [int(value) for value in box], round(score, 2)
            yield int(classes[row]), box, score

    def save_coco(self, session, folder, path, names=None):
        files = sorted(folder.iterdir())
        found = (
            {"image_id": number, "category_id": class_id, "bbox": box, "score": score}
            for number, file in enumerate(files)
            for class_id, box, score in self.boxes(session, file)
        )
        document = {
            "images": [{"id": n, "file_name": file.name} for n, file in enumerate(files)],
            "annotations": list(found),
            "categories": [{"id": n, "name": v} for n, v in enumerate(names or labels_of(session))],
        }
        path.write_text(json.dumps(document))
        return path

    def save_tensors(self, folder, into, session=None):
        """Each frame's input; or with a session, its first output."""
        into.mkdir()
        for file in folder.iterdir():
            array = self.infer(session, file) if session else self.prepare(file)[0]
            np.save(into / f"{file.stem}.npy", array)
        return into


# Each with the card keys that explain it.
FAULTS = {
    "BGR": (Pipeline(bgr=True), {"channel_order": "bgr"}),
    "stretch": (Pipeline(resize="stretch"), {"resize": "stretch"}),
    "ImageNet": (Pipeline(**IMAGENET), {key: list(value) for key, value in IMAGENET.items()}),
    "0..255": (Pipeline(scale=1), {"value_range": 255}),
    "BGR and stretch": (
        Pipeline(bgr=True, resize="stretch"),
        {"channel_order": "bgr", "resize": "stretch"},
    ),
}


def open_session(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])


def labels_of(session):
    return list(ast.literal_eval(session.get_modelmeta().custom_metadata_map["names"]).values())


def yolo_card(file, path):
    labels = labels_of(open_session(file))
    path.write_text(YOLO_CARD.format(file=json.dumps(str(file)), labels=json.dumps(labels)))
    return path


def copy_photos(data, folder, count, first=0):
    folder.mkdir()
    for file in sorted((data / "coco" / "images").iterdir())[first : first + count]:
        shutil.copy(file, folder)
    return folder
