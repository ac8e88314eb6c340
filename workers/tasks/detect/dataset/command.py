"""`framescope labels`: list, import, export, rename and remove the user's own labels."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli.footage import read_input
from workers.cli.options import Json
from workers.cli.output import Reporter, plain, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.progress import Notice
from workers.core.text import counted, first_few
from workers.media.inputs import readable_input, sources_at
from workers.media.labels import edits, store
from workers.media.labels.edits import Edit
from workers.media.labels.finding import count, labelled_frames, last_seen_under
from workers.media.labels.values import FrameLabels, checked_class
from workers.media.scan import absolute
from workers.tasks.detect.dataset.export import ExportSummary, Part, export_dataset
from workers.tasks.detect.dataset.importing import ImportRequest, ImportSummary, import_labels
from workers.tasks.detect.dataset.plan import ExportRequest, Format
from workers.tasks.detect.dataset.split import SplitBy, SplitOptions

app = typer.Typer()
labels = typer.Typer(help="Your own labels, which `@labels` scores against.", no_args_is_help=True)
app.add_typer(labels, name="labels")

Input = Annotated[
    Path, typer.Argument(metavar="INPUT", help="An image, video or folder, or SOURCE#FIRST-LAST.")
]


@labels.command("list")
def list_labels(
    footage: Annotated[
        Path | None, typer.Argument(help="A folder or a file. Default: all that is stored.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count the labels of some footage, by class."""
    with Reporter():
        counts = count(sources_at(footage), absolute(footage)) if footage else count()
    if as_json:
        print_json(asdict(counts))
    elif counts.classes:
        rows = (
            (c, f"{n:,}", f"{counts.reviewed_classes.get(c, 0):,}")
            for c, n in counts.classes.items()
        )
        print_table(("Class", "Labels", "Reviewed"), rows)
    origins = ", ".join(f"{number:,} {origin}" for origin, number in counts.origins.items())
    total = counted(counts.labels, "label") + (f" ({origins})" if origins else "")
    reviewed = f"{counts.reviewed:,} of them reviewed"
    say(
        f"{total} on {counted(counts.frames, 'frame')}, {reviewed}."
        if counts.frames
        else "No labels."
    )
    if counts.away_frames:
        say(
            f"Kept for files that are gone or have changed: {counted(counts.away_labels, 'label')} "
            f"on {counted(counts.away_frames, 'frame')} ({first_few(counts.away_files)})."
        )


