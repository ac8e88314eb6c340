"""Saves and exports a candidate. It needs no search to be running, so it works after a cancel."""

from __future__ import annotations

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.compare.optimize.request import Standing
from workers.core.errors import UsageError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.export import ExportRequest
from workers.graph.variants.saved import Verdict, save_variant, saved_variants


def unused_name(stem: str) -> str:
    taken = {variant.name for variant in saved_variants()}
    names = (stem if number == 1 else f"{stem[:58]}-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def verdict(standing: Standing, place: int) -> Verdict | None:
    """Only a held-out check can meet a target, and only the best candidate has one."""
    if standing.target is None:
        return None
    target, score = standing.target, standing.score
    if place == standing.best and score is not None:
        return Verdict(target, score.agreement if score.frames else None, standing.met)
    tuning = standing.candidates[place].agreement
    return Verdict(target, tuning if tuning < target else None, False)


def keep(standing: Standing, place: int, name: str) -> EngineSpec:
    """The engine that runs a candidate. One that the search has made is saved as `name`."""
    candidate, found = standing.candidates[place], verdict(standing, place)
    assert candidate.engine is not None
    if candidate.variant is None:
        return candidate.engine
    variant = replace(candidate.variant, name=name, changes=candidate.changes)
    if found is not None:
        variant = replace(variant, target=found.target, agreement=found.agreement, met=found.met)
    save_variant(variant, candidate.ranges)
    return replace(candidate.engine, variant=name)


def export_request(
    standing: Standing,
    place: int,
    model: ModelSpec,
    engine: EngineSpec,
    output: Path,
    settings: dict[str, Any],
) -> ExportRequest:
    """`engine` is what `keep` gave."""
    if not (candidate := standing.candidates[place]).has_file:
        raise UsageError(f"No ONNX file can hold {candidate.title}: its runtime applies it.")
    named = tuple(c.engine.file for c in standing.candidates if c.engine and c.engine.file)
    return ExportRequest(
        *(model, engine, output, standing.sample, settings),
        verdict=verdict(standing, place),
        protected=named,
    )
