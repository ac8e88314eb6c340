"""The engines that can be chosen. Nothing is probed until a picker first opens."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from workers.core.errors import FramescopeError
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from workers.backends.base import Probe
    from workers.graph.variants.saved import SavedVariant


def _saved() -> tuple[list[SavedVariant], list[str], str]:
    from workers.core.hosts import list_hosts
    from workers.graph.variants.saved import saved_variants

    try:
        hosts, problem = [host.name for host in list_hosts()], ""
    except FramescopeError as error:
        hosts, problem = [], str(error)
    return saved_variants(), hosts, problem


def _probe(host: str) -> dict[str, Probe]:
    from workers.engine.probes import list_runtimes

    return list_runtimes(host)


class EngineList(QObject):
    changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.variants: list[SavedVariant] = []
        self.hosts: list[str] = []
        self.hosts_problem = ""  # why their file cannot be read
        # By host; "" is this interpreter.
        self.runtimes: dict[str, dict[str, Probe] | FramescopeError] = {}
        self._probing: set[str] = set()
        self._workers = {
            name: WorkerThread(f"{name} engines", self) for name in ("saved", "local", "remote")
        }

    def refresh(self) -> None:
        """Read the saved variants, the hosts and the local runtimes again."""

        def found(saved: tuple[list[SavedVariant], list[str], str]) -> None:
            if saved != (self.variants, self.hosts, self.hosts_problem):
                self.variants, self.hosts, self.hosts_problem = saved
                self.changed.emit()

        self._workers["saved"].submit(_saved, found)
        self.probe("")

    def probe(self, host: str) -> None:
        """For a host, this connects to it."""

        def found(outcome: dict[str, Probe] | FramescopeError) -> None:
            self._probing.discard(host)
            if outcome != self.runtimes.get(host):
                self.runtimes[host] = outcome
                self.changed.emit()

        if host not in self._probing:
            self._probing.add(host)
            self._workers["remote" if host else "local"].submit(
                lambda: _probe(host), found, on_error=found
            )

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
