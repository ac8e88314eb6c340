"""A backend on a host, which looks like any other."""

from __future__ import annotations

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.backends import load_backend
from workers.backends.base import Arrays, Backend, BuildRequest, Probe, Session, Shapes
from workers.core.errors import EngineCrashedError, EngineUnavailableError
from workers.core.hosts import Host, find_host
from workers.core.paths import graph_cache_dir
from workers.engine.remote.files import exported_module, send_graph
from workers.rpc.connection import hang_seconds
from workers.rpc.link import Link

AGENT_FILES = ("engine/remote/agent/*.py", "backends/**/*.py")


def connect(host_name: str, backend_name: str) -> Backend:
    """The link opens with the first request, and again with the next one after it has broken."""
    return RemoteBackend(find_host(host_name), backend_name)


def open_link(host: Host) -> Link:
    return Link(host, "workers.engine.remote.agent.server", AGENT_FILES)


def probe_over(link: Link, backend_name: str) -> Probe:
    probe = Probe(**link.call("probe", hang_seconds(), backend=backend_name))
    if not load_backend(backend_name).runs_modules:
        return probe
    # An exported module has operators, not the layers that torch's quantizers look for.
    variants = {
        device: {name: how for name, how in offered.items() if name != "int8"}
        for device, offered in probe.variants.items()
    }
    return replace(probe, variants=variants)


class RemoteBackend(Backend):
    def __init__(self, host: Host, name: str) -> None:
        self._host = host
        self._twin = load_backend(name)  # the same code, to describe it; its runtime never loads
        self._link: Link | None = None
        self.name = name
        self.runs_modules = self._twin.runs_modules
        self.takes_onnx = self._twin.takes_onnx
        self.ready_suffixes = self._twin.ready_suffixes
        self.ready_only = self._twin.ready_only
        self.lacks_operators = self._twin.lacks_operators
        self.no_trace_reason = self._twin.no_trace_reason

    def link(self) -> Link:
        if self._link is None or not self._link.alive:
            broken = self._link
            if broken is not None:
                broken.close()
            try:
                self._link = open_link(self._host)
            except EngineUnavailableError as error:
                if broken is None:
                    raise
                raise EngineCrashedError(error.message, error.remedy) from error
        return self._link

    def probe(self) -> Probe:
        """Unlike a local probe it raises, if the host itself cannot be reached."""
        return probe_over(self.link(), self.name)

    def open(self, request: BuildRequest) -> Session:
        return RemoteSession(self, request)

    def option_keys(self) -> tuple[str, ...]:
        return self._twin.option_keys()

    def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()


class RemoteSession(Session):
    def __init__(self, backend: RemoteBackend, request: BuildRequest) -> None:
        self._backend = backend
        self._request = request
        self._path = exported_module(request) if request.module else Path(str(request.path))
        self._link: Link | None = None
        self._number = 0
        self._shapes: Shapes | None = None
        self._opened()

    def prepare(self, shapes: Shapes) -> None:
        link = self._opened()
        if shapes != self._shapes:
            self.notes = link.call("prepare", number=self._number, shapes=dict(shapes))
            self._shapes = dict(shapes)

    def run(self, inputs: Arrays) -> Arrays:
        self.prepare({name: array.shape for name, array in inputs.items()})
        assert self._link is not None
        start = time.perf_counter()
        outputs, seconds = self._call_to_end(self._link, "run", inputs=inputs)
        self.transfer_ms = max(time.perf_counter() - start - seconds, 0) * 1000
        return dict(outputs)

    def close(self) -> None:
        link, self._link = self._link, None
        if link is not None and link.alive:
            with suppress(EngineCrashedError):
                self._call_to_end(link, "close")

    def _call_to_end(self, link: Link, operation: str, **arguments: Any) -> Any:
        """Work that is waited for even if cancelled, so that the sessions stay open."""
        arguments["number"] = self._number
        return link.call(operation, hang_seconds(), cancellable=False, **arguments)

    def _opened(self) -> Link:
        link = self._backend.link()
        if link is not self._link:
            request, scratch = replace(self._request, module=None, path=str(self._path)), None
            if link.host.ssh:
                request, scratch = self._place_on_host(link, request)
            opened = link.call("open", backend=self._backend.name, request=request, scratch=scratch)
            self._link, self._number, self._shapes = link, opened["number"], None
            self.precision, self.notes = opened["precision"], opened["details"]
        return link

    def _place_on_host(self, link: Link, request: BuildRequest) -> tuple[BuildRequest, str | None]:
        """The request, pointed at the host's own cache, and a folder to remove afterwards."""
        root = link.call("root")
        folder, cache, scratch = "graphs", f"{root}/built/{self._backend.name}", None
        if not Path(request.cache_dir).is_relative_to(graph_cache_dir()):
            folder += f"/scratch-{uuid.uuid4().hex}"  # what is not kept here is not kept there
            cache = scratch = f"{root}/{folder}"
        path = f"{root}/{send_graph(link, self._path, folder)}"
        return replace(request, path=path, cache_dir=cache), scratch
