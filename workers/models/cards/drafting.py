"""Drafting a card from an ONNX graph's shapes, and from what it gives for a made-up input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from workers.core.errors import InputError
from workers.models.cards import hints
from workers.models.cards.draft import Choice, Draft, Question, Values
from workers.models.cards.image_input import fixed_size, layout_of, looks_like_image
from workers.models.cards.sampling import SAMPLE_SIDES, TryGraph, sample_outputs
from workers.models.cards.tensors import (
    Clue,
    Tensor,
    guess_roles,
    listing,
    read_signature,
    show,
)
from workers.tasks import FALLBACK_OFFER, TASKS, card_support

_RESIZES = {
    "stretch": "Stretch",
    "pad": "Keep the shape; pad right and below",
    "letterbox": "Keep the shape; pad on both sides",
    "fit": "Keep the shape; no padding",
    "crop": "Keep the shape; crop the centre",
}


def draft_card(file: Path, try_graph: TryGraph, task: str = "") -> Draft:
    """With no `task`, the one that is surest of the graph drafts it."""
    graph = Drafter(file, try_graph)
    task = task or max(TASKS, key=lambda name: card_support(name).recognise(graph))
    graph.values = {"task": task, "file": str(file)}
    card_support(task).draft(graph)
    inputs, outputs = (
        tuple(f"{t.name}  {t.dtype} {show(t.shape)}" for t in tensors)
        for tensors in (graph.signature.inputs, graph.signature.outputs)
    )
    return Draft(graph.values, tuple(graph.questions), inputs, outputs)


class Drafter:
    """A graph that has been looked into. A task fills in `values`, and asks `questions`."""

    def __init__(self, file: Path, try_graph: TryGraph) -> None:
        self.file, self.signature = file, read_signature(file)
        self.samples = sample_outputs(self.signature, try_graph)
        self.outputs = [  # with the samples' shapes, where there are any
            Tensor(t.name, self.samples[t.name].shape, t.dtype) if t.name in self.samples else t
            for t in self.signature.outputs
        ]
        self.values: Values = {}
        self.questions: list[Question] = []

    @property
    def sample_size(self) -> list[int]:
        """The height and width of the made-up input."""
        image = self.signature.inputs[0]
        return fixed_size(image, layout_of(image)) or [SAMPLE_SIDES[0]] * 2

    def stated_labels(self) -> list[list[str]]:
        return hints.stated_labels(self.file, self.signature.metadata)

    def settle_image(
        self,
        clues: Mapping[str, Sequence[Clue]],
        resizes: Sequence[str],
        known: Values | None = None,
        optional: Sequence[str] = (),
        *,
        side: int,
    ) -> None:
        image = self.settle_roles("inputs", clues, optional)["image"]
        if image.shape and not looks_like_image(image) and len(image.shape) != 3:
            raise self.refuse(f"its input {image} is not an image")
        self.settle_processing(image, resizes, known, side=side)

    def settle_processing(
        self, image: Tensor, resizes: Sequence[str], known: Values | None = None, *, side: int
    ) -> None:
        """`resizes` are the likely ones, and `side` is the guess if the graph takes any size."""
        layout = layout_of(image)
        stated = hints.stated_processing(self.file, self.signature.metadata)
        values = {"layout": layout, **(known or {}), **stated}
        if fixed := fixed_size(image, layout):
            values["size"] = fixed
        elif "size" not in values:
            size = [
                image.side(axis) or side for axis in ((-2, -1) if layout == "nchw" else (-3, -2))
            ]
            choice = Choice(f"{size[1]}×{size[0]}", {"size": size})
            hint = "The graph takes any size. Give the one that it was trained at."
            self.questions.append(Question("size", "Size", hint, (choice,), "size"))
        if "resize" not in values:
            ways = (*resizes, *(() if fixed else ("fit",)))
            choices = tuple(Choice(_RESIZES[way], {"resize": way}) for way in ways)
            self.questions.append(
                Question("resize", "Resize", "How a frame gets that size.", choices)
            )
        if not image.dtype.startswith("float"):
            values = {k: v for k, v in values.items() if k not in ("mean", "std", "value_range")}
        elif not values.keys() & {"mean", "value_range"}:
            grey = image.side(-3 if layout == "nchw" else -1) == 1
            signed = Choice(hints.SIGNED.title, {"mean": 0.5, "std": 0.5})
            options = (hints.UNIT, signed, hints.LEVELS) if grey else hints.NORMALISATIONS
            hint = "What the model was trained on. A wrong choice gives poor results, not an error."
            self.questions.append(Question("mean", "Pixel values", hint, options))
        self.values |= values

    def settle_labels(self, count: int | None) -> None:
        for names in self.stated_labels():
            if count in (None, len(names)):
                self.values["labels"] = names
                return
        title = f"Names of {count} classes" if count and count > 1 else "Class names"
        hint = "A text file has one name on each line."
        choices = hints.label_choices(count)
        self.questions.append(
            Question("labels", title, hint, choices, "file", "Text (*.txt *.names)")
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

    def refuse(self, problem: str) -> InputError:
        signature = self.signature
        return InputError(
            f"{self.file} cannot be used to {self.values['task']}: {problem}.",
            f"Inputs: {listing(signature.inputs)}. Outputs: {listing(signature.outputs)}. "
            + FALLBACK_OFFER,
        )
