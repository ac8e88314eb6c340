"""Drafting a card from an ONNX graph's shapes, and from what it gives for a made-up input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from workers.core.errors import InputError
from workers.models import catalog
from workers.models.cards import hints
from workers.models.cards.draft import Choice, Draft, Question, Values
from workers.models.cards.guessing import TryGraph, guess_task, is_matcher, sample_outputs
from workers.models.cards.schema import DetectCard
from workers.models.cards.tensors import (
    Clue,
    Signature,
    Tensor,
    guess_roles,
    listing,
    read_signature,
    show,
)
from workers.models.preprocessing import IMAGE_CLUES, fixed_size, layout_of, looks_like_image
from workers.tasks.detect import card_model as detector
from workers.tasks.detect.heads import HEADS, YoloHead, guess_style
from workers.tasks.embed import card as embedder
from workers.tasks.match import card_models as keypoints
from workers.tasks.segment import card_model as segmenter

_USUAL_SIDE = {"embed": 224, "segment": 512, "detect": 640, "match": 1024}
_RESIZES = {
    "stretch": "Stretch",
    "pad": "Keep the shape; pad right and below",
    "letterbox": "Keep the shape; pad on both sides",
    "fit": "Keep the shape; no padding",
    "crop": "Keep the shape; crop the centre",
}


def draft_card(file: Path, try_graph: TryGraph, task: str = "") -> Draft:
    return _Drafter(file, read_signature(file), try_graph).draft(task)


class _Drafter:
    def __init__(self, file: Path, signature: Signature, try_graph: TryGraph) -> None:
        self._file, self._signature = file, signature
        self._is_matcher = is_matcher(signature)
        self._samples = {} if self._is_matcher else sample_outputs(signature, try_graph)
        self._outputs = [
            Tensor(t.name, self._samples[t.name].shape, t.dtype) if t.name in self._samples else t
            for t in signature.outputs
        ]
        self._values: Values = {}
        self._questions: list[Question] = []

    def draft(self, task: str) -> Draft:
        task = task or guess_task(self._signature, self._outputs, self._samples)
        self._values = {"task": task, "file": str(self._file)}
        steps = {
            "embed": self._embedder,
            "segment": self._segmenter,
            "detect": self._detector,
            "match": self._matcher if self._is_matcher else self._extractor,
        }
        steps[task]()
        inputs, outputs = (
            tuple(f"{t.name}  {t.dtype} {show(t.shape)}" for t in tensors)
            for tensors in (self._signature.inputs, self._signature.outputs)
        )
        return Draft(self._values, tuple(self._questions), inputs, outputs)

    def _embedder(self) -> None:
        self._image({"image": IMAGE_CLUES}, ("stretch", "crop", "pad"))
        self._roles("outputs", embedder.OUTPUT_CLUES)

    def _segmenter(self) -> None:
        self._image({"image": IMAGE_CLUES}, ("stretch", "pad", "letterbox"))
        output = self._roles("outputs", segmenter.OUTPUT_CLUES)["logits"]
        if segmenter.holds_ids(output):
            return self._labels(None)
        axis = -3 if len(output.shape) != 4 else segmenter.class_axis(output, 0)
        size = self._values.get("size")
        if len(output.shape) == 4 and size in (list(output.shape[1:3]), list(output.shape[2:])):
            axis = -3 if size == list(output.shape[2:]) else -1
        self._values["output_layout"] = "nchw" if axis == -3 else "nhwc"
        if self._are_scores(output):
            self._values["activation"] = "none"
        return self._labels(output.side(axis))

    def _detector(self) -> None:
        style = guess_style(self._outputs) or "detr"
        roles = guess_roles(self._signature.inputs, detector.INPUT_CLUES)
        known: Values = {}
        if "phrases" in roles:
            known = {"resize": "pad", **hints.IMAGENET.values}
        elif style == "yolo" or (style == "final" and len(self._outputs) < 3):
            known = {"resize": "letterbox", "pad_value": 114, "interpolation": "opencv-bilinear"}
            known |= hints.UNIT.values
        elif "mask" in roles:
            known = {"resize": "pad"}
        self._image(
            detector.INPUT_CLUES, ("stretch", "pad", "letterbox"), known, ("mask", "phrases")
        )
        self._values["style"] = style
        clues = HEADS[style](DetectCard(task="detect")).clues(self._outputs)
        outputs = self._roles("outputs", clues)
        if style == "yolo":
            self._yolo(outputs["predictions"])
            return
        boxes = self._samples.get(outputs.get("boxes", outputs.get("predictions", Tensor(""))).name)
        if boxes is not None and boxes.size and boxes.any():
            self._values["box_units"] = "pixels" if np.abs(boxes[..., :4]).max() > 4 else "fraction"
        if "phrases" in roles:
            self._values["activation"] = (
                "none" if self._are_scores(outputs["logits"]) else "sigmoid"
            )
            hint = "A torch file of {phrase: vector}."
            filters = "Torch files (*.pt *.pth *.safetensors)"
            self._questions.append(Question("phrases", "Phrase file", hint, (), "file", filters))
        elif style == "detr":
            self._detr(outputs["logits"], outputs["boxes"])
        else:
            self._labels(None)

    def _yolo(self, output: Tensor) -> None:
        head = YoloHead(DetectCard(task="detect"))
        stated = hints.stated_labels(self._file, self._signature.metadata)
        axis, lead = head.layout(output, len(stated[0]) if stated else 0)
        self._values["logits_layout"] = "queries-first" if axis == -1 else "classes-first"
        if (sample := self._samples.get(output.name)) is not None and sample.ndim == 3:
            rows = sample[0] if axis == -1 else sample[0].T
            if rows[:, lead:].size:
                self._values["box_units"] = "pixels" if rows[:, :4].max() > 4 else "fraction"
                if rows[:, 4:].min() < 0 or rows[:, 4:].max() > 1:
                    self._values["activation"] = "sigmoid"
        columns = output.side(axis)
        self._labels(columns and columns - lead)

    def _detr(self, logits: Tensor, boxes: Tensor) -> None:
        turned = logits.side(-1) == boxes.side(-2) != logits.side(-2)
        self._values["logits_layout"] = "classes-first" if turned else "queries-first"
        columns = logits.side(-2 if turned else -1)
        sample = self._samples.get(logits.name)
        if sample is not None and turned:
            sample = sample.swapaxes(-1, -2)
        stated = [len(names) for names in hints.stated_labels(self._file, self._signature.metadata)]
        # On noise, a trained DETR says "no object"; one with sigmoids scores every class low.
        if columns and (columns in stated or columns - 1 in stated):
            spare: bool | None = columns - 1 in stated
        elif sample is None or not sample.size:
            spare = None
        elif (sample.argmax(axis=-1) == sample.shape[-1] - 1).mean() > 0.8:
            spare = True
        else:
            spare = False if np.median(sample.max(axis=-1)) < -1 else None
        scored = self._are_scores(logits)
        choices = (
            Choice(
                'Softmax; the last one is "no object"',
                {"activation": "none" if scored else "softmax", "no_object": "last"},
            ),
            Choice(
                "A sigmoid for each class",
                {"activation": "none" if scored else "sigmoid", "no_object": "none"},
            ),
        )
        if spare is None:
            hint = "DETR uses a softmax; Deformable DETR and RT-DETR use sigmoids."
            self._questions.append(Question("activation", "Class scores", hint, choices))
        else:
            self._values |= choices[0 if spare else 1].values
        self._labels(columns and columns - (spare is not False))

    def _extractor(self) -> None:
        image = guess_roles(self._signature.inputs, {"image": IMAGE_CLUES})["image"]
        fixed = fixed_size(image, layout_of(image))
        known: Values = {"resize": "stretch"} if fixed else {"resize": "fit", "multiple_of": 32}
        self._image({"image": IMAGE_CLUES}, (), known | hints.UNIT.values)
        outputs = self._roles("outputs", keypoints.EXTRACTOR_CLUES, ("scores",))
        points = self._samples.get(outputs["keypoints"].name)
        if points is not None and points.size and 0 < np.abs(points).max() <= 1:
            self._values["keypoint_units"] = "signed" if points.min() < 0 else "fraction"

    def _matcher(self) -> None:
        self._roles("inputs", keypoints.MATCHER_INPUT_CLUES)
        self._roles("outputs", keypoints.MATCHER_OUTPUT_CLUES, ("scores0",))
        names = self._values["inputs"]
        descriptors = next(t for t in self._signature.inputs if t.name == names["descriptors0"])
        presets = [
            Choice(preset.title, {"extractor": preset.name})
            for preset in catalog.presets("match")
            if preset.options.get("dimensions", 128) in descriptors.shape
        ]
        hint = "What this matcher was trained on: a preset, or an extractor's card."
        self._questions.append(
            Question("extractor", "Extractor", hint, tuple(presets), "file", "Model cards (*.toml)")
        )
        units = {
            "long-side": "−1 to 1 along the long side (LightGlue)",
            "signed": "−1 to 1 along each side",
            "fraction": "0 to 1",
            "pixels": "Pixels",
        }
        choices = tuple(Choice(title, {"keypoint_units": key}) for key, title in units.items())
        hint = "How the graph takes the positions of keypoints."
        self._questions.append(Question("keypoint_units", "Positions", hint, choices))

    def _image(
        self,
        clues: Mapping[str, Sequence[Clue]],
        resizes: Sequence[str],
        known: Values | None = None,
        optional: Sequence[str] = (),
    ) -> None:
        image = self._roles("inputs", clues, optional)["image"]
        if image.shape and not looks_like_image(image) and len(image.shape) != 3:
            raise self._refuse(f"its input {image} is not an image")
        layout = layout_of(image)
        stated = hints.stated_processing(self._file, self._signature.metadata)
        values = {"layout": layout, **(known or {}), **stated}
        if fixed := fixed_size(image, layout):
            values["size"] = fixed
        elif "size" not in values:
            side = (
                1280 if "phrases" in self._values["inputs"] else _USUAL_SIDE[self._values["task"]]
            )
            size = [
                image.side(axis) or side for axis in ((-2, -1) if layout == "nchw" else (-3, -2))
            ]
            choice = Choice(f"{size[1]}×{size[0]}", {"size": size})
            hint = "The graph takes any size. Give the one that it was trained at."
            self._questions.append(Question("size", "Size", hint, (choice,), "size"))
        if "resize" not in values:
            ways = (*resizes, *(() if fixed else ("fit",)))
            choices = tuple(Choice(_RESIZES[way], {"resize": way}) for way in ways)
            self._questions.append(
                Question("resize", "Resize", "How a frame gets that size.", choices)
            )
        if not image.dtype.startswith("float"):
            values = {k: v for k, v in values.items() if k not in ("mean", "std", "value_range")}
        elif not values.keys() & {"mean", "value_range"}:
            grey = image.side(-3 if layout == "nchw" else -1) == 1
            signed = Choice(hints.SIGNED.title, {"mean": 0.5, "std": 0.5})
            options = (hints.UNIT, signed, hints.LEVELS) if grey else hints.NORMALISATIONS
            hint = "What the model was trained on. A wrong choice gives poor results, not an error."
            self._questions.append(Question("mean", "Pixel values", hint, options))
        self._values |= values

    def _labels(self, count: int | None) -> None:
        for names in hints.stated_labels(self._file, self._signature.metadata):
            if count in (None, len(names)):
                self._values["labels"] = names
                return
        title = f"Names of {count} classes" if count and count > 1 else "Class names"
        hint = "A text file has one name on each line."
        choices = hints.label_choices(count)
        self._questions.append(
            Question("labels", title, hint, choices, "file", "Text (*.txt *.names)")
        )

    def _roles(
        self, table: str, clues: Mapping[str, Sequence[Clue]], optional: Sequence[str] = ()
    ) -> dict[str, Tensor]:
        tensors = self._signature.inputs if table == "inputs" else self._outputs
        found = guess_roles(tensors, clues)
        if missing := [role for role in clues if role not in found and role not in optional]:
            raise self._refuse(f"none of its {table} looks like `{missing[0]}`")
        if table == "inputs" and (unfed := [t for t in tensors if t not in found.values()]):
            raise self._refuse(f"a card cannot feed its input {unfed[0]}")
        self._values[table] = {role: found[role].name for role in clues if role in found}
        return found

    def _are_scores(self, tensor: Tensor) -> bool:
        """Whether the graph has applied its softmax or sigmoid itself."""
        values = self._samples.get(tensor.name)
        return values is not None and bool(values.size) and 0 <= values.min() <= values.max() <= 1

    def _refuse(self, problem: str) -> InputError:
        signature = self._signature
        return InputError(
            f"{self._file} cannot be used to {self._values['task']}: {problem}.",
            f"Inputs: {listing(signature.inputs)}. Outputs: {listing(signature.outputs)}.",
        )
