"""Runs variations of a card on the saved frames, and never runs the graph twice on one input."""

from __future__ import annotations

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from workers.compare.fit.choices import triple
from workers.core.errors import EngineError, InputError
from workers.core.frames import Frame
from workers.core.progress import Progress, check_cancelled, report
from workers.engine.card_runner import CardRunner
from workers.models.base import Arrays, Graph, Model
from workers.models.cards.draft import Values
from workers.models.cards.image_input import layout_of
from workers.models.cards.schema import Card
from workers.models.cards.tensors import Tensor

_CACHE_BYTES = 256 << 20
UNUSABLE = (InputError, EngineError)  # a variation that the graph refuses, or that overflows it


@dataclass(frozen=True, eq=False)
class Trial:
    result: Any
    outputs: Arrays  # the graph's own


class _Fed(Exception):
    """Stops a model once its inputs are known."""


class Trials:
    def __init__(self, runner: CardRunner, card: Card, settings: dict[str, Any]) -> None:
        model = runner.model(card)
        self.card: Card = model.card or card  # with what its file states
        self.settings = dict(settings)
        self.inferences = 0
        self._runner = runner
        self._models: dict[str, Model | None] = {key_of({}): model}
        self._outputs: OrderedDict[bytes, Arrays] = OrderedDict()
        self._bytes = 0

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model({}).info.labels

    def own_values(self, frame: Frame) -> Values:
        """The card's keys, with those that it leaves to the graph filled in."""
        fed = self.fed({}, frame)
        values = self.card.model_dump()
        channels, *size = planes_of(fed).shape
        return values | {
            "size": None if values["resize"] == "shortest-edge" else values["size"] or size,
            "channel_order": values["channel_order"] or ("grey" if channels == 1 else "rgb"),
            "value_range": values["value_range"] or (1 if fed.dtype.kind == "f" else 255),
            "mean": triple(values["mean"])[:channels],
            "std": triple(values["std"])[:channels],
        }

    def allows(self, changes: Values) -> bool:
        """Whether they make a card that fits the graph."""
        if (key := key_of(changes)) not in self._models:
            try:
                self._models[key] = self._runner.model(self.varied(changes))
            except (ValidationError, InputError):
                self._models[key] = None
        return self._models[key] is not None

    def varied(self, changes: Values) -> Card:
        values = self.card.model_dump(exclude_unset=True) | changes
        return type(self.card).model_validate(values).placed_at(self.card.path)

    def fed(self, changes: Values, frame: Frame) -> NDArray[Any]:
        """The image tensor that the graph would get."""

        def stop(graph: Graph, inputs: Arrays) -> Arrays:
            raise _Fed(inputs[_image_name(inputs)])

        check_cancelled()
        try:
            self._model(changes).predict(stop, [frame.pixels], **self.settings)
        except _Fed as fed:
            return np.asarray(fed.args[0])
        raise InputError(f"{self.card.path} runs no graph on a frame.")

    def run(
        self,
        changes: Values,
        frame: Frame,
        image: NDArray[Any] | None = None,
        outputs: Arrays | None = None,
    ) -> Trial:
        """`image` stands in for the card's own input, and `outputs` for some of the graph's."""
        found: Arrays = {}

        def run(graph: Graph, inputs: Arrays) -> Arrays:
            if image is not None:
                inputs = inputs | {_image_name(inputs): image}
            found.update(self._infer(graph, inputs) | (outputs or {}))
            return found

        check_cancelled()
        (result,) = self._model(changes).predict(run, [frame.pixels], **self.settings)
        return Trial(result, found)

    def _model(self, changes: Values) -> Model:
        if not self.allows(changes) or (model := self._models[key_of(changes)]) is None:
            raise InputError(f"{self.card.path} does not fit its graph with {changes}.")
        return model

    def _infer(self, graph: Graph, inputs: Arrays) -> Arrays:
        digest = hashlib.sha1(usedforsecurity=False)
        for array in inputs.values():
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        if (key := digest.digest()) not in self._outputs:
            self.inferences += 1
            report(Progress("Trying variations of the card", self.inferences, unit="runs"))
            # A runtime may reuse its buffers.
            outputs = {name: np.array(a) for name, a in self._runner.run(graph, inputs).items()}
            self._outputs[key] = outputs
            self._bytes += sum(array.nbytes for array in outputs.values())
        self._outputs.move_to_end(key)
        while self._bytes > _CACHE_BYTES and len(self._outputs) > 1:
            self._bytes -= sum(a.nbytes for a in self._outputs.popitem(last=False)[1].values())
        return self._outputs[key]


Measure = Callable[[Values, int], float]  # a variation's residual on one of the frames


def key_of(changes: Values) -> str:
    return json.dumps(changes, sort_keys=True)


def channels_last(shape: Sequence[int]) -> bool:
    return layout_of(Tensor("", tuple(shape))) == "nhwc"


def planes_of(image: NDArray[Any]) -> NDArray[Any]:
    """(channels, height, width) of a tensor of either layout, with or without a batch axis."""
    image = image.reshape((1, *image.shape)[-3:])
    return image.transpose(2, 0, 1) if channels_last(image.shape) else image


def _image_name(inputs: Arrays) -> str:
    return max(inputs, key=lambda name: (inputs[name].dtype.kind != "b", inputs[name].size))
