"""Any graph with an image input. Its other inputs come from an `.npz`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.models import weights
from workers.models.base import Arrays, Model, RunGraph
from workers.models.cards.image_input import IMAGE_CLUES, ImageInput, layout_of
from workers.models.cards.network import Network
from workers.models.cards.schema import ImageCard, Text
from workers.models.cards.tensors import Tensor, anything, fits, listing, show
from workers.tasks.tensor.result import Tensors, find_grid

MAX_FEED_BYTES = 2 << 30


class TensorCard(ImageCard):
    feed: Text | None = None  # an .npz with the other inputs, by their names

    path_keys = (*ImageCard.path_keys, "feed")
    output_roles = ()  # any names; by default, all of the graph's outputs


def takes_image(tensor: Tensor) -> bool:
    """A side that the graph leaves open may be the channels'."""
    channels = tensor.side(-3 if layout_of(tensor) == "nchw" else -1)
    wanted = {4: (1, 3, None), 3: (3,)}.get(len(tensor.shape), ())
    return not tensor.shape or (channels in wanted and tensor.dtype != "bool")


def image_input(file: Path | None, inputs: Sequence[Tensor], fed: Sequence[str] = ()) -> Tensor:
    """The input that frames go to: by choice not one of `fed`, in colour, and large."""
    if not (fitting := list(filter(takes_image, inputs))):
        raise InputError(
            f"{file} has no input that a frame fits: it takes {listing(inputs)}.",
            "An image input is [batch, channels, height, width], or has its channels last, with "
            "1 or 3 of them. Export the model with such an input.",
        )
    return max(fitting, key=lambda t: (t.name not in fed, 3 in t.shape, _size(t)))


def _size(tensor: Tensor) -> int:
    return math.prod(side if isinstance(side, int) else 256 for side in tensor.shape[1:])


class TensorModel(Model):
    main_graph = "main"

    def __init__(self, card: TensorCard, network: Network, name: str) -> None:
        signature, path = network.signature, card.locate(card.feed) if card.feed else None
        given = _read_feed(path) if path else {}
        if signature is None:
            image = network.inputs({"image": IMAGE_CLUES})["image"]
            others = [Tensor(key, array.shape, array.dtype.name) for key, array in given.items()]
        else:
            named = [t for t in signature.inputs if t.name == card.inputs.get("image", t.name)]
            if not named:
                offer = f"The graph's inputs are {listing(signature.inputs)}."
                raise card.refuse("inputs.image", "the graph has no such input.", offer)
            image = image_input(network.file, named, list(given))
            others = [tensor for tensor in signature.inputs if tensor != image]
        self._feed = ImageInput(card, image)
        self._channels_last = (card.layout or layout_of(image)) == "nhwc"
        self._others = {f"feed:{t.name}": _value(t, given, network.file, path) for t in others}
        if signature is None or card.outputs:
            outputs = network.outputs(dict.fromkeys(card.outputs or ["output"], (anything,)))
        else:
            outputs = {tensor.name: tensor for tensor in signature.outputs}
        self.port = network.port(
            self.main_graph,
            {"image": image, **dict(zip(self._others, others, strict=True))},
            outputs,
            lambda: {"image": self._feed.example(), **self._others},
            {"image": self._feed.axes},
        )
        fingerprint = network.fingerprint(weights.fingerprint(path) if path else "")
        self.info = ModelInfo("tensor", name, fingerprint)

    def predict(self, run: RunGraph, images: Sequence[Pixels], **_: Any) -> list[Tensors]:
        results = []
        for image in images:  # one at a time: an unknown output need not have a batch axis
            tensor, placement = self._feed.one(image)
            arrays = self.port.run(run, image=tensor, **self._others)
            for name, array in arrays.items():
                if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
                    raise InputError(
                        f"{self.info.name}: the output {name!r} is not a tensor of numbers.",
                        "In a card, name the outputs to use under [outputs].",
                    )
            canvas, (rows, columns) = placement.canvas, placement.region
            grids = {n: find_grid(a.shape, canvas, self._channels_last) for n, a in arrays.items()}
            region = np.divide((columns.start, rows.start, columns.stop, rows.stop), canvas * 2)
            results.append(Tensors.of(arrays, grids, tuple(region.tolist())))
        return results


def _read_feed(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as stored:
            if sum(entry.file_size for entry in stored.zip.infolist()) > MAX_FEED_BYTES:
                raise InputError(f"{path} holds more than the limit of {MAX_FEED_BYTES >> 30} GB.")
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # a damaged archive raises nearly anything
        remedy = "Save it with numpy.savez(path, NAME=array)."
        raise InputError(f"{path} is not an .npz of plain arrays.", remedy) from error
    return arrays


def _value(tensor: Tensor, given: Arrays, graph: Path | None, feed: Path | None) -> Any:
    wanted = f"the input {tensor} ({tensor.dtype})"
    # `run --inputs` writes the longer name.
    array = given.get(tensor.name, given.get(f"input.{tensor.name}"))
    if array is None:
        held = f" {feed.name} holds {', '.join(given) or 'nothing'}." if feed else ""
        raise InputError(
            f"{graph}: there is nothing to feed {wanted} with.{held}",
            "Save it under that name with numpy.savez, and give the file as --feed, or as "
            "`feed` in a card.",
        )
    if array.ndim == len(tensor.shape) - 1:
        array = array[None]  # it was saved without its batch axis
    if tensor.shape and not fits(tensor.shape, array.shape):
        raise InputError(
            f"{feed} has shape {show(array.shape)} for {wanted}.", "Save it in that shape."
        )
    numeric = array.dtype.kind in "biuf" and np.isfinite(array).all()
    if not numeric or not np.allclose(array.astype(tensor.dtype), array, rtol=1e-3):
        raise InputError(f"{feed} has values that {wanted} cannot hold.", "Save it in that type.")
    return array
