"""What the trainers' programs share: plain lines in the log, and errors without a traceback."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NoReturn

from workers.core.errors import FramescopeError
from workers.core.progress import Notice, Progress, listening


def say(text: str) -> None:
    print(text, flush=True)


def _show(event: Progress | Notice) -> None:
    if isinstance(event, Notice):
        say(event.text)


def run_program(main: Callable[[], object]) -> NoReturn:
    try:
        with listening(_show):
            main()
    except FramescopeError as error:
        print(f"framescope: {error}", file=sys.stderr, flush=True)
        sys.exit(error.exit_status)
    sys.exit(0)
