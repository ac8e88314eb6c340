"""Drafting a card for a graph that no other task knows, and doing without one."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import get_args

from workers.core.errors import FramescopeError
from workers.models.cards import embedded
from workers.models.cards.draft import Question, Values
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import layout_of
from workers.models.cards.sampling import SAMPLE_SIDES
from workers.models.cards.schema import Card, ImageCard, Resize
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Signature
from workers.tasks.tensor.model import TensorCard, TensorModel, image_input
from workers.tasks.tensor.result import find_grid

_MOVING = ("Identity", "Reshape", "Resize", "Squeeze", "Transpose", "Unsqueeze", "Upsample")
_IMAGE_KEYS = ImageCard.model_fields.keys() - Card.model_fields.keys()


def _recognise(graph: Drafter) -> float:
    """It takes what is left; and maps that look like a segmenter's, but cannot be class scores."""
    first = graph.outputs[0]
    if len(graph.outputs) == 1 and first.is_named("depth|dispar|heat"):
        return 0.55
    values, (height, width) = graph.samples.get(first.name), graph.sample_size
    if values is None or values.dtype.kind != "f" or not values.size:
        return 0.1
    if (grid := find_grid(values.shape, (width, height), graph.takes_channels_last)) is None:
        return 0.1
    rows, columns = values.shape[grid : grid + 2]
    is_amount = values.size == rows * columns and _ends_in_relu(graph, first.name)
    return 0.55 if is_amount or rows > 1.5 * height else 0.1


def _ends_in_relu(graph: Drafter, tensor: str) -> bool:
    """As depth often does. Other formats fuse it into a layer, so the values have to tell."""
    if graph.signature.format != "onnx":
        values = graph.samples[tensor]
        return bool(values.min() >= 0 and values.max() > 1)
    return _last_operator(graph.file, tensor) == "Relu"


def _last_operator(file: Path, tensor: str) -> str:
    """What computes a tensor's values, before they are moved about."""
    from workers.graph import onnx_graph

    made_by = onnx_graph.producers(onnx_graph.load(file, weights=False))
    node = made_by.pop(tensor, None)
    while node is not None and node.op_type in _MOVING:
        node = made_by.pop(node.input[0], None)
    return node.op_type if node is not None else ""


def _draft(graph: Drafter) -> None:
    inputs = graph.signature.inputs
    image = image_input(graph.file, inputs)
    keys = _exported_keys(graph.file, graph.signature)
    if "resize" in keys:
        graph.values |= keys
    else:
        graph.settle_processing(image, ("stretch", "pad", "letterbox"), keys, side=SAMPLE_SIDES[0])
    graph.values["inputs"] = {"image": image.name}
    if others := [str(tensor) for tensor in inputs if tensor != image]:
        hint = f"An .npz with {', '.join(others)}."
        graph.questions.append(Question("feed", "Other inputs", hint, (), "file", "Arrays (*.npz)"))


def _exported_keys(file: Path, signature: Signature) -> Values:
    """How another task's export is fed. A crop is left out: outputs are drawn on whole frames."""
    with suppress(FramescopeError):  # raw outputs are what is left when a card cannot be used
        if isinstance(card := embedded.embedded_card(file, signature.metadata), ImageCard):
            keys = card.model_dump(include=_IMAGE_KEYS, exclude_defaults=True)
            keys |= {"mean": card.mean, "std": card.std}
            crop = getattr(card, "crop_size", None)
            if not crop and card.resize in get_args(Resize):
                return keys | {"resize": card.resize}
            keys = {k: v for k, v in keys.items() if k != "resize" and not k.endswith("_edge")}
            return keys | ({"size": crop} if crop else {})
    return {}


def _assume(file: Path, signature: Signature) -> tuple[Values, str]:
    image = image_input(file, signature.inputs)
    if keys := _exported_keys(file, signature):
        stretched = f"{file.name} is fed as its card says, but frames are stretched, not cropped."
        return keys, "" if "resize" in keys else stretched
    first = layout_of(image) == "nchw"
    sides = [image.side(axis) for axis in ((-2, -1) if first else (-3, -2))]
    height, width = (side or SAMPLE_SIDES[0] for side in sides)
    order = signature.stated.get("channel_order", "rgb").upper()
    colours = "grey" if image.side(-3 if first else -1) == 1 else order
    levels = "0..1" if image.dtype.startswith("float") else "0..255"
    if "value_range" in signature.stated and image.dtype.startswith("float"):
        levels = "in the range that it states"  # which completes any card of such a file
    return {"size": [height, width]}, (
        f"{file.name} has no model card, so frames go in as {colours} {levels}, stretched to "
        f"{width}×{height}{'' if all(sides) else ' (a guess: it takes any size)'}. "
        "If it was trained otherwise, give it a card."
    )


CARDS = CardSupport(
    types=(TensorCard,), build=TensorModel, recognise=_recognise, draft=_draft, assume=_assume
)
