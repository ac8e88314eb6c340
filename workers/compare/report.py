"""Writes `report.html`, one file that needs nothing else, and `summary.json`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workers import __version__
from workers.compare import changes, plots, summary, wording
from workers.compare.gate import Gate
from workers.compare.journal import PICTURED
from workers.compare.over_time import OverTime, follow_all, has_video
from workers.compare.pictures import frame_pictures, side_by_side
from workers.compare.plan import model_titles
from workers.compare.saved import Comparison, Status
from workers.core.errors import FramescopeError
from workers.core.frames import FrameRef
from workers.core.overlays import CHANGE_COLOURS, Overlay
from workers.core.paths import RESOURCES
from workers.core.progress import Progress, check_cancelled, report
from workers.core.storage import write_bytes, write_json
from workers.core.text import clock
from workers.tasks.changes import Changes

REPORT, SUMMARY = "report.html", "summary.json"
_MOST_ROWS = 100  # of a table of events or changes
_PICTURED_CHANGES = 3  # of each verdict


@dataclass(frozen=True)
class BadFrame:
    name: str
    time: str
    agreement: float | None  # None: it failed
    detail: str
    pictures: list[tuple[str, str]]  # caption, data URL
    problem: str  # why there is no picture


@dataclass(frozen=True)
class Example:
    title: str
    place: str
    detail: str
    pictures: list[tuple[str, str]]
    problem: str


def write_report(
    comparison: Comparison,
    folder: Path,
    gate: Gate | None = None,
    over_time: Sequence[OverTime] | None = None,
) -> Path:
    """Both files, in `folder`. Returns the path of the HTML."""
    gate = gate or Gate()
    over_time = follow_all(comparison) if over_time is None else over_time
    write_html(comparison, folder / REPORT, gate, over_time)
    write_json(folder / SUMMARY, summary.summary_json(comparison, gate, over_time))
    return folder / REPORT


def write_html(
    comparison: Comparison,
    path: Path,
    gate: Gate | None = None,
    over_time: Sequence[OverTime] | None = None,
) -> None:
    import jinja2

    over_time = follow_all(comparison) if over_time is None else over_time
    report(Progress("Writing the report"))
    gate = gate or Gate()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RESOURCES / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=wording.figure,
        ms=wording.milliseconds,
        colour=plots.engine_colour,
        letter=wording.letter,
        facts=wording.facts_of,
        thousands="{:,.0f}".format,
    )
    plan, engines = comparison.plan, summary.summarise(comparison, gate.worst)
    bad_below = plan.definition.bad_below if gate.worst is None else gate.worst
    good = Gate(bad_below if gate.mean is None else gate.mean, gate.worst)
    page = environment.get_template("report.html").render(
        version=__version__,
        date=comparison.entry.when,
        plan=plan,
        models=list(dict.fromkeys(model_titles(plan.contenders).values())),
        engines=engines,
        assumed=wording.assumptions(engine.state.actual for engine in engines),
        gate=gate,
        failures=summary.failures(comparison, gate, over_time),
        caveats=summary.caveats(comparison, gate),
        skipped=comparison.entry.skipped,
        sound=[not good.failures([tally]) for tally in summary.tallies(comparison)],
        bad_below=bad_below,
        timeline=plots.timeline_plot(comparison, gate.worst),
        speed=plots.speed_plot(engines),
        remote=any(engine.state.actual and engine.state.actual.host for engine in engines),
        stages=wording.STAGE_TITLES,
        legend=[(name, CHANGE_COLOURS[name]) for name in plan.definition.legend],
        worst=[_bad_frames(comparison, engine.index) for engine in engines],
        over_time=[
            (found, _events(comparison, found))
            for found in over_time
            if found.clips or has_video(comparison) or gate.is_over_time
        ],
        changes=[
            (engine, found, _changes(comparison, engine, found))
            for engine, found in comparison.changes.items()
        ],
        words=changes,
        name_of=comparison.name,
        most_rows=_MOST_ROWS,
    )
    write_bytes(path, page.encode(errors="backslashreplace"))


def _bad_frames(comparison: Comparison, engine: int) -> list[BadFrame]:
    frames: list[BadFrame] = []
    for number in summary.worst_frames(comparison, engine)[:PICTURED].tolist():
        check_cancelled()
        failed = comparison.status[number, engine] == Status.FAILED
        value, seconds = float(comparison.values[number, engine]), comparison.seconds[number]
        if frames and not failed and value >= 0.9995:
            continue  # one good frame shows that the model runs sanely; more would show nothing
        try:
            pictures, problem = frame_pictures(comparison, number, engine), ""
        except FramescopeError as error:
            pictures, problem = [], error.message
        when = clock(seconds) if seconds >= 0 else ""
        name, detail = comparison.name(number), comparison.detail(number, engine)
        frames.append(BadFrame(name, when, None if failed else value, detail, pictures, problem))
    return frames


def _events(comparison: Comparison, found: OverTime) -> list[Example]:
    examples = []
    for finding in found.events[:PICTURED]:
        ref = FrameRef(finding.clip.source, finding.event.clearest)
        if drawn := found.draw(ref, finding):
            place = f"{ref.source.name} {finding.stretch}, seen on #{ref.index}"
            pictures = _pictures(comparison, found.engine, ref, drawn[1])
            examples.append(Example(finding.title, place, finding.event.detail, *pictures))
    return examples


def _changes(comparison: Comparison, engine: int, found: Changes) -> list[Example]:
    examples = []
    for verdict, group in changes.by_verdict(found).items():
        for change in [] if verdict == "still wrong" else group[:_PICTURED_CHANGES]:
            beside = (other for other in found.objects if other.sample == change.sample)
            overlays = [[boxes] for boxes in changes.marks_of(beside, change)]
            ref, name = comparison.plan.refs(change.sample)[0], comparison.name(change.sample)
            words = changes.title_of(change), name, changes.detail_of(change)
            examples.append(Example(*words, *_pictures(comparison, engine, ref, overlays)))
    return examples


def _pictures(
    comparison: Comparison, engine: int, ref: FrameRef, overlays: Sequence[Sequence[Overlay]]
) -> tuple[list[tuple[str, str]], str]:
    check_cancelled()
    try:
        return side_by_side(comparison, engine, ref, overlays), ""
    except FramescopeError as error:
        return [], error.message
