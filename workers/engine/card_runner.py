"""Runs many variations of a card in this process, with one runtime session for each file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workers.backends import load_backend
from workers.backends.base import BuildRequest, Session
from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.paths import graph_cache_dir
from workers.core.storage import Closing
from workers.engine import binding
from workers.engine.choice import backend_for_file
from workers.graph import graph_files
from workers.models.base import Arrays, Graph, Model
from workers.models.cards.loader import model_of
from workers.models.cards.schema import Card


class CardRunner(Closing):
    def __init__(self) -> None:
        self._sessions: dict[Path, Session] = {}
        self._files: dict[Path | str, graph_files.GraphFile] = {}

    def model(self, card: Card) -> Model:
        return model_of(card, str(card.path))

    def predict(self, card: Card, images: Sequence[Pixels], **settings: Any) -> Sequence[Any]:
        return self.model(card).predict(self.run, images, **settings)

    def run(self, graph: Graph, inputs: Arrays) -> Arrays:
        """Raises NonFiniteError for NaN or infinity."""
        if (key := graph.file or graph.key) not in self._files:
            self._files[key] = graph_files.source_file(graph)
        file = self._files[key]
        outputs = binding.run_bound(self.session(file.path).run, file, graph, inputs)
        binding.check_finite(graph, outputs)
        return outputs

    def session(self, file: Path) -> Session:
        if file not in self._sessions:
            backend = load_backend(backend_for_file(file))
            if not (probe := backend.probe()).available:
                raise UsageError(f"{file} runs on {backend.name}, which is absent.", probe.reason)
            key = graph_files.fingerprint(file)
            request = BuildRequest(key, str(graph_cache_dir()), "cpu", "fp32", path=str(file))
            self._sessions[file] = backend.open(request)
        return self._sessions[file]

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()
