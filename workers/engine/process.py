"""The process behind an `Engine`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from workers.rpc.serve import Server, slow_step

if TYPE_CHECKING:
    from workers.engine.client import EngineInfo
    from workers.engine.loaded import LoadedEngine


class Host:
    def __init__(self) -> None:
        self._engine: LoadedEngine | None = None

    @property
    def engine(self) -> LoadedEngine:
        assert self._engine is not None, "the first request is always `load`"
        return self._engine

    def load(self, **arguments: Any) -> EngineInfo:
        with slow_step():
            from workers.engine.loaded import LoadedEngine

            self._engine = LoadedEngine(**arguments)
        return self._engine.info

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()


def main() -> None:
    server, host = Server(grace=3), Host()
    handlers: dict[str, Any] = {
        "load": host.load,
        "calibrate": lambda calibration: host.engine.calibrate(calibration),
        "call": lambda method, arguments: host.engine.call(method, **arguments),
        "raw": lambda images, settings: host.engine.raw(images, **settings),
        "export": lambda images, settings: host.engine.export(images, **settings),
    }
    server.run(handlers, host.close)


if __name__ == "__main__":
    main()
