"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from workers.core.errors import UsageError
from workers.core.specs import EngineSpec

_ENGINE = "BACKEND[:VARIANT][@DEVICE][=FILE]"

Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Fps = Annotated[float | None, typer.Option("--fps", help="Take this many frames a second.")]
Every = Annotated[int | None, typer.Option("--every", help="Take every N-th frame.")]
ModelName = Annotated[
    str | None, typer.Option("--model", help="A preset, hub id, model folder or model card.")
]
Weights = Annotated[Path | None, typer.Option("--weights", help="Local weights for a preset.")]
Prompt = Annotated[str | None, typer.Option("--prompt", help="Phrases, separated by commas.")]
EngineName = Annotated[
    str | None, typer.Option("--engine", metavar=_ENGINE, help="Default: the best one here.")
]
EngineNames = Annotated[
    list[str] | None, typer.Option("--engine", metavar=_ENGINE, help="The reference comes first.")
]
BatchSize = Annotated[int | None, typer.Option("--batch-size", min=1, help="Frames per run.")]
EngineOptions = Annotated[
    list[str] | None,
    typer.Option("--engine-option", metavar="KEY=VALUE", help="A setting of the runtime."),
]
LastEngineOptions = Annotated[
    list[str] | None,
    typer.Option("--engine-option", metavar="KEY=VALUE", help="A setting of the last engine."),
]
CalibrationInput = Annotated[
    Path | None, typer.Option("--calibration", help="Footage to calibrate static int8 on.")
]


def key_values(flag: str, items: Sequence[str] | None) -> dict[str, str]:
    pairs = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if not (key and equals):
            raise UsageError(f"{flag} takes KEY=VALUE, not {item!r}.")
        pairs[key] = value
    return pairs


def engine_spec(
    text: str | None, batch_size: int | None = None, options: Sequence[str] | None = None
) -> EngineSpec | None:
    """The engine that the flags ask for. None, or the backend "auto", leaves the choice open."""
    settings = key_values("--engine-option", options)
    if text is None and settings:
        raise UsageError("--engine-option belongs to one runtime.", "Name it with --engine.")
    if text is None and batch_size is None:
        return None
    return replace(EngineSpec.parse(text or "auto"), batch_size=batch_size, options=settings)


def two_engines(
    texts: list[str] | None, settings: list[str] | None
) -> tuple[EngineSpec, EngineSpec]:
    """The reference and the other. A lone engine is set against its fp32."""
    from workers.engine.choice import AUTOMATIC
    from workers.models.files import ready

    if not texts or len(texts) > 2:
        raise UsageError("Give --engine once, or twice with the reference first.")
    other = engine_spec(texts[-1], None, settings)
    assert other is not None
    if len(texts) == 2:
        return EngineSpec.parse(texts[0]), other
    if ready.is_readable(other.file):  # against the model's own file, on whatever runs that
        return EngineSpec(AUTOMATIC), other
    file = None if other.variant == "fp32" else other.file
    return replace(other, variant="fp32", file=file), other
