"""The entry point: opens the window, or hands a command to `workers.cli` without loading Qt."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from workers import __version__
from workers.cli import main as cli


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    first = arguments[0] if arguments else ""
    if first in cli.COMMANDS:
        return cli.main(arguments)
    if first in ("-h", "--help", "--version"):
        print(f"Framescope {__version__}" if first == "--version" else cli.usage())
        return 0
    folder = Path(os.path.expanduser(first)) if first and first != "--demo" else None
    if len(arguments) > 1 or (folder is not None and not os.path.exists(folder)):
        problem = f"{' '.join(arguments)!r} is neither a command nor a folder"
        print(f"framescope: {problem}.\nSee `framescope --help`.", file=sys.stderr)
        return 2

    from guiapp.shell.application import run_window

    return run_window(folder, demo=first == "--demo")
