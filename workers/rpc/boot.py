"""The first code on a host. It travels in the command line, and reads the rest as input.

Our modules are imported from memory, so nothing is installed there and no version can be stale.
"""

import importlib.util
import json
import os
import sys


class Sent:
    def __init__(self, sources: dict) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: object) -> object:
        if name not in self.sources:
            return None
        return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        name = vars(module)["__name__"]
        exec(compile(self.sources[name], name, "exec"), vars(module))


def read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("The link closed.")
    return data


if __name__ == "__main__":
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("Framescope needs Python 3.8 or later, not " + sys.version.split()[0])
    served, sources = json.loads(read(int(read(10))))
    sys.meta_path.insert(0, Sent(sources))  # type: ignore[arg-type]
    importlib.import_module("workers.rpc.watchdog").stand_guard()
    importlib.import_module(served).main()
