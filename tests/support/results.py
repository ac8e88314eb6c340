"""Any task's results, without naming the task."""

from __future__ import annotations

from workers.core import results
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.engine.evaluator import Evaluator
from workers.tasks import all_tasks


def agreement(reference, other, threshold=DEFAULT_THRESHOLD):
    task = next(task for task in all_tasks() if isinstance(reference, task.results[0]))
    return Evaluator(task.name, threshold=threshold).judge(reference, other)


def load_result(path):
    return results.load_result(path, [kind for task in all_tasks() for kind in task.results])
