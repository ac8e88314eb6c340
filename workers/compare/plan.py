"""What a comparison runs, and on which frames."""

from __future__ import annotations

import functools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.backends import runs_only_ready_files
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.frames import FrameRef, FrameSet, Skipped, Source
from workers.core.specs import EngineSpec, ModelSpec, RuntimeInfo
from workers.core.storage import content_key
from workers.engine.evaluator import Evaluator
from workers.tasks import get_task
from workers.tasks.base import Task


@dataclass(frozen=True)
class Contender:
    """A model on an engine, or the outputs that one gave earlier."""

    model: ModelSpec | None = None
    engine: EngineSpec | None = None
    outputs: Path | None = None
    typed: str = field(default="", compare=False)  # the engine as the user wrote it

    @property
    def requested(self) -> str:
        return self.typed or str(self.outputs or self.engine)


@dataclass(frozen=True, eq=False)
class Plan:
    """The first contender is the reference."""

    task: str
    contenders: tuple[Contender, ...]
    sets: tuple[FrameSet, ...]  # the frames to judge
    settings: dict[str, Any] = field(default_factory=dict)  # for `Model.predict`
    threshold: float = DEFAULT_THRESHOLD
    truth: Path | None = None
    save_outputs: Path | None = None  # where the reference's results go
    # If an engine has to be calibrated and these are empty, the sweep fills them in.
    calibration: tuple[FrameRef, ...] = ()
    held_out: str = ""
    skipped: tuple[Skipped, ...] = ()  # input that was asked for, and cannot be read

    @property
    def definition(self) -> Task:
        return get_task(self.task)

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.task, self.settings, self.threshold)

    @property
    def in_pairs(self) -> bool:
        """A matcher's sample is a frame and the next one of its source."""
        return self.definition.in_pairs

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        """The number of each set's first sample, and then the count of all."""
        return np.cumsum([0, *(max(len(frames) - self.in_pairs, 0) for frames in self.sets)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def refs(self, number: int) -> tuple[FrameRef, ...]:
        """A sample's frames."""
        place = int(np.searchsorted(self.starts, number, side="right")) - 1
        frames, row = self.sets[place], number - self.starts[place]
        indices = frames.indices[row : row + 1 + self.in_pairs]
        return tuple(FrameRef(frames.source, int(index)) for index in indices)

    def spans(self) -> list[tuple[Source, NDArray[np.int64], slice]]:
        """Each set's source, the frame of each of its samples, and those samples' numbers."""
        return [
            (frames.source, frames.indices[: end - start], slice(int(start), int(end)))
            for frames, start, end in zip(self.sets, self.starts, self.starts[1:], strict=False)
            if end > start
        ]

    def by_source(self) -> dict[Source, tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """As `spans`, with those of one source joined."""
        parts = defaultdict(list)
        for source, indices, numbers in self.spans():
            parts[source].append([indices, np.arange(numbers.start, numbers.stop)])
        joined = {source: np.hstack(columns) for source, columns in parts.items()}
        return {source: (rows[0], rows[1]) for source, rows in joined.items()}

    @property
    def sources(self) -> list[Source]:
        """One for each video or folder that is judged."""
        return list({frames.source.path: frames.source for frames in self.sets}.values())

    @property
    def labels(self) -> tuple[str, ...]:
        return labels_of(self.contenders)

    def key(self) -> str:
        frames = [(f.source.location, f.source.fingerprint, f.indices.tolist()) for f in self.sets]
        return content_key({**self.to_json(), "sets": frames})

    def to_json(self) -> dict[str, Any]:
        sets = [{"source": asdict(f.source), "runs": _runs(f.indices)} for f in self.sets]
        fields = asdict(replace(self, sets=())) | {"sets": sets}
        return dict(json.loads(json.dumps(fields, default=os.fspath)))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Plan:
        def source(fields: dict[str, Any]) -> Source:
            return Source(**_paths(fields, "root"))

        contenders = tuple(
            Contender(
                item["model"] and ModelSpec(**_paths(item["model"], "weights")),
                item["engine"] and EngineSpec(**_paths(item["engine"], "file")),
                item["outputs"] and Path(item["outputs"]),
                item["typed"],
            )
            for item in data["contenders"]
        )
        sets = tuple(
            FrameSet(source(item["source"]), _indices(item["runs"], item["source"]["frames"]))
            for item in data["sets"]
        )
        return cls(
            data["task"],
            contenders,
            sets,
            dict(data["settings"]),
            float(data["threshold"]),
            data["truth"] and Path(data["truth"]),
            data["save_outputs"] and Path(data["save_outputs"]),
            tuple(FrameRef(source(ref["source"]), ref["index"]) for ref in data["calibration"]),
            data["held_out"],
            tuple(Skipped(str(s["path"]), str(s["reason"])) for s in data.get("skipped", ())),
        )


def engine_label(engine: EngineSpec, actual: RuntimeInfo | None = None) -> str:
    """Once it has run, it has the real precision: the default variant runs any file as it is."""
    variant = engine.variant
    if variant == "fp32" and actual is not None:
        variant = actual.stored_as
    elif variant == "fp32" and (engine.file or runs_only_ready_files(engine.backend)):
        variant = ""
    name = replace(engine, file=engine.file and Path(engine.file.name)).spelt(variant)
    simulated = engine.variant.endswith("-sim") or (actual and "simulated" in actual.precision)
    return f"{name} (simulated)" if simulated else name


def labels_of(
    contenders: Sequence[Contender], ran: Sequence[RuntimeInfo | None] = ()
) -> tuple[str, ...]:
    """A short, distinct name for each. It names the model only where the models differ."""
    titles = model_titles(contenders)
    names = []
    for place, contender in enumerate(contenders):
        model, engine = contender.model, contender.engine
        if model is None or engine is None:
            names.append(f"saved {Path(contender.requested).name}")
            continue
        name = engine_label(engine, ran[place] if place < len(ran) else None)
        names.append(f"{titles[model]} on {name}" if len(titles) > 1 else name)
    repeats = Counter(names)
    return tuple(f"{n} #{place + 1}" if repeats[n] > 1 else n for place, n in enumerate(names))


def model_title(model: ModelSpec) -> str:
    return _name_parts(model)[-1]


def model_titles(contenders: Sequence[Contender]) -> dict[ModelSpec, str]:
    """Namesakes, such as two runs' `best.onnx`, get as many folders as tell them apart."""
    parts = {one.model: _name_parts(one.model) for one in contenders if one.model}
    titles = {}
    for model, own in parts.items():
        namesakes = [other for other in parts.values() if other != own and other[-1] == own[-1]]
        depths = range(1, len(own) + 1)
        depth = next((n for n in depths if all(o[-n:] != own[-n:] for o in namesakes)), len(own))
        titles[model] = str(Path(*own[-depth:])) if depth > 1 else own[-1]
    return titles


def _name_parts(model: ModelSpec) -> tuple[str, ...]:
    path = Path(model.name)
    if not path.is_absolute():
        return (model.name,)
    return (path.parent if path.name == "model.toml" else path).parts


def _paths(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {**fields, name: fields[name] and Path(fields[name])}


def _runs(indices: NDArray[np.int64]) -> list[list[int]]:
    """As first, last and step, so that an hour of video takes one line."""
    runs: list[list[int]] = []
    for index in indices.tolist():
        if runs and (runs[-1][0] == runs[-1][1] or index - runs[-1][1] == runs[-1][2]):
            runs[-1][1:] = index, index - runs[-1][1]
        else:
            runs.append([index, index, 1])
    return runs


def _indices(runs: list[list[int]], frames: int) -> NDArray[np.int64]:
    if not all(0 <= first <= last < frames and step > 0 for first, last, step in runs):
        raise ValueError("frames outside their source")
    ranges = [np.arange(first, last + 1, step) for first, last, step in runs]
    return np.concatenate([np.zeros(0, np.int64), *ranges])
