"""The process behind an `Engine`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from workers.rpc.serve import Server, slow_step

if TYPE_CHECKING:
    from workers.engine.loaded import LoadedEngine
    from workers.engine.session import EngineInfo


class EngineProcess:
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
    server, process = Server(grace=3), EngineProcess()
    handlers: dict[str, Any] = {
        "load": process.load,
        "calibrate": lambda calibration: process.engine.calibrate(calibration),
        "send": lambda request: process.engine.send(request),
        "export": lambda images, settings: process.engine.export(images, **settings),
    }
    server.run(handlers, process.close)


if __name__ == "__main__":
    main()
