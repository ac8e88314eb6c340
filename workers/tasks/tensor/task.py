"""The tensor task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.core.agreement import Agreement
from workers.core.specs import ModelSpec
from workers.tasks.base import Settings, Task
from workers.tasks.tensor.agreement import BAD_BELOW, agreement
from workers.tasks.tensor.drawing import draw, draw_difference
from workers.tasks.tensor.result import Tensors


def _configure(model: ModelSpec, flags: Mapping[str, Any], _: float) -> tuple[ModelSpec, Settings]:
    options = {"feed": str(flags["feed"].absolute())} if "feed" in flags else {}
    return replace(model, options=options), {}


def _explain(found: Agreement) -> str:
    worst = min(found.by_class, key=found.by_class.__getitem__)
    return f"The worst channel is {worst}." if found.value < 1 else ""


TASK = Task(
    name="tensor",
    purpose="Anything else: show its outputs as they are",
    results=(Tensors,),
    flags={"feed": (Path, "an .npz with the graph's other inputs, by name")},
    configure=_configure,
    agreement=agreement,
    method="That of the worst channel of any output. A channel’s is 1 less its RMS difference over "
    "the reference’s standard deviation in that channel; for ids, the share that stay the same.",
    bad_below=BAD_BELOW,
    explain=_explain,
    groups=("Channel", "Frames"),
    draw=draw,
    draw_difference=draw_difference,
)
