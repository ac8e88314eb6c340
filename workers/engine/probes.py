"""Which runtimes work here and on the hosts. A child probes them, and the answer is remembered."""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

from workers import __version__
from workers.backends import REGISTRY, load_backend
from workers.backends.base import Probe
from workers.core.errors import EngineCrashedError, StorageError
from workers.core.hosts import Host, find_host
from workers.core.paths import cache_dir
from workers.core.progress import Progress, report
from workers.core.storage import content_key, write_json
from workers.rpc.child import Child
from workers.rpc.link import Link
from workers.rpc.serve import Server, slow_step

_FRESH_SECONDS = 24 * 3600
_DECISIVE_VARIABLES = (
    "ASCEND_RT_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
)


def list_runtimes(host: str = "", *, refresh: bool = False) -> dict[str, Probe]:
    """Every backend's probe, by name. It blocks for seconds unless it is remembered.

    Raises `EngineError` if the host cannot be reached.
    """
    place = find_host(host) if host else None
    probes = None if refresh else _recall(place)
    if probes is None:
        probes = _probe_all(place)
        with suppress(StorageError):
            write_json(_record(place), {name: asdict(probe) for name, probe in probes.items()})
    return probes


def _probe_all(host: Host | None) -> dict[str, Probe]:
    probes: dict[str, Probe] = {}
    if host:
        from workers.engine.remote.backend import open_link, probe_over

        report(Progress(f"Connecting to {host.name}"))
    while waiting := [name for name in REGISTRY if name not in probes]:
        with closing(open_link(host) if host else Child(__name__, "The probe")) as server:
            try:
                for name in waiting:
                    if isinstance(server, Link):
                        probes[name] = probe_over(server, name)
                    else:
                        probes[name] = server.request("probe", name=name).result()
            except EngineCrashedError as error:  # one runtime's crash hides no other
                probes[name] = Probe(False, error.message)
    return probes


def _recall(host: Host | None) -> dict[str, Probe] | None:
    path = _record(host)
    with suppress(OSError, ValueError, TypeError, AttributeError):
        if time.time() - path.stat().st_mtime < _FRESH_SECONDS:
            return {name: Probe(**facts) for name, facts in json.loads(path.read_bytes()).items()}
    return None


def _record(host: Host | None) -> Path:
    key = content_key(__version__, asdict(host)) if host else _environment_key()
    return cache_dir() / "probes" / f"{key}.json"


def _environment_key() -> str:
    """Installing or removing a package touches its folder."""
    folders = [
        (p, os.stat(p).st_mtime_ns)
        for p in sys.path
        if p.endswith("-packages") and os.path.isdir(p)
    ]
    settings = [os.environ.get(name) for name in _DECISIVE_VARIABLES]
    return content_key(__version__, list(REGISTRY), folders, settings)


def _probe(name: str) -> Probe:
    with slow_step():
        return load_backend(name).probe()


if __name__ == "__main__":
    Server(grace=1).run({"probe": _probe})
