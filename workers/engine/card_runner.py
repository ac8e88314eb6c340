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
from workers.core.settings import number_from_environment
from workers.core.storage import Closing
from workers.engine import binding
from workers.engine.choice import backend_for_file
from workers.graph import graph_files
from workers.models.base import Arrays, Graph, Model
from workers.models.cards.network import Network
from workers.models.cards.schema import Card
from workers.tasks import card_support


class CardRunner(Closing):
    def __init__(self) -> None:
        self._sessions: dict[Path, Session] = {}
        self._files: dict[Path | str, graph_files.GraphFile] = {}
        self._networks: dict[str, Network] = {}
        self._first_graphs: dict[str, Graph] = {}  # by all that shapes a factory's export
        self._twins: dict[str, Graph] = {}  # by a graph's key, which changes with any of the card's

    def model(self, card: Card) -> Model:
        """Raises InputError if the card does not fit its graph."""
        source = repr((card.path, card.file, card.factory, card.weights, card.inputs, card.dtypes))
        if source not in self._networks:
            self._networks[source] = Network(card)
        network = self._networks[source].for_card(card)
        model = card_support(card.task).build(network.card, network, str(card.path))
        model.card = network.card
        if card.factory and (port := getattr(model, "port", None)) is not None:
            shape = repr((source, port.outputs, port.graph.axes, port.graph.dynamic))
            self._twins[port.graph.key] = self._first_graphs.setdefault(shape, port.graph)
        return model

    def predict(self, card: Card, images: Sequence[Pixels], **settings: Any) -> Sequence[Any]:
        return self.model(card).predict(self.run, images, **settings)

    def run(self, graph: Graph, inputs: Arrays) -> Arrays:
        """Raises NonFiniteError for NaN or infinity."""
        graph = self._twins.get(graph.key, graph)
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
            key, path = graph_files.fingerprint(file), str(graph_files.users_file(file).path)
            threads = int(number_from_environment("FRAMESCOPE_THREADS", 0)) or None
            cache = str(graph_cache_dir())
            request = BuildRequest(key, cache, "cpu", "fp32", path=path, threads=threads)
            self._sessions[file] = backend.open(request)
        return self._sessions[file]

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()
