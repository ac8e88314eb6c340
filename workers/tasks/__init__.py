"""The registry of tasks. Each is a folder here, and shared code knows none of them by name.

A task's folder has `task.py`, whose `TASK` describes it, and `cards.py`, whose `CARDS` says how its
model cards work. Its `__init__.py` lists the commands in its `command.py`. `presets.toml`,
`examples/` and `fitting.py`, whose `RESIDUAL` serves `card fit`, are optional. All of it is
imported on demand, so that a command starts quickly.
"""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING

from workers.core.errors import UsageError

if TYPE_CHECKING:
    from workers.models.cards.support import CardSupport
    from workers.tasks.base import Task
    from workers.tasks.fitting import Residual

TASKS = (
    "embed",
    "detect",
    "segment",
    "match",
    "classify",
    "tensor",
)
FIRST_SHOWN = "detect"
FALLBACK_OFFER = "The tensor task runs and compares any graph that takes an image, with no card."


def get_task(name: str) -> Task:
    task: Task = importlib.import_module(f"{_package(name)}.task").TASK
    return task


def all_tasks() -> list[Task]:
    return [get_task(name) for name in TASKS]


def card_support(name: str) -> CardSupport:
    support: CardSupport = importlib.import_module(f"{_package(name)}.cards").CARDS
    return support


def residual_type(name: str) -> type[Residual]:
    if find_spec(module := f"{_package(name)}.fitting") is None:
        return importlib.import_module(f"{__name__}.fitting").Residual
    return importlib.import_module(module).RESIDUAL


def task_commands() -> dict[str, tuple[str, str]]:
    """Each command's module and line of help."""
    commands = {}
    for package in map(_package, TASKS):
        for key, text in importlib.import_module(package).COMMANDS.items():
            *folders, command = key.split("/")  # `dataset/labels` is in `dataset/command.py`
            commands[command] = ".".join([package, *folders, "command"]), text
    return commands


def _package(name: str) -> str:
    if name not in TASKS:
        raise UsageError(f"There is no task {name!r}.", f"The tasks are {', '.join(TASKS)}.")
    return f"{__name__}.{name}"
