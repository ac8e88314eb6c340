"""Writes exported graphs with their cards. This runs in the engine's process.

A card goes in only if, read back, it feeds the graph as the model did and gives the same results.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import FramescopeError, InputError
from workers.core.results import Result
from workers.core.storage import writing
from workers.graph.variants.saved import Verdict
from workers.models.base import Arrays, Graph, Model, RunGraph
from workers.models.cards import embedded
from workers.models.cards.draft import Values
from workers.models.cards.loader import model_of
from workers.models.cards.schema import Card
from workers.models.cards.tensors import Signature, Tensor, read_signature
from workers.models.requests import OnImages
from workers.rpc.serve import slow_step

_INSIDE = (*Card.path_keys, "dtypes")  # what the exported graph itself holds


@dataclass(frozen=True)
class Copy:
    source: Path
    target: Path
    temporary: Path  # whoever asks renames it to `target`
    rewritten: bool = False  # so what its metadata says of a target is of another graph


@dataclass(frozen=True, eq=False, kw_only=True)
class WriteDescribed(OnImages[dict[str, dict[str, str]]]):
    """Answers with the metadata that each graph was given."""

    copies: dict[str, Copy]  # by graph
    verdict: Verdict | None = None

    checks_finite = False

    def answer(self, model: Model, run: RunGraph) -> dict[str, dict[str, str]]:
        written = {}
        for name, copy in self.copies.items():
            with slow_step():
                try:
                    if name != model.main_graph:
                        raise InputError(f"it is only the {name} graph of its model")
                    written[name] = self._metadata(model, run, copy.source)
                except InputError as error:
                    reason = error.message.replace(str(copy.source), copy.target.name)
                    written[name] = embedded.no_card_metadata(model.info.task, reason.rstrip("."))
                written[name] = _write(copy, written[name], self.verdict)
        return written

    def _metadata(self, model: Model, run: RunGraph, file: Path) -> dict[str, str]:
        """Raises InputError with the reason, if no card will do."""
        described, task, signature = model.describe(), model.info.task, read_signature(file)
        if described.keys is None:
            raise InputError(described.note)
        keys = {key: value for key, value in described.keys.items() if key not in _INSIDE}
        outside = embedded.outside_keys({**keys, "task": task})
        keys = {key: value for key, value in keys.items() if key not in outside}
        notes = _earlier_notes(model)
        notes += [f"{described.note[0].upper()}{described.note[1:]}."] if described.note else []
        if outside:
            need = f"needs `{outside[0]}` too, and a card inside a file may name no file or code"
            metadata = embedded.card_metadata(task, keys, [*notes, f"It {need}."])
            if _asks_for_more(file, metadata):
                return metadata
            raise InputError(f"it {need}")

        replay = _Replay(model, run, file, signature)
        wanted = model.predict(replay.record, self.images, **self.settings)
        metadata = embedded.card_metadata(task, replay.renamed(keys), notes)
        try:
            reopened = model_of(embedded.unpacked_card(file, metadata), file.name)
            found = reopened.predict(replay.play, self.images, **self.settings)
        except InputError as error:
            cause = error.message.rpartition(f"{file}: ")[2]
            raise InputError(f"no card can say how it is fed and read ({cause[:-1]})") from error
        if len(found) != len(wanted) or not all(map(_same, found, wanted)):
            raise InputError("no card reads its outputs exactly as its model does")
        return metadata


class _Replay:
    """Keeps what the model's main graph took and gave, and holds a card's model to that."""

    def __init__(self, model: Model, run: RunGraph, file: Path, signature: Signature) -> None:
        self._main, self._run, self._file, self._signature = model.main_graph, run, file, signature
        self._runs: list[tuple[Arrays, Arrays]] = []  # by the file's names
        self._names: dict[str, dict[str, str]] = {}

    def record(self, graph: Graph, inputs: Arrays) -> Arrays:
        outputs = self._run(graph, inputs)
        if graph.name == self._main:
            taken = self._names["inputs"] = _paired(list(inputs), self._signature.inputs)
            given = self._names["outputs"] = _paired(list(outputs), self._signature.outputs)
            self._runs.append(
                (
                    {taken[name]: array for name, array in inputs.items()},
                    {given[name]: array for name, array in outputs.items()},
                )
            )
        return outputs

    def renamed(self, keys: Values) -> Values:
        """A file in the place of the model's own graph may name its tensors otherwise."""
        return keys | {
            table: {role: names.get(name, name) for role, name in keys[table].items()}
            for table, names in self._names.items()
            if table in keys
        }

    def play(self, graph: Graph, inputs: Arrays) -> Arrays:
        if graph.file != self._file:
            return self._run(graph, inputs)
        for taken, given in self._runs:
            if taken.keys() == inputs.keys() and all(
                _close(array, taken[name].astype(array.dtype)) for name, array in inputs.items()
            ):
                return given
        raise InputError("its input would differ.")


