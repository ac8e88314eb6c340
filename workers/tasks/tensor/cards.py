"""Drafting a card for a graph that no other task knows, and doing without one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from workers.models.cards.draft import Question
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import layout_of
from workers.models.cards.sampling import SAMPLE_SIDES
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Signature
from workers.tasks.tensor.model import TensorCard, TensorModel, image_input
from workers.tasks.tensor.result import find_grid

_MOVING = ("Identity", "Reshape", "Resize", "Squeeze", "Transpose", "Unsqueeze", "Upsample")


def _recognise(graph: Drafter) -> float:
    """It takes what is left; and maps that look like a segmenter's, but cannot be class scores."""
    first = graph.outputs[0]
    if len(graph.outputs) == 1 and first.is_named("depth|dispar|heat"):
        return 0.55
    values, (height, width) = graph.samples.get(first.name), graph.sample_size
    if values is None or values.dtype.kind != "f" or not values.size:
        return 0.1
    if (grid := find_grid(values.shape, (width, height), False)) is None:
        return 0.1
    rows, columns = values.shape[grid : grid + 2]
    is_amount = values.size == rows * columns and _last_operator(graph.file, first.name) == "Relu"
    return 0.55 if is_amount or rows > 1.5 * height else 0.1


def _last_operator(file: Path, tensor: str) -> str:
    """What computes a tensor's values, before they are moved about. Depth often ends in a ReLU."""
    from workers.graph import onnx_graph

    made_by = onnx_graph.producers(onnx_graph.load(file, weights=False))
    node = made_by.pop(tensor, None)
    while node is not None and node.op_type in _MOVING:
        node = made_by.pop(node.input[0], None)
    return node.op_type if node is not None else ""


def _draft(graph: Drafter) -> None:
    inputs = graph.signature.inputs
    image = image_input(graph.file, inputs)
    ways = ("stretch", "pad", "letterbox")
    graph.settle_processing(image, ways, side=SAMPLE_SIDES[0])
    graph.values["inputs"] = {"image": image.name}
    if others := [str(tensor) for tensor in inputs if tensor != image]:
        hint = f"An .npz with {', '.join(others)}."
        graph.questions.append(Question("feed", "Other inputs", hint, (), "file", "Arrays (*.npz)"))


def _assume(file: Path, signature: Signature) -> tuple[dict[str, Any], str]:
    image = image_input(file, signature.inputs)
    first = layout_of(image) == "nchw"
    sides = [image.side(axis) for axis in ((-2, -1) if first else (-3, -2))]
    height, width = (side or SAMPLE_SIDES[0] for side in sides)
    colours = "grey" if image.side(-3 if first else -1) == 1 else "RGB"
    white = 1 if image.dtype.startswith("float") else 255
    return {"size": [height, width]}, (
        f"{file.name} has no model card, so frames go in as {colours} 0..{white}, stretched to "
        f"{width}×{height}{'' if all(sides) else ' (a guess: it takes any size)'}. "
        "If it was trained otherwise, give it a card."
    )


CARDS = CardSupport(
    types=(TensorCard,), build=TensorModel, recognise=_recognise, draft=_draft, assume=_assume
)
