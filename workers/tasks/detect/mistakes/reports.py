"""Mistakes and suggested frames, as JSON and as CSV."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workers.core.frames import Frame
from workers.media.tables import csv_table
from workers.tasks.detect.mistakes.doubts import Suggestion
from workers.tasks.detect.mistakes.review import Case, Findings

_FRAME = ("source", "index", "file", "time")
_ERROR = (*_FRAME, "kind", "severity", "label", "true_label", "score", "iou")
_SIDES = ("left", "top", "right", "bottom")


def findings_json(findings: Findings) -> dict[str, Any]:
    labels, matrix = findings.matrix()
    curves = {name: curve[0].round(4).tolist() for name, curve in findings.curves.items()}
    return {
        "counts": findings.counts(),
        "classes": [
            asdict(one)
            | {"precision": one.precision, "recall": one.recall, "pr_curve": curves.get(one.label)}
            for one in findings.classes
        ],
        "confusion": {"labels": labels, "matrix": matrix},
        "errors": [*map(_error, findings.chosen())],
    }


def write_errors(path: Path, cases: Iterable[Case]) -> None:
    with csv_table(path, (*_ERROR, *_SIDES, *(f"true_{side}" for side in _SIDES))) as add_row:
        for error in map(_error, cases):
            sides = (side for key in ("box", "true_box") for side in error[key] or [None] * 4)
            add_row([*(error[key] for key in _ERROR), *sides])


def suggestion_json(suggestion: Suggestion) -> dict[str, Any]:
    return _frame(suggestion.frame) | {
        "weight": round(suggestion.weight, 4),
        "signals": [doubt.signal for doubt in suggestion.doubts],
        "reason": suggestion.reason,
    }


def write_suggestions(path: Path, suggestions: Iterable[Suggestion]) -> None:
    columns = (*_FRAME, "weight", "reason")
    with csv_table(path, columns) as add_row:
        for fields in map(suggestion_json, suggestions):
            add_row(fields[key] for key in columns)


def _frame(frame: Frame) -> dict[str, Any]:
    values = frame.ref.source.path, int(frame.ref.index), frame.file, frame.time
    return dict(zip(_FRAME, values, strict=True))


def _error(case: Case) -> dict[str, Any]:
    one = case.outcome
    return _frame(case.frame) | {
        "kind": one.kind,
        "severity": round(one.severity, 4),
        "label": one.label,
        "true_label": one.true_label,
        "score": one.score and round(one.score, 4),
        "iou": one.iou and round(one.iou, 4),
        "box": one.box and [round(side, 2) for side in one.box],
        "true_box": one.true_box and [round(side, 2) for side in one.true_box],
    }
