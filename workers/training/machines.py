"""This machine, or a named host, as something that answers `node.operations`."""

from __future__ import annotations

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from workers.core.hosts import find_host
from workers.core.paths import PACKAGE_ROOT, data_dir
from workers.core.storage import Closing
from workers.rpc.link import Link
from workers.training.node.operations import OPERATIONS

ANSWER_SECONDS = 90
REMOTE_HOME = "~/.framescope"
NODE_FILES = ("training/node/*.py",)
_PIECE_BYTES = 4 << 20


@cache
def _code_archive() -> bytes:
    """The `workers` package, so that a host needs the trainer's libraries but not Framescope."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        package = PACKAGE_ROOT / "workers"
        for file in sorted([*package.rglob("*.py"), *package.rglob("presets.toml")]):
            entry = zipfile.ZipInfo(file.relative_to(PACKAGE_ROOT).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


class Machine(Closing):
    """For one thread at a time. A link opens when it is needed, and again after it drops."""

    def __init__(self, host: str = "") -> None:
        self.host = host
        self._link: Link | None = None

    @property
    def linked(self) -> bool:
        return self._link is not None and self._link.alive

    @property
    def home(self) -> str:
        """Where a host keeps our code and runs."""
        if find_host(self.host).ssh:
            return REMOTE_HOME
        return str(data_dir() / "hosts" / self.host)

    def ask(self, operation: str, **arguments: object) -> Any:
        if not self.host:
            return OPERATIONS[operation](**arguments)
        if self._link is None or not self._link.alive:
            self.close()
            self._link = Link(find_host(self.host), "workers.training.node.operations", NODE_FILES)
        return self._link.call(operation, ANSWER_SECONDS, cancellable=True, **arguments)

    def pieces(self, path: str) -> Iterator[bytes]:
        """A whole file."""
        offset = 0
        while piece := zlib.decompress(
            self.ask("read", path=path, offset=offset, size=_PIECE_BYTES)
        ):
            offset += len(piece)
            yield piece

    def code_root(self) -> str:
        """The folder that holds `workers`. A host keeps each version: runs outlive the link."""
        if not self.host:
            return str(PACKAGE_ROOT)
        archive = _code_archive()
        path = f"{self.home}/code/{hashlib.sha256(archive).hexdigest()[:16]}"
        found = self.ask("examine", path=path)
        if found["kind"] != "folder":
            self.ask("unpack", archive=archive, folder=found["path"])
        return found["path"]

    def close(self) -> None:
        if self._link is not None:
            self._link.close(idle_grace=0)  # it holds nothing to release
            self._link = None
