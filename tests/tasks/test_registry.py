"""Shared code works from the registry, so that a new task is one folder and one line."""

from __future__ import annotations

import ast

import pytest

from tests.support import REPOSITORY
from workers.core.overlays import CHANGE_COLOURS
from workers.tasks import TASKS, card_support, get_task

# A task's own places. Search is built on the embed task.
OWN = ("workers/tasks/", "guiapp/registry.py", *(f"guiapp/panels/{name}/" for name in TASKS))
SEARCH = ("workers/search/", "guiapp/panels/search/", "workers/cli/search.py")
SEARCH_COMMANDS = ("workers/cli/embeddings.py", "workers/cli/main.py")


def names_in(source):
    """Wherever a task's name stands, it could be compared, or be the key of a table."""
    nodes = ast.walk(ast.parse(source))
    return {(n.lineno, n.value) for n in nodes if isinstance(n, ast.Constant) and n.value in TASKS}


def test_shared_code_names_no_task():
    found = []
    for file in (*REPOSITORY.glob("workers/**/*.py"), *REPOSITORY.glob("guiapp/**/*.py")):
        path = file.relative_to(REPOSITORY).as_posix()
        if not path.startswith(OWN):
            allowed = "embed" if path.startswith((*SEARCH, *SEARCH_COMMANDS)) else ""
            found += [(path, *at) for at in names_in(file.read_text("utf-8")) if at[1] != allowed]
    for file in REPOSITORY.glob("resources/report/*.html"):
        found += [(file.name, name) for name in TASKS if f'"{name}"' in file.read_text("utf-8")]
    assert not found


@pytest.mark.parametrize(
    "source", ['task == "detect"', 'task in ("embed", 1)', '{"segment": 1}[task]']
)
def test_that_search_finds_each_way_of_comparing(source):
    assert names_in(source)


@pytest.mark.parametrize("name", TASKS)
def test_a_task_describes_itself_whole(name):
    task = get_task(name)
    assert task.name == name and task.method.format(threshold=0.5)
    assert 0 < task.bad_below < 1 and set(task.legend) <= set(CHANGE_COLOURS)
    assert all(kind.input_roles for kind in card_support(name).types)
