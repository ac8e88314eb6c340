"""Detection through a card, with fixed classes or with phrases from a file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.labels import numbered_labels
from workers.core.specs import ModelInfo
from workers.models import weights
from workers.models.base import Arrays, Model, RunGraph
from workers.models.cards.draft import Values
from workers.models.cards.image_input import IMAGE_CLUES, ImageInput
from workers.models.cards.network import Axes, Network
from workers.models.cards.tensors import Clue, Tensor, named, of_rank, require_shape
from workers.models.preprocessing import Placement
from workers.tasks.detect.card_boxes import BoxReader
from workers.tasks.detect.decoders import DECODERS, default_style, ultralytics
from workers.tasks.detect.decoders.base import RawOutputs
from workers.tasks.detect.decoding import SCORE_FLOOR, refuse_prompt
from workers.tasks.detect.phrases import PhraseBook
from workers.tasks.detect.result import Detections
from workers.tasks.detect.schema import DetectCard
from workers.tasks.segment.decoding import resize_classes

INPUT_CLUES: dict[str, Sequence[Clue]] = {
    "image": IMAGE_CLUES,
    "mask": (lambda t: t.dtype == "bool" or t.is_named("mask"),),
    "image_size": (lambda t: t.is_named("size|shape") and t.side(-1) == 2,),
    "scale_factor": (lambda t: t.is_named("scale") and t.side(-1) == 2,),
    "phrases": (named("text|phrase|emb|prompt"), lambda t: t.dtype[0] == "f" and of_rank(2, 3)(t)),
}
_MOST_PHRASES = 256
_UNNAMED_CLASSES = 1000


class CardDetector(Model):
    main_graph = "detector"

    def __init__(self, card: DetectCard, network: Network, name: str) -> None:
        if stated := _stated_by_graph(card, network):
            network = network.for_card(card := card.model_copy(update=stated))
        self._card = card
        if card.keypoints and card.keypoints[1] not in (2, 3):
            raise card.refuse("keypoints", "a keypoint has 2 values, or 3 with its score.")
        blind = network.signature is None
        needs_mask = card.phrases and blind and not card.inputs
        optional = [*([] if needs_mask else ["mask"]), *([] if card.phrases else ["phrases"])]
        self._inputs = inputs = network.inputs(
            INPUT_CLUES, [*optional, "image_size", "scale_factor"]
        )
        self._feed = ImageInput(card, inputs["image"])
        self._check_mask()
        self._book = self._read_phrases()
        self._phrase_count = (
            (card.phrase_count or inputs["phrases"].side(-2)) if self._book else None
        )

        tensors = network.signature.outputs if network.signature else None
        self._decoder = decoder = DECODERS[_style(card, tensors)](card)
        self._reader = BoxReader(decoder, "mask" in inputs)
        outputs = network.outputs(decoder.clues(tensors), decoder.optional)
        classes = decoder.count_classes(outputs, self._phrase_count or len(card.labels))
        more = decoder.depends_on()
        self.port = network.port(self.main_graph, inputs, outputs, self._example, self._axes())

        labels = tuple(card.labels) or numbered_labels(min(classes or 0, 100_000))
        if self._book is None:
            self.info = ModelInfo("detect", name, network.fingerprint(*more), labels)
        else:
            fingerprint = network.fingerprint(weights.fingerprint(self._book.path), *more)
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
        # Told that the frame is the canvas, a graph gives its boxes there, as all others do.
        if (size := self._inputs.get("image_size")) is not None:
            order = self._card.size_order or ("hw" if size.is_named("shape") else "wh")
            inputs["image_size"] = _as_pair(placement.canvas[:: 1 if order == "wh" else -1], size)
        if (scale := self._inputs.get("scale_factor")) is not None:
            inputs["scale_factor"] = _as_pair((1, 1), scale)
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
        tensors = {r: Tensor(t.name, arrays[r].shape) for r, t in self.port.outputs.items()}
        classes = self._decoder.count_classes(tensors, len(labels))
        raw = RawOutputs(arrays, tensors, len(labels), placement.canvas, floor)
        labels = labels or numbered_labels(classes or _UNNAMED_CLASSES)
        return self._reader.detections(self._decoder.candidates(raw), placement, labels, floor)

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
        for role in {"image_size", "scale_factor"} & self._inputs.keys():
            if len(self._inputs[role].shape) != 1:
                axes[role] = {0: ("batch", (1, 1, self._feed.batch_size))}
        if self._book is not None:
            count = self._phrase_count
            lengths = (count, count, count) if count else (1, 2, _MOST_PHRASES)
            axes["phrases"] = {int(len(self._inputs["phrases"].shape) == 3): ("phrases", lengths)}
        return axes


def _style(card: DetectCard, outputs: Sequence[Tensor] | None) -> str:
    if card.decode and card.style not in (None, "custom"):
        raise card.refuse("style", "`decode` takes the place of a `style`.", "Leave one out.")
    if card.style is not None and card.style not in DECODERS:
        remedy = f"The styles are {', '.join(DECODERS)}."
        raise card.refuse("style", f"there is no `style` {card.style!r}.", remedy)
    if outputs is None:
        usual = "yolo" if "predictions" in card.outputs else "detr"
    else:
        usual = default_style(outputs)
    return "custom" if card.decode else card.style or usual


def _stated_by_graph(card: DetectCard, network: Network) -> Values:
    """Masks, poses and angles that a card does not mention would be read as classes."""
    mentioned = card.keypoints or card.rotated or "prototypes" in card.outputs
    if mentioned or card.decode or card.style not in (None, "yolo", "final"):
        return {}
    signature = network.signature
    metadata, outputs = (
        (signature.metadata, signature.outputs) if signature else (network.header, ())
    )
    count = ultralytics.class_count(metadata)
    keys = ultralytics.stated_keys(metadata, outputs) if count else {}
    if not keys or len(card.labels) not in (0, count):
        return {}
    if "outputs" in keys:
        keys["outputs"] |= card.outputs
    if ultralytics.is_finished(metadata, outputs) if signature else card.style == "final":
        keys |= {"style": "final"} | ({"box_format": "cxcywh"} if "rotated" in keys else {})
    return {"style": "yolo"} | keys


def _as_pair(values: Sequence[int], tensor: Tensor) -> NDArray[Any]:
    return np.array(values if len(tensor.shape) == 1 else [values])
