"""Connecting to a Ray cluster, or starting one that stays on this machine."""

from __future__ import annotations

import logging
import os
import re
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any
from unittest import mock

from workers.core.errors import (
    EngineUnavailableError,
    UsageError,
)
from workers.core.progress import Progress, report
from workers.rpc.child import child_environment

LOCAL = "local"
_ADDRESS = re.compile(
    r"(?:ray://)?(?:\[(?P<v6>[0-9a-fA-F:]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})"
)
_CONNECT_SECONDS = 5


def check_address(address: str) -> None:
    """Fail at once where Ray itself would keep trying for minutes."""
    if find_spec("ray") is None:
        raise EngineUnavailableError("Ray is not installed.", "pip install 'framescope[ray]'")
    if address == LOCAL:
        return
    found = _ADDRESS.fullmatch(address)
    if found is None or not 0 < int(found["port"]) < 65536:
        raise UsageError(f"Cannot read the Ray address {address!r}.", "Write HOST:PORT, or local.")
    try:
        where = found["v6"] or found["host"], int(found["port"])
        socket.create_connection(where, _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise EngineUnavailableError(
            f"No Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}.",
            "Start it with `ray start --head`, or leave the Ray address out to work here.",
        ) from error


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes that start inside this block listen on loopback, and contact nothing else.

    Enter it before Ray is first imported. Even with the dashboard and usage reports off, Ray's
    API server asks the cloud providers' metadata addresses where it runs, so it is not started.
    """
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with mock.patch.dict(os.environ, child_environment() | settings):
        from ray._private import node, ray_constants

        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(node.Node, "start_api_server"),
        ):
            yield


@contextmanager
def connected(address: str) -> Iterator[Any]:
    check_address(address)
    found = _ADDRESS.fullmatch(address)
    nearby = found is None or (found["v6"] or found["host"]) in ("127.0.0.1", "localhost", "::1")
    # A throwaway cluster gets a throwaway token, where Ray would save one in the user's home.
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)} if address == LOCAL else {}
    with (
        mock.patch.dict(os.environ, token),
        loopback_only() if nearby else nullcontext(),
        tempfile.TemporaryDirectory() as empty,  # a local cluster's workers run in it to the end
    ):
        import ray

        settings: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == LOCAL:  # TPU detection is the other thing that asks a metadata address
            settings |= {"include_dashboard": False, "resources": {"TPU": 0}}
            settings |= {"object_store_memory": 256 << 20}
        report(Progress("Starting Ray" if address == LOCAL else f"Connecting to {address}"))
        try:
            # Ray puts the current folder on its workers' path, where it could hide our packages.
            with chdir(empty):
                ray.init(address, **settings)
        except Exception as error:
            ray.shutdown()
            what = "start Ray" if address == LOCAL else f"use the Ray cluster at {address}"
            raise EngineUnavailableError(
                f"Cannot {what}: {error}",
                "Ray keeps its logs under ray/session_latest in the temporary folder.",
            ) from error
        try:
            yield ray
        finally:
            ray.shutdown()
