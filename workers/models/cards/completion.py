"""Holds a card against what a ready file states of its input and its classes."""

from __future__ import annotations

from dataclasses import replace

from workers.models.cards import hints
from workers.models.cards.schema import Card, ImageCard
from workers.models.files.signature import Signature, Tensor
from workers.models.files.stated import PIXEL_KEYS, fed_range

_FAR_OFF = 8  # times a quantized input's range; the usual normalisations are within 5 of each other


def with_input_types(card: Card, signature: Signature) -> Signature:
    """With `[dtypes] image = "uint8"`, a quantized input takes the frame's bytes as they are."""
    image = _image(card, signature)
    if image is None or image.quantization is None or card.dtypes.get("image") != "uint8":
        return signature
    if image.quantization.dtype != "uint8":
        problem = f"the input {image} is quantized as {image.quantization.dtype}, not as uint8."
        raise card.refuse("dtypes.image", problem, "Leave it out: the engine quantizes the input.")
    raw = replace(image, dtype="uint8", quantization=None)
    return replace(signature, inputs=tuple(raw if t == image else t for t in signature.inputs))


def completed(card: Card, signature: Signature | None) -> Card:
    """The card, with the pixel values and labels that it leaves out and the file states."""
    if signature is None or signature.format == "onnx" or not isinstance(card, ImageCard):
        return card
    image, given = _image(card, signature), card.model_fields_set
    keys = [] if "channel_order" in given else ["channel_order"]
    if image and image.dtype.startswith("float") and given.isdisjoint(PIXEL_KEYS):
        keys += PIXEL_KEYS
    values = {key: signature.stated[key] for key in keys if key in signature.stated}
    if signature.labels and not getattr(card, "labels", True):
        values["labels"] = list(signature.labels)
    card = card.model_copy(update=values)
    if image is not None:
        _check_range(card, image)
    return card


def with_stated_labels(card: Card, metadata: dict[str, str]) -> Card:
    labels = hints.label_list(hints.literal(metadata.get("names", "")))
    lacks_them = not getattr(card, "labels", True)
    return card.model_copy(update={"labels": labels}) if labels and lacks_them else card


def _image(card: Card, signature: Signature) -> Tensor | None:
    named = (t for t in signature.inputs if t.name == card.inputs.get("image", t.name))
    return next((tensor for tensor in named if len(tensor.shape) >= 3), None)


def _check_range(card: ImageCard, image: Tensor) -> None:
    """Quantizing would clip such pixels, or round them all to a level or two, in silence."""
    if image.quantization is None or not {len(card.mean), len(card.std)} <= {1, 3}:
        return
    low, high = fed_range(card.mean, card.std, card.value_range or 1)
    least, most = image.quantization.range
    if not 1 / _FAR_OFF < (high - low) / (most - least) < _FAR_OFF:
        raise card.refuse(
            next((key for key in PIXEL_KEYS if key in card.model_fields_set), "file"),
            f"the card gives pixels from {low:.3g} to {high:.3g}, but the input {image} is "
            f"quantized for {least:.3g} to {most:.3g}.",
            "Set `value_range`, `mean` and `std` as the model was trained.",
        )