def _paired(names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, str]:
    """The file's name for each: the same, or else the next that is free."""
    own = [tensor.name for tensor in tensors]
    spare = (name for name in own if name not in names)
    return {name: name if name in own else next(spare, name) for name in names}


def _earlier_notes(model: Model) -> list[str]:
    """What was a guess stays marked as one, however often the file is exported."""
    card, notes = model.card, []
    if card is not None and card.file and Path(card.file) == card.path.absolute():
        notes = embedded.notes_of(read_signature(card.path).metadata)
    if assumed := model.info.details.get("assumed"):
        notes.append(f"Its card was assumed, not given. {assumed}")
    return notes


def _asks_for_more(file: Path, metadata: Mapping[str, str]) -> bool:
    """Whether a card that lacks a key is refused, rather than run in some other way."""
    try:
        card = embedded.unpacked_card(file, metadata)
    except InputError:
        return False
    try:
        model_of(card, file.name)
    except FramescopeError:
        return True
    return False


def _same(found: Result, wanted: Result) -> bool:
    pairs = ((getattr(found, f.name), getattr(wanted, f.name)) for f in fields(wanted))
    return all(
        _close(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else a == b
        for a, b in pairs
    )


def _close(a: Any, b: Any) -> bool:
    """To within the rounding of float32."""
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-4, atol=1e-3, equal_nan=True)


def _missed(verdict: Verdict) -> str:
    if verdict.agreement is None:
        return f"It was not shown to meet its target of {verdict.target:g}."
    return f"It missed its target of {verdict.target:g}: it agreed at {verdict.agreement:.4f}."


def _write(copy: Copy, metadata: dict[str, str], verdict: Verdict | None) -> dict[str, str]:
    from workers.graph import onnx_graph
    from workers.graph.repair.head import split_again
    from workers.models.files.joins import JOIN_KEY

    model = onnx_graph.load(copy.source)
    if split_again(model):
        parts = ", ".join(value.name for value in model.graph.output)
        note = f"Its outputs are in parts ({parts}); `{JOIN_KEY}` in its metadata joins them."
        metadata = embedded.with_notes(metadata, [note])
    earlier = {entry.key: entry.value for entry in model.metadata_props}
    lasting = [JOIN_KEY] if copy.rewritten else [JOIN_KEY, embedded.TARGET_KEY]
    metadata = {key: earlier[key] for key in lasting if key in earlier} | metadata
    if verdict is not None:
        metadata[embedded.TARGET_KEY] = json.dumps(asdict(verdict))
    if verdict is not None and not verdict.met:
        metadata = embedded.with_notes(metadata, [_missed(verdict)])
    others = {key: value for key, value in earlier.items() if not key.startswith(embedded.PREFIX)}
    del model.metadata_props[:]
    for key, value in (others | metadata).items():
        model.metadata_props.add(key=key, value=value)
    with writing(copy.target):
        copy.temporary.write_bytes(model.SerializeToString())
    return metadata
