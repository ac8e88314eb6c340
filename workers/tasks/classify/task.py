"""The classify task."""

from __future__ import annotations

from functools import partial

from workers.tasks.base import Task
from workers.tasks.classify.accuracy import ClassScore
from workers.tasks.classify.agreement import FATES, PRESENT, Answers, agreement
from workers.tasks.classify.drawing import paired_scores, top_scores
from workers.tasks.classify.result import Classification
from workers.tasks.classify.truth import read_class_truth

TASK = Task(
    name="classify",
    purpose="Classify",
    results=(Classification,),
    agreement=agreement,
    method="1 if the top class is the same and 0 if not, so the mean is the share of answers "
    f"kept. A multi-label model must also keep the classes that score {PRESENT} or more.",
    explain=lambda found: found.text if isinstance(found, Answers) else "",
    groups=("Class", "Frames"),
    read_truth=lambda path, sets: partial(ClassScore, read_class_truth(path, sets)),
    draw=lambda result, _: top_scores(result),
    draw_difference=lambda reference, other, _: paired_scores(reference, other),
    legend=FATES,
)
