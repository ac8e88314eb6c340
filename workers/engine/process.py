"""The process behind an `Engine`."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from workers.rpc.serve import Server, slow_step

if TYPE_CHECKING:
    from workers.engine.loaded import LoadedEngine
    from workers.engine.session import EngineInfo


def main() -> None:
    server, stack = Server(grace=3), ExitStack()
    engine: LoadedEngine  # the first request is always `load`

    def load(**arguments: Any) -> EngineInfo:
        nonlocal engine
        with slow_step():
            from workers.engine.loaded import LoadedEngine

            engine = stack.enter_context(LoadedEngine(**arguments))
        return engine.info

    handlers: dict[str, Any] = {
        "load": load,
        "calibrate": lambda calibration: engine.calibrate(calibration),
        "send": lambda request: engine.send(request),
        "export": lambda images, settings: engine.export(images, **settings),
    }
    server.run(handlers, stack.close)


if __name__ == "__main__":
    main()
