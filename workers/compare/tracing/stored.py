"""Traces that are kept in a comparison's folder, and that comparison's calibration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from workers.compare import saved
from workers.compare.plan import Plan
from workers.compare.relocation import as_stored
from workers.compare.tracing.job import TraceRequest
from workers.compare.tracing.results import Cause, NodeError, Trace
from workers.core.errors import UsageError
from workers.core.frames import FrameRef
from workers.core.storage import content_key, read_record, with_tuples, write_versioned
from workers.engine.session import Calibration

FORMAT_VERSION = 1
_FIGURES = ("error", "sqnr_db", "cosine", "added", "inherited", "peak", "channel_error")
_OUTPUT_FIGURES = ("output_error", "traced_output_error")


def request_for(
    plan: Plan, engine: int, frames: Sequence[FrameRef], swept: saved.Entry | None = None
) -> TraceRequest:
    """The trace of one of a plan's engines against its first, calibrated as the sweep was."""
    first, other = plan.contenders[0], plan.contenders[engine]
    if not (first.model and first.engine and other.model and other.engine):
        raise UsageError("Saved outputs have no layers.", "Give the reference an engine.")
    return TraceRequest(
        *(first.model, first.engine, other.engine, tuple(frames), plan.settings),
        calibration=Calibration(plan.calibration, plan.settings) if plan.calibration else None,
        threshold=plan.threshold,
        other_model=other.model if other.model != first.model else None,
        swept_key=swept.engines[engine].key if swept else "",
    )


def save_trace(entry: saved.Entry, engine: int, frames: Sequence[FrameRef], trace: Trace) -> None:
    """It replaces any earlier trace of that engine on that sample."""
    write_trace(trace_path(entry, engine, frames), trace)


def write_trace(path: Path, trace: Trace) -> None:
    fields = asdict(trace)
    fields["nodes"] = [_converted(node, _FIGURES, repr) for node in fields["nodes"]]
    fields = _converted(fields, _OUTPUT_FIGURES, repr)  # JSON has no infinity or NaN
    write_versioned(path, FORMAT_VERSION, {"trace": fields})


def load_trace(entry: saved.Entry, engine: int, frames: Sequence[FrameRef]) -> Trace | None:
    return read_trace(trace_path(entry, engine, frames))


def read_trace(path: Path) -> Trace | None:
    return read_record(path, FORMAT_VERSION, _parse)


def with_calibration_note(request: TraceRequest, trace: Trace, how: str) -> Trace:
    """`how` to trace as a comparison ran; it may name its {id}."""
    if (entry := _calibrated_otherwise(request, trace)) is None:
        return trace
    note = (
        f"The comparison of {entry.when} calibrated this engine on other frames, so it judged "
        f"another graph. To trace that one, {how.format(id=entry.folder.name)}."
    )
    return replace(trace, notes=(*trace.notes, note))


def _calibrated_otherwise(request: TraceRequest, trace: Trace) -> saved.Entry | None:
    """The newest comparison of this engine on this footage, if it was calibrated otherwise."""
    model, source = request.other_model or request.model, request.frames[0].source.fingerprint
    for entry in saved.list_entries() if trace.calibration else ():
        ran = [c.engine for c in entry.plan.contenders if c.model == model and c.engine]
        if any(replace(e, device="") == replace(request.other, device="") for e in ran) and any(
            source == frames.source.fingerprint or _holds(frames.source.location, request.frames[0])
            for frames in entry.plan.sets
        ):
            own = request.calibration.frames if request.calibration else ()
            used = tuple(map(str, own)) == trace.calibration  # a saved variant brings its own
            return entry if used and entry.plan.calibration not in (own, ()) else None
    return None


def _holds(folder: Path, frame: FrameRef) -> bool:
    return frame.source.location.parent == folder


def trace_path(entry: saved.Entry, engine: int, frames: Sequence[FrameRef]) -> Path:
    """By the numbers that the frames had when they were swept."""
    swept = (as_stored(ref, entry.moves) for ref in frames)
    key = content_key([(ref.source.fingerprint, ref.index) for ref in swept])
    return entry.folder / "traces" / f"{key}-{engine}.json"


def _converted(fields: dict[str, Any], names: Sequence[str], kind: Any) -> dict[str, Any]:
    return fields | {name: kind(float(fields[name])) for name in names}


def _parse(data: Any) -> Trace:
    fields = with_tuples(_converted(data["trace"], _OUTPUT_FIGURES, float))
    nodes = (NodeError(**with_tuples(_converted(n, _FIGURES, float))) for n in fields["nodes"])
    causes = (Cause(**with_tuples(cause)) for cause in fields["causes"])
    rows: dict[str, Any] = {"nodes": tuple(nodes), "causes": tuple(causes)}
    return Trace(**fields | rows)
