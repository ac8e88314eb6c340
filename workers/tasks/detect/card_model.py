"""Detection through a card, with fixed classes or with phrases from a file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core import geometry
from workers.core.frames import Pixels
from workers.core.labels import numbered_labels
from workers.core.specs import ModelInfo
from workers.models import weights
from workers.models.base import Arrays, Model, RunGraph
from workers.models.cards.image_input import IMAGE_CLUES, ImageInput
from workers.models.cards.network import Axes, Network
from workers.models.cards.tensors import Clue, Tensor, named, of_rank, require_shape
from workers.models.preprocessing import Placement
from workers.tasks.detect.decoding import SCORE_FLOOR, refuse_prompt
from workers.tasks.detect.heads import HEADS, guess_style
from workers.tasks.detect.phrases import PhraseBook
from workers.tasks.detect.result import Detections
from workers.tasks.detect.schema import DetectCard
from workers.tasks.segment.decoding import resize_classes

INPUT_CLUES: dict[str, Sequence[Clue]] = {
    "image": IMAGE_CLUES,
    "mask": (lambda t: t.dtype == "bool" or t.is_named("mask"),),
    "phrases": (named("text|phrase|emb|prompt"), lambda t: t.dtype[0] == "f" and of_rank(2, 3)(t)),
}
_MOST_PHRASES = 256
_MOST_CANDIDATES = 3000  # that go into non-maximum suppression
_UNNAMED_CLASSES = 1000
_TO_CORNERS = {
    "cxcywh": geometry.corners_from_centres,
    "xywh": geometry.corners_from_coco,
    "xyxy": lambda boxes: boxes,
    "yxyx": lambda boxes: boxes[:, [1, 0, 3, 2]],
}


class CardDetector(Model):
    main_graph = "detector"

    def __init__(self, card: DetectCard, network: Network, name: str) -> None:
        self._card = card
        blind = network.signature is None
        needs_mask = card.phrases and blind and not card.inputs
        optional = [*([] if needs_mask else ["mask"]), *([] if card.phrases else ["phrases"])]
        self._inputs = inputs = network.inputs(INPUT_CLUES, optional)
        self._feed = ImageInput(card, inputs["image"])
        self._check_mask()
        self._book = self._read_phrases()
        self._phrase_count = (
            (card.phrase_count or inputs["phrases"].side(-2)) if self._book else None
        )

        tensors = network.signature.outputs if network.signature else None
        stated = "yolo" if "predictions" in card.outputs and blind else None
        self._head = HEADS[card.style or stated or (tensors and guess_style(tensors)) or "detr"](
            card
        )
        outputs = network.outputs(self._head.clues(tensors))
        classes = self._head.count_classes(outputs, self._phrase_count or len(card.labels))
        self.port = network.port(self.main_graph, inputs, outputs, self._example, self._axes())

        labels = tuple(card.labels) or numbered_labels(min(classes or 0, 100_000))
        if self._book is None:
            self.info = ModelInfo("detect", name, network.fingerprint(), labels)
        else:
            fingerprint = network.fingerprint(weights.fingerprint(self._book.path))
            details = {"phrases": list(self._book.vectors)}
            self.info = ModelInfo("detect", name, fingerprint, takes_prompt=True, details=details)

    def predict(
        self,
        run: RunGraph,
        images: Sequence[Pixels],
        prompt: str | None = None,
        floor: float = SCORE_FLOOR,
        **_: Any,
    ) -> list[Detections]:
        if self._book is None:
            refuse_prompt(self.info.name, prompt)
        labels = self._book.phrases_of(prompt) if self._book else tuple(self._card.labels)
        results = []
        for image in images:
            inputs, placement = self._inputs_for(image, labels)
            results.append(self._read(self.port.run(run, **inputs), placement, labels, floor))
        return results

    def _inputs_for(self, image: Pixels, phrases: Sequence[str]) -> tuple[Arrays, Placement]:
        tensor, placement = self._feed.one(image)
        inputs: Arrays = {"image": tensor}
        if "mask" in self._inputs:
            inputs["mask"] = self._mask(placement)
        if self._book is not None:
            rows = self._book.rows(phrases, self._phrase_count)
            inputs["phrases"] = rows[None] if len(self._inputs["phrases"].shape) == 3 else rows
        return inputs, placement

    def _mask(self, placement: Placement) -> NDArray[np.bool_]:
        tensor = self._inputs["mask"]
        on_image = np.zeros(placement.canvas[::-1], bool)
        on_image[placement.region] = True
        width, height = placement.canvas
        on_image = resize_classes(on_image, (tensor.side(-1) or width, tensor.side(-2) or height))
        true_on = self._card.mask_true_on or ("image" if tensor.name == "pixel_mask" else "padding")
        mask = on_image if true_on == "image" else ~on_image
        return mask[None, None] if len(tensor.shape) == 4 else mask[None]

    def _read(
        self, arrays: Arrays, placement: Placement, labels: tuple[str, ...], floor: float
    ) -> Detections:
        card, head = self._card, self._head
        outputs = {
            role: Tensor(t.name, arrays[role].shape) for role, t in self.port.outputs.items()
        }
        classes = head.count_classes(outputs, len(labels))
        boxes, scores, class_ids = head.candidates(arrays, outputs, len(labels))
        labels = labels or numbered_labels(classes or _UNNAMED_CLASSES)
        rows = np.argsort(-scores, kind="stable")
        rows = rows[scores[rows] >= floor]
        if len(rows) and (highest := class_ids[rows].max()) >= len(labels):
            problem = f"the graph gave the class {highest}, but there are {len(labels)} labels."
            raise card.refuse("labels", problem)
        corners = self._in_frame(boxes[rows].astype(np.float32), placement)
        found = Detections(corners, scores[rows], class_ids[rows], labels)
        if (iou := card.nms_iou or head.nms_iou) is None:
            return found
        found = found.take(np.arange(min(len(found), _MOST_CANDIDATES)))
        return found.take(
            geometry.suppress_overlaps(found.boxes, found.scores, found.class_ids, iou)
        )

    def _in_frame(self, boxes: NDArray[Any], placement: Placement) -> NDArray[Any]:
        card, head = self._card, self._head
        points = _TO_CORNERS[card.box_format or head.box_format](boxes).reshape(-1, 2, 2)
        fractions = (card.box_units or head.box_units) == "fraction"
        # A network that is told where the padding lies measures against the picture alone.
        usual = "unpadded" if "mask" in self._inputs and fractions else "padded"
        if (card.boxes_refer_to or usual) == "unpadded":
            points = points * (placement.content if fractions else 1) + placement.offset
        elif fractions:
            points = points * placement.canvas
        return placement.to_frame(points).reshape(-1, 4)

    def _check_mask(self) -> None:
        tensor = self._inputs.get("mask")
        if tensor is not None and tensor.name != "pixel_mask":  # transformers takes any size
            width, height = self._feed.size
            lead = (tensor.side(0) or 1, *([1] if len(tensor.shape) == 4 else []))
            require_shape(self._card, "size", "input", tensor, (*lead, height, width))

    def _read_phrases(self) -> PhraseBook | None:
        card, tensor = self._card, self._inputs.get("phrases")
        if tensor is None:
            return None
        if card.phrases is None:
            remedy = 'Write phrases = "FILE.pt", a torch file of {phrase: vector}.'
            raise card.refuse("inputs", f"the input {tensor} needs phrase embeddings.", remedy)
        if not card.locate(card.phrases).is_file():
            raise card.refuse("phrases", f"there is no file {card.locate(card.phrases)}.")
        book = PhraseBook(card.locate(card.phrases))
        lead = (1,) if len(tensor.shape) == 3 else ()
        shape = (*lead, card.phrase_count or "phrases", book.dimensions)
        require_shape(
            card, "phrase_count" if card.phrase_count else "phrases", "input", tensor, shape
        )
        return book

    def _example(self) -> Arrays:
        width, height = self._feed.size
        phrases = list(self._book.vectors)[: min(self._phrase_count or 2, 2)] if self._book else []
        return self._inputs_for(np.zeros((height, width, 3), np.uint8), phrases)[0]

    def _axes(self) -> Axes:
        image = self._feed.axes
        axes = {"image": image}
        if (mask := self._inputs.get("mask")) is not None:
            sides = [axis for axis in image.values() if axis[0] in ("height", "width")]
            lead = [("batch", (1, 1, self._feed.batch_size)), ("one", (1, 1, 1))]
            axes["mask"] = dict(enumerate(lead[: 2 if len(mask.shape) == 4 else 1] + sides))
        if self._book is not None:
            count = self._phrase_count
            lengths = (count, count, count) if count else (1, 2, _MOST_PHRASES)
            axes["phrases"] = {int(len(self._inputs["phrases"].shape) == 3): ("phrases", lengths)}
        return axes