@labels.command("import")
def import_command(
    file: Annotated[Path, typer.Argument(metavar="LABELS", help="COCO, YOLO, VOC, CVAT or MOT.")],
    footage: Input,
    reviewed: Annotated[
        bool, typer.Option("--reviewed", help="They are right and whole: mark their frames.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also on frames that you have corrected or reviewed.")
    ] = False,
    threshold: Annotated[
        float, typer.Option(help="Of a COCO file of detections, those from this score up.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Take in another tool's labels, as a start or as reviewed."""
    if not 0 <= threshold <= 1:
        raise UsageError(f"--threshold must be from 0 to 1, not {threshold}.")
    with Reporter() as reporter:
        sets = read_input(footage, None, None, reporter)
        request = ImportRequest(file, sets, reviewed, replace, threshold)
        (summary,) = reporter.follow(import_labels(request))
        assert isinstance(summary, ImportSummary)
        done = f"Imported {counted(summary.labels, 'label')} on {counted(summary.frames, 'frame')}"
        same = f" {counted(summary.unchanged, 'frame')} had them already."
        say(f"{done}{', as reviewed' if reviewed else ''}.{same if summary.unchanged else ''}")
        if as_json:
            print_json({key: value for key, value in vars(summary).items() if key != "edit"})


@labels.command()
def export(
    footage: Annotated[Path, typer.Argument(help="A folder or a file.")],
    folder: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", metavar="yolo|coco", help="Repeat it for both. Default: yolo."),
    ] = None,
    split: Annotated[
        SplitBy, typer.Option(help="Hold out whole sources, or blocks of time.")
    ] = "auto",
    val: Annotated[float, typer.Option(help="The share to hold out; 0 for none.")] = 0.2,
    gap: Annotated[float, typer.Option(help="Seconds between the two sides' frames.")] = 1.0,
    seed: Annotated[int, typer.Option(help="Of the split.")] = 0,
    unreviewed: Annotated[
        bool, typer.Option("--unreviewed", help="Also labelled frames that are not reviewed.")
    ] = False,
    boxes_only: Annotated[bool, typer.Option("--boxes-only", help="Leave out masks.")] = False,
    lossless: Annotated[
        bool, typer.Option("--lossless", help="Save a video's frames as PNG, not JPEG.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a data set: images, labels, and a split for training and validation."""
    options, kinds = SplitOptions(split, val, gap, seed), (*map(_format, formats or ["yolo"]),)
    with Reporter() as reporter:
        sources, root = (*sources_at(footage),), absolute(footage)
        flags = unreviewed, boxes_only, lossless
        request = ExportRequest(sources, absolute(folder), kinds, options, *flags, root)
        (summary,) = reporter.follow(export_dataset(request))
        assert isinstance(summary, ExportSummary)
        sides = {"train": summary.train, "val": summary.val}
        if as_json:
            print_json(plain(vars(summary) | {name: _fields(part) for name, part in sides.items()}))
        else:
            parts = {name.capitalize(): part for name, part in sides.items() if part}
            rows = [(c, *(p.objects.get(c, 0) for p in parts.values())) for c in summary.classes]
            print_table(("Class", *parts), rows)
        done = f"Exported {counted(len(summary.train.frames), 'frame')} for training"
        if summary.val:
            how = "by source" if summary.split_by == "source" else "in blocks"
            done += f" and {len(summary.val.frames):,} for validation, split {how},"
        say(f"{done} to {folder}.")


@labels.command()
def rename(
    footage: Input,
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="If it exists, the two become one.")],
) -> None:
    """Give a class another name on these frames."""
    with Reporter() as reporter:
        frames = _frames_in(footage)
        number = len(_of_class(frames, old := checked_class(old), footage))
        _apply(edits.rename_class(frames, old, new), reporter)
        say(f"Renamed {counted(number, 'label')} from {old!r} to {checked_class(new)!r}.")


@labels.command()
def review(
    footage: Input,
    undo: Annotated[bool, typer.Option("--undo", help="Mark them as not reviewed.")] = False,
) -> None:
    """Mark the frames that have labels as reviewed."""
    with Reporter() as reporter:
        frames = [frame for frame in _frames_in(footage) if frame.labels or frame.reviewed]
        if not frames:
            raise UsageError(f"No frame of {footage} has labels.")
        _apply(edit := edits.review(frames, not undo), reporter)
        say(f"Marked {counted(len(edit.frames), 'frame')} as {'not ' if undo else ''}reviewed.")


@labels.command()
def remove(
    footage: Input,
    name: Annotated[str | None, typer.Option("--class", help="Only this class's labels.")] = None,
    away: Annotated[
        bool, typer.Option("--away", help="Only those of files that are gone from there.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do it. It cannot be undone.")] = False,
) -> None:
    """Remove these frames' labels and their reviews. Without --yes, it only counts them."""
    with Reporter() as reporter:
        frames = _frames_gone(absolute(footage)) if away else _frames_in(footage)
        if name is not None:
            _of_class(frames, name := checked_class(name), footage)
        edit = edits.clear(frames) if name is None else edits.delete_class(frames, name)
        number = sum(len(before.labels) - len(after.labels) for before, after in edit.frames)
        what = f"{counted(number, 'label')} from {counted(len(edit.frames), 'frame')}"
        if edit and not yes:
            raise UsageError(f"This would remove {what} for good.", "Add --yes to do it.")
        _apply(edit, reporter)
        say(f"Removed {what}.")


def _frames_in(footage: Path) -> list[FrameLabels]:
    wanted: dict[Source, set[int]] = {
        frames.source: set(frames.indices.tolist()) for frames in readable_input(footage)
    }
    found = labelled_frames([*wanted])
    return [*{f.key: f for ref, f in found if ref.index in wanted[ref.source]}.values()]


def _frames_gone(root: Path) -> list[FrameLabels]:
    here = {f.key.content for _, f in labelled_frames(sources_at(root) if root.exists() else [])}
    return [*store.read(last_seen_under(root, store.files()) - here).frames.values()]


def _of_class(frames: list[FrameLabels], name: str, footage: Path) -> list[str]:
    names = [label.name for frame in frames for label in frame.labels]
    if name not in names:
        remedy = f"It has: {first_few(sorted(set(names)), 10)}." if names else ""
        raise UsageError(f"{footage} has no label of the class {name!r}.", remedy)
    return [own for own in names if own == name]


def _apply(edit: Edit, reporter: Reporter) -> None:
    if conflicts := store.apply(edit):
        text = f"{counted(conflicts, 'change')} gave way to a window's edits. Run it again."
        reporter.show(Notice(text, failed=True))


def _format(text: str) -> Format:
    if text.lower() not in ("yolo", "coco"):
        raise UsageError(f"--format is yolo or coco, not {text!r}.")
    return "yolo" if text.lower() == "yolo" else "coco"


def _fields(part: Part | None) -> dict[str, Any] | None:
    frames = (
        [{"source": ref.source.path, "index": ref.index} for ref in part.frames] if part else []
    )
    return vars(part) | {"frames": frames} if part else None
