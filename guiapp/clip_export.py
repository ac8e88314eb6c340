"""Saving ranges as clips: asking where, and the job that writes them without overlays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from guiapp.state.selection import Scope
from guiapp.widgets.files import ask_folder, ask_save_file
from guiapp.workspace import Workspace
from workers.core.frames import FrameRange, FrameRef
from workers.core.text import counted
from workers.media.clips import Clips, save_clips
from workers.media.ranges import frame_runs

VIDEOS = "Videos (*.mp4 *.mkv *.mov *.webm)"


def ranges_of(scope: Scope) -> list[FrameRange]:
    """Its clips. They are never sampled."""
    if scope.ranges:
        return list(scope.ranges)
    whole = [FrameRange(s, *(scope.span or (0, s.frames - 1))) for s in scope.sources]
    return whole + frame_runs(FrameRef(p.source, i) for p in scope.exact for i in p.indices)


def ask_clips(parent: QWidget, ranges: Sequence[FrameRange]) -> Clips | None:
    """A file for one range, with its CSV beside it; a folder for more."""
    if len(ranges) == 1:
        (suggested,) = Clips.folder(Path(), ranges).files
        path = ask_save_file(parent, f"Save {ranges[0].span} as a clip", suggested.name, VIDEOS)
        return Clips.one(path, ranges[0], path.with_name(f"{path.name}.csv")) if path else None
    title = f"Choose a folder for {counted(len(ranges), 'clip')}"
    folder = ask_folder(parent, title) if ranges else None
    return Clips.folder(folder, ranges) if folder else None


def export_clips(workspace: Workspace, ranges: Sequence[FrameRange]) -> None:
    if (clips := ask_clips(workspace.window, ranges)) is None:
        return

    def done(_: object) -> None:
        job.summary = f"Saved {counted(len(clips.saved), 'clip')} to {clips}"
        workspace.say(job.summary)
        if job.notices:
            workspace.report(next((n for n in reversed(job.notices) if n.failed), job.notices[0]))

    title, work = f"Export {counted(len(ranges), 'clip')}", partial(save_clips, clips)
    job = workspace.jobs.start(title, work, done, on_error=workspace.report)


def export_range(workspace: Workspace) -> None:
    if (scope := workspace.selection.scope("range")) is None:
        workspace.say("Mark a range first, with I and O")
    else:
        export_clips(workspace, ranges_of(scope))
