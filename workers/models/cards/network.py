"""The network that a card names: a graph's file, a runtime's own file, or a factory's module."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.storage import content_key
from workers.models import weights
from workers.models.base import Arrays, Graph, RunGraph
from workers.models.cards.completion import completed, with_input_types, with_stated_labels
from workers.models.cards.schema import Card
from workers.models.cards.tensors import Clue, Signature, Tensor, assign_roles, read_signature
from workers.models.cards.trust import Factory, agreed_code
from workers.models.files import exporter_metadata, kinds

# For each input's role and axis: what the axis means, and its least, usual and greatest length.
Axes = Mapping[str, Mapping[int, tuple[str, tuple[int, int, int]]]]
_REVISION = 1  # raise it when the processing changes


@dataclass(frozen=True)
class Port:
    """A graph whose tensors go by their roles."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]

    def run(self, run: RunGraph, **inputs: Any) -> Arrays:
        found = run(self.graph, _by_name(self.inputs, inputs))
        return {role: found[tensor.name] for role, tensor in self.outputs.items()}


class Network:
    def __init__(self, card: Card, replacement: Path | None = None) -> None:
        """`replacement` stands in for the card's `file`, or for its factory's `weights`."""
        self.signature: Signature | None = None  # not every file can be looked into
        self.factory: Factory | None = None
        self.header: dict[str, str] = {}  # what an exporter put before a built file
        key = "file" if card.file else "weights"
        name = card.file or card.weights
        self.file = replacement or (card.locate(name) if name else None)
        if card.file and self.file is not None and self.file.is_dir():
            refusal = kinds.refusal_of_file(self.file)
            raise card.refuse(key, refusal.message, refusal.remedy)
        if self.file is not None and not self.file.is_file():
            raise card.refuse(key, f"there is no file {self.file}.", "Paths start at the card.")
        if card.factory:
            self.factory = agreed_code(card, "factory")
            if self.file is not None:
                kinds.require_whole(self.file)
        elif self.file is not None:
            self.signature = _look_into(card, self.file)
            if self.signature is None:
                self.header = exporter_metadata.in_engine(self.file)
        self.card = self._completed(card)  # build the model from this one
        beside = self.signature.weight_names if self.signature else ()
        files = [self.file, *map(self.file.parent.joinpath, beside)] if self.file else []
        self.key = content_key(
            weights.fingerprint(*filter(Path.is_file, files)), self.factory and self.factory.digest
        )

    def for_card(self, card: Card) -> Network:
        """For another card that names the same file, which is not read again."""
        network = copy.copy(self)
        network.card = self._completed(card)
        return network

    def _completed(self, card: Card) -> Card:
        return with_stated_labels(completed(card, self.signature), self.header)

    def fingerprint(self, *more: object) -> str:
        """Of all that decides the results. Where the files lie does not."""
        places = {*self.card.path_keys, "version"}
        stated = self.card.model_dump(exclude=places, exclude_defaults=True)
        return content_key(_REVISION, self.key, stated, more)

    def inputs(
        self, clues: Mapping[str, Sequence[Clue]], optional: Sequence[str] = ()
    ) -> dict[str, Tensor]:
        tensors = self.signature.inputs if self.signature else None
        found = assign_roles(self.card, "inputs", tensors, clues, optional)
        if tensors is None:
            dtypes = {"mask": "bool", **self.card.dtypes}
            return {role: replace(t, dtype=dtypes.get(role, t.dtype)) for role, t in found.items()}
        return found

    def outputs(
        self, clues: Mapping[str, Sequence[Clue]], optional: Sequence[str] = ()
    ) -> dict[str, Tensor]:
        tensors = self.signature.outputs if self.signature else None
        return assign_roles(self.card, "outputs", tensors, clues, optional)

    def port(
        self,
        name: str,
        inputs: dict[str, Tensor],
        outputs: dict[str, Tensor],
        example: Callable[[], Arrays],
        axes: Axes,
    ) -> Port:
        """`example` makes inputs by role. A factory's module is exported with them."""
        names = tuple(tensor.name for tensor in outputs.values())
        dynamic: dict[str, dict[int, str]] = {}
        ranges = {}
        for role, tensor in inputs.items():
            for axis, (meaning, lengths) in axes.get(role, {}).items():
                own = tensor.shape[axis] if tensor.shape else meaning
                if isinstance(own, str):
                    ranges[own] = lengths
                    if lengths[0] != lengths[2]:
                        dynamic.setdefault(tensor.name, {})[axis] = own

        def module() -> Any:
            from workers.models.cards.factory import build_module

            assert self.factory is not None
            return build_module(self.factory, self.file, names)

        graph = Graph(
            name,
            self.fingerprint(name, ranges),
            names,
            module=module if self.factory else None,
            example=lambda: _by_name(inputs, example()),
            dynamic=dynamic,
            axes=ranges,
            file=None if self.factory else self.file,
            allows_minus_infinity=self.card.takes_prompt,
        )
        return Port(graph, inputs, outputs)


def _look_into(card: Card, file: Path) -> Signature | None:
    try:
        kinds.require_model(file)
    except InputError as error:
        raise card.refuse("file", error.message, error.remedy) from error
    named = Path(card.file or "")
    if kinds.is_graph_file(named) and (named.suffix.lower() == ".tflite") != (
        file.suffix.lower() == ".tflite"
    ):
        raise card.refuse(
            "file",
            f"this card describes {named.name}, and {file.name} may lay its tensors out otherwise.",
            f"Give it as --engine auto={shlex.quote(str(file))}, which adapts them.",
        )
    return with_input_types(card, read_signature(file)) if kinds.is_graph_file(file) else None


def _by_name(tensors: Mapping[str, Tensor], arrays: Arrays) -> Arrays:
    return {t.name: arrays[role].astype(t.dtype, copy=False) for role, t in tensors.items()}
