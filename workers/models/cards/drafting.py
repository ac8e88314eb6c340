"""Drafting a card from an ONNX graph's shapes, and from what it gives for a made-up input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.models.cards import embedded, hints
from workers.models.cards.draft import Choice, Draft, Question, Values
from workers.models.cards.image_input import fixed_size, layout_of, looks_like_image
from workers.models.cards.sampling import TryGraph, sample_outputs
from workers.models.cards.schema import ImageCard
from workers.models.cards.tensors import (
    Clue,
    Signature,
    Tensor,
    guess_roles,
    listing,
    read_signature,
    show,
)
from workers.tasks import FALLBACK_OFFER, TASKS, card_support

_PIXEL_KEYS = {"mean", "std", "value_range"}
_RESIZES = {
    "stretch": "Stretch",
    "pad": "Keep the shape; pad right and below",
    "letterbox": "Keep the shape; pad on both sides",
    "fit": "Keep the shape; no padding",
    "crop": "Keep the shape; crop the centre",
}


def draft_card(
    file: Path, try_graph: TryGraph | None, task: str = "", answers: Mapping[str, Any] | None = None
) -> Draft:
    """With no `task`, the one that is surest of the graph drafts it."""
    signature = read_signature(file)
    if (card := embedded.embedded_card(file, signature.metadata, task)) is not None:
        return Draft(embedded.card_values(card), (), *_in_words(signature))
    graph = Drafter(file, signature, try_graph, answers)
    return graph.draft(task or graph.likeliest_task())


def _in_words(signature: Signature) -> tuple[tuple[str, ...], tuple[str, ...]]:
    inputs, outputs = (
        tuple(f"{t.name}  {t.dtype} {show(t.shape)}" for t in tensors)
        for tensors in (signature.inputs, signature.outputs)
    )
    return inputs, outputs


class Drafter:
    """A graph that has been looked into. A task fills in `values`, and asks `questions`."""

    def __init__(
        self,
        file: Path,
        signature: Signature,
        try_graph: TryGraph | None,
        answers: Mapping[str, Any] | None = None,
    ) -> None:
        self.file, self.signature, self.answers = file, signature, answers or {}
        self.samples, self._sample_side = sample_outputs(signature, try_graph)
        self.outputs = [  # with the samples' shapes, where there are any
            replace(t, shape=self.samples[t.name].shape) if t.name in self.samples else t
            for t in signature.outputs
        ]
        self.values: Values = {}
        self.questions: list[Question] = []
        self.assumed: dict[str, str] = {}
        self.is_stated = False  # its metadata names a family whose habits are known
        self._image = next(filter(looks_like_image, signature.inputs), signature.inputs[0])

    def likeliest_task(self) -> str:
        return max(TASKS, key=lambda name: card_support(name).recognise(self))

    def draft(self, task: str) -> Draft:
        self.values = {"task": task, "file": str(self.file)}
        card_support(task).draft(self)
        return Draft(self.values, tuple(self.questions), *_in_words(self.signature), self.assumed)

    @property
    def takes_channels_last(self) -> bool:
        return layout_of(self._image) == "nhwc"

    @property
    def sample_size(self) -> list[int]:
        """The height and width of the made-up input."""
        axes = (-3, -2) if self.takes_channels_last else (-2, -1)
        return [self._image.side(axis) or self._sample_side for axis in axes]

    @property
    def canvas(self) -> tuple[int, int]:
        """The same, width first."""
        height, width = self.sample_size
        return width, height

    def stated_labels(self) -> list[list[str]]:
        packed = [list(self.signature.labels)] if self.signature.labels else []
        return [*packed, *hints.stated_labels(self.file, self.signature.metadata)]

    def assume(self, values: Values, basis: str) -> None:
        """Set keys that are guesses, but too small to ask about."""
        self.values |= values
        self.assumed |= dict.fromkeys(values, basis)

    def settle_image(
        self,
        clues: Mapping[str, Sequence[Clue]],
        resizes: Sequence[str],
        known: Values | None = None,
        optional: Sequence[str] = (),
        *,
        side: int,
        usual: hints.Convention | None = None,
    ) -> None:
        image = self.settle_roles("inputs", clues, optional)["image"]
        if image.shape and not looks_like_image(image) and len(image.shape) != 3:
            raise self.refuse(f"its input {image} is not an image")
        self.settle_processing(image, resizes, known, side=side, usual=usual)

    def settle_processing(
        self,
        image: Tensor,
        resizes: Sequence[str],
        known: Values | None = None,
        *,
        side: int,
        usual: hints.Convention | None = None,
    ) -> None:
        """`resizes` are the likely ones, and `side` is the guess if the graph takes any size."""
        layout, basis = layout_of(image), f"usual for {usual.family}" if usual else ""
        values = {"layout": layout, **self._stated(usual, known or {})}
        if usual is not None and not usual.stated:
            self.assume({k: v for k, v in usual.keys.items() if k not in values}, basis)
        if fixed := fixed_size(image, layout):
            values["size"] = fixed
        elif "size" not in values:
            axes = (-2, -1) if layout == "nchw" else (-3, -2)
            size = [image.side(axis) or (usual and usual.side) or side for axis in axes]
            choice = Choice(f"{size[1]}×{size[0]}", {"size": size})
            hint = "The graph takes any size. Give the one that it was trained at."
            self.questions.append(Question("size", "Size", hint, (choice,), "size", basis=basis))
        if "resize" not in values:
            ways = [*resizes, *(() if fixed else ("fit",))]
            ways.sort(key=lambda way: usual is None or way != usual.resize)
            choices = tuple(Choice(_RESIZES[way], {"resize": way}) for way in ways)
            hint = "How a frame gets that size."
            self.questions.append(
                Question("resize", "Resize", hint, choices, basis=basis, tried=True)
            )
        grey = image.side(-3 if layout == "nchw" else -1) == 1
        if not image.dtype.startswith("float"):
            values = {k: v for k, v in values.items() if k not in _PIXEL_KEYS}
        elif not values.keys() & {"mean", "value_range"}:
            self._ask_pixel_values(grey, usual.pixels if usual else None, basis)
        self.values |= values

    def _stated(self, usual: hints.Convention | None, known: Values) -> Values:
        """From the least certain source to the most. Pixel values come from one source alone."""
        sources = [known, hints.stated_processing(self.file, self.signature.metadata)]
        sources.append(
            {k: v for k, v in self.signature.stated.items() if k in ImageCard.model_fields}
        )
        if usual is not None and usual.stated and usual.pixels is not None:
            self.is_stated = True
            sources.append({"resize": usual.resize, **usual.pixels.values, **usual.keys})
        values: Values = {}
        for source in sources:
            replaced = _PIXEL_KEYS if source.keys() & _PIXEL_KEYS else ()
            values = {k: v for k, v in values.items() if k not in replaced} | source
        return values

    def _ask_pixel_values(self, grey: bool, usual: Choice | None, basis: str) -> None:
        signed = Choice(hints.SIGNED.title, {"mean": 0.5, "std": 0.5})
        options = (hints.UNIT, signed, hints.LEVELS) if grey else hints.NORMALISATIONS
        if usual is not None and (not grey or usual in options):
            options = (usual, *(choice for choice in options if choice != usual))
        else:
            basis = ""
        hint = "What the model was trained on. A wrong choice gives poor results, not an error."
        self.questions.append(
            Question("mean", "Pixel values", hint, options, basis=basis, tried=True)
        )

    def settle_labels(self, count: int | None, usual: Choice | None = None) -> None:
        for names in self.stated_labels():
            if count in (None, len(names)):
                self.values["labels"] = names
                return
        title = f"Names of {count} classes" if count and count > 1 else "Class names"
        hint = "A text file has one name on each line."
        choices = (*([usual] if usual else []), *hints.label_choices(count))
        basis = "by their number" if choices[0].values else "none came with it"
        self.questions.append(
            Question("labels", title, hint, choices, "file", "Text (*.txt *.names)", basis)
        )

    def settle_roles(
        self, table: str, clues: Mapping[str, Sequence[Clue]], optional: Sequence[str] = ()
    ) -> dict[str, Tensor]:
        tensors = self.signature.inputs if table == "inputs" else self.outputs
        found = guess_roles(tensors, clues)
        if missing := [role for role in clues if role not in found and role not in optional]:
            raise self.refuse(f"none of its {table} looks like `{missing[0]}`")
        if table == "inputs" and (unfed := [t for t in tensors if t not in found.values()]):
            raise self.refuse(f"a card cannot feed its input {unfed[0]}")
        self.values[table] = {role: found[role].name for role in clues if role in found}
        return found

    def are_scores(self, tensor: Tensor) -> bool:
        """Whether the graph has applied its softmax or sigmoid itself."""
        values = self.samples.get(tensor.name)
        return values is not None and bool(values.size) and 0 <= values.min() <= values.max() <= 1

    def refuse(self, problem: str, remedy: str = "") -> InputError:
        signature = self.signature
        return InputError(
            f"{self.file} cannot be used to {self.values['task']}: {problem}.",
            f"Inputs: {listing(signature.inputs)}. Outputs: {listing(signature.outputs)}. "
            + f"{remedy} {FALLBACK_OFFER}".strip(),
        )
