"""What tasks share to load a transformers model that has no preset.

Nothing is assumed of an architecture. At its first load, a model's processing is held to
transformers' own, and what was found is cached, so that later loads need no torch.
"""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any, ClassVar

import numpy as np

from workers.core.errors import EngineError, FramescopeError, InputError, StorageError, UsageError
from workers.core.frames import Pixels
from workers.core.paths import graph_cache_dir
from workers.core.progress import Progress, report
from workers.core.specs import ModelInfo
from workers.core.storage import content_key, with_tuples, write_json
from workers.models import pretrained, weights
from workers.models.base import Arrays, Description, Graph, Model, RunGraph
from workers.models.cards.image_input import image_keys
from workers.models.catalog import ResolvedModel
from workers.models.exportable import exportable_operations
from workers.models.image_processors import checked_processor, trial_frames
from workers.models.preprocessing import Placement, Preprocessing, Size, size_of

_REVISION = 1  # raise it when the graph, the processing or the checks change
LEAST_SIDE = 32  # a thinner frame is stretched, or the network would have nothing to see
_REMEDY = "Export it to ONNX and describe it in a model card."


class AutoModel(Model):
    task: ClassVar[str]
    auto_class: ClassVar[str]  # in transformers
    mapping: ClassVar[str]  # transformers' table of that class's model types
    outputs: ClassVar[tuple[str, ...]]

    def __init__(self, resolved: ResolvedModel) -> None:
        self._name, self._folder = resolved.name, resolved.folder()
        self._config = pretrained.read_settings(self._folder / "config.json")
        if not isinstance(self._config.get("model_type"), str):
            raise InputError(f"{self._folder / 'config.json'} does not state a model_type.")
        if "auto_map" in self._config:
            raise self.refuse("it needs its repository's code (auto_map), which is never run")
        files = weights.fingerprint(*pretrained.weight_files(self._folder))
        self._key = content_key(self.auto_class, _REVISION, files)
        findings = self._findings()
        self.preprocessing = Preprocessing(**with_tuples(findings["preprocessing"]))
        self.decoding: dict[str, Any] = findings["decoding"]
        self._any_size = findings["any_size"]
        fingerprint = content_key(self._key, findings["preprocessing"], self.decoding)
        self.info = ModelInfo(self.task, self._name, fingerprint, tuple(findings["labels"]))

    @abstractmethod
    def checked_decoding(
        self, processor: Any, outputs: Any, labels: tuple[str, ...]
    ) -> dict[str, Any]:
        """How to decode outputs like these as the processor does, in JSON. Or it refuses."""

    @abstractmethod
    def output_keys(self) -> dict[str, Any]:
        """The keys of a card that reads the outputs as `predict` does."""

    def describe(self) -> Description:
        steps = self.preprocessing
        keys = image_keys(steps) | {"labels": list(self.info.labels)} | self.output_keys()
        if self._any_size or steps.crop or steps.resize == "stretch":
            return Description(keys)
        return Description(keys, "it takes only frames of the shape that it was exported with")

    def refuse(self, cause: str) -> UsageError:
        kind = self._config["model_type"]
        return UsageError(f"{self._name} is a {kind!r} model; {cause}.", _REMEDY)

    def each_output(
        self, run: RunGraph, images: Sequence[Pixels]
    ) -> Iterator[tuple[Arrays, Placement]]:
        def one(batch: Any) -> Arrays:
            size = None if self._any_size else (batch.shape[3], batch.shape[2])
            return run(self._graph(size), {"pixel_values": batch})

        return self.preprocessing.each_output(one, images, batch_size=1)

    def _graph(self, size: Size | None) -> Graph:
        """For one size, or for any."""
        axes = self.preprocessing.axes()
        width, height = size or (axes["width"][1], axes["height"][1])
        return Graph(
            self.main_graph,
            content_key(self._key, size is None, width, height),
            self.outputs,
            module=lambda: self._module(self._network()),
            example=lambda: {"pixel_values": np.zeros((1, 3, height, width), np.float32)},
            dynamic={} if size else {"pixel_values": {2: "height", 3: "width"}},
            axes={} if size else {side: axes[side] for side in ("height", "width")},
            export_context=exportable_operations,
        )

    def _network(self) -> Any:
        return pretrained.load_network(
            self.auto_class, self._folder, attn_implementation="eager", trust_remote_code=False
        )

    def _module(self, network: Any) -> Any:
        return pretrained.with_output(network, lambda found: tuple(found[n] for n in self.outputs))

    def _findings(self) -> dict[str, Any]:
        settings = pretrained.image_settings(self._folder)
        key = content_key(self._key, settings, version("transformers"))
        note = graph_cache_dir() / f"{key}.json"
        with suppress(OSError, ValueError):
            return dict(json.loads(note.read_bytes()))
        report(Progress(f"Checking {self._name} against transformers (once)"))
        try:
            findings = self._check()
        except (FramescopeError, MemoryError):
            raise
        except Exception as error:  # each architecture fails in its own way
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise self.refuse(f"transformers cannot run it on a frame: {cause}") from error
        with suppress(StorageError):
            write_json(note, findings)
        return findings

    def _check(self) -> dict[str, Any]:
        import torch
        from transformers.models.auto import modeling_auto

        if self._config["model_type"] not in getattr(modeling_auto, self.mapping):
            raise self.refuse(f"transformers has no {self.auto_class} of that type")
        preprocessing, processor = checked_processor(self._folder)
        self.preprocessing = replace(preprocessing, least=LEAST_SIDE)
        network = self._network()
        names = network.config.id2label
        labels = tuple(str(names.get(i, f"class {i}")) for i in range(len(names)))
        frames = trial_frames()
        sizes = {self.preprocessing.place(size_of(frame)).canvas for frame in frames}
        with torch.no_grad():
            outputs = network(torch.from_numpy(self.preprocessing.tensor(frames[:1])))
            if missing := [name for name in self.outputs if name not in outputs]:
                raise self.refuse(f"it gives no {missing[0]}")
            return {
                "preprocessing": asdict(self.preprocessing),
                "labels": labels,
                "decoding": self.checked_decoding(processor, outputs, labels),
                "any_size": len(sizes) > 1 and self._export_holds(network, frames),
            }

    def _export_holds(self, network: Any, frames: Sequence[Pixels]) -> bool:
        """Whether one export serves every size. Tracing may freeze the size that it saw."""
        import torch

        from workers.engine.edited_graphs import run_exactly
        from workers.graph import graph_files, onnx_graph

        try:
            exported = onnx_graph.load(graph_files.source_file(self._graph(None)).path)
            for frame in frames:
                tensor = self.preprocessing.tensor([frame])
                found = run_exactly(exported, {"pixel_values": tensor})
                wanted = network(torch.from_numpy(tensor))
                for name in self.outputs:
                    np.testing.assert_allclose(found[name], wanted[name], rtol=1e-3, atol=1e-3)
        except (AssertionError, EngineError):
            return False
        return True
