"""A connection to a host, which runs code of ours that it receives over the link itself."""

from __future__ import annotations

import functools
import json
import math
from contextlib import suppress
from typing import IO, Any

from workers.core import errors, progress
from workers.core.hosts import Host
from workers.core.paths import PACKAGE_ROOT
from workers.rpc import ssh
from workers.rpc.connection import Connection

START_SECONDS = 120  # a login and a set-up line can be slow
SILENT_SECONDS = 20  # with no heartbeat
_ALWAYS_SENT = (
    "__init__.py",
    "core/errors.py",
    "core/progress.py",
    *(f"rpc/{name}.py" for name in ("boot", "records", "serve", "watchdog", "wire")),
)
_EVENTS = {"Progress": progress.Progress, "Notice": progress.Notice}


@functools.cache
def sources(patterns: tuple[str, ...]) -> dict[str, str]:
    """The modules that a host receives, by name. `patterns` are globs within `workers`."""
    found: dict[str, str] = {}
    for pattern in (*_ALWAYS_SENT, *patterns):
        for path in sorted((PACKAGE_ROOT / "workers").glob(pattern)):
            parts = path.relative_to(PACKAGE_ROOT).with_suffix("").parts
            for depth in range(1, len(parts)):
                found.setdefault(".".join(parts[:depth]), "")
            found[".".join(parts).removesuffix(".__init__")] = path.read_text("utf-8")
    return found


class Link(Connection):
    """Runs `module.main()` on the host, among the `sources` of `patterns`.

    One thread at a time makes calls. Any failure of the link itself closes it for good.
    """

    _remedy = ssh.RECONNECT
    _signals = ("SIGTERM", "SIGKILL")  # a watchdog on this machine must first end its server

    def __init__(self, host: Host, module: str, patterns: tuple[str, ...]) -> None:
        self.host = host
        self._started = False
        self._code = json.dumps([module, sources(patterns)]).encode()
        command = ssh.python_command(host, sources(patterns)["workers.rpc.boot"])
        try:
            super().__init__(command, f"The host {host.name}", grace=0.5)
        except OSError as error:
            remedy = "Install an OpenSSH client." if host.ssh else "Check the host's interpreter."
            raise errors.EngineUnavailableError(
                f"Cannot start {command[0]} for the host {host.name}: {error.strerror}.", remedy
            ) from error
        self.call("hello", START_SECONDS)

    def call(
        self,
        operation: str,
        patience: float = math.inf,
        /,
        *,
        cancellable: bool = True,
        **arguments: Any,
    ) -> Any:
        """Wait for the answer. Cancelling closes the link, which stops the work for sure."""
        self._patience = patience
        pending = self.request(operation, **arguments)
        try:
            return pending.result(cancellable=cancellable)
        finally:
            if not pending.answered:
                self.close()

    @staticmethod
    def _restore(flat: tuple[Any, ...]) -> Any:
        """A host is not trusted to name any other class."""
        return _EVENTS[flat[1]](**flat[2])

    def _hang(self, unanswered: float, silent: float) -> str:
        if unanswered > self._patience:
            return f"has not answered for {self._patience:.0f} s"
        if self._started and silent > SILENT_SECONDS:
            return f"has not answered for {SILENT_SECONDS:.0f} s"
        return ""

    def _explain_exit(self, status: int) -> errors.EngineError:
        explain = ssh.ended_early if self._started else ssh.cannot_start
        return explain(self.host, status, "\n".join(self._last_words))

    def _write(self, stream: IO[bytes]) -> None:
        with suppress(OSError):
            stream.write(b"%010d%s" % (len(self._code), self._code))
        super()._write(stream)

    def _read(self, stream: IO[bytes]) -> None:
        ssh.skip_banner(stream)
        super()._read(stream)

    def _route(self, number: int, kind: str, value: Any) -> None:
        self._started = True
        if kind == "error":
            value["message"] = f"On {self.host.name}: {value['message']}"
        super()._route(number, kind, value)
