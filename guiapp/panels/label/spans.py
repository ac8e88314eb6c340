"""Edits of many frames, and the way to the next frame. They are worked out in the background."""

from __future__ import annotations

from collections.abc import Callable

from guiapp.panel import Panel
from guiapp.panels.label.editor import Editor
from guiapp.state.selection import Scope
from guiapp.widgets.files import confirm
from workers.core.errors import UsageError
from workers.core.frames import FrameRef, Source
from workers.core.progress import check_cancelled
from workers.core.text import counted
from workers.media.labels import edits
from workers.media.labels.edits import Edit
from workers.media.labels.finding import SourceLabels, read_source
from workers.media.labels.values import FrameLabels


class Spans:
    def __init__(self, panel: Panel, editor: Editor) -> None:
        self._panel, self._workspace, self._editor = panel, panel.workspace, editor
        self._planner = panel.make_worker("editing many frames")
        self._finder = panel.make_worker("finding the next frame", newest_wins=True)
        panel.selection.folder_changed.connect(self.cancel)

    @property
    def busy(self) -> bool:
        return self._planner.busy or self._finder.busy

    def cancel(self) -> bool:
        """Whether an edit was still being worked out."""
        self._planner.cancel_all()
        return self._planner.busy

    def relabel_track(self, name: str = "") -> None:
        """By default, to the class of the selected box."""
        track, name = self._track(), name or self._editor.chosen().name
        self._plan(
            lambda labels: edits.relabel_track(labels.frames(), track, name),
            f"The track is now {name}",
            f"The whole track is {name} already",
        )

    def delete_track(self) -> None:
        track = self._track()
        self._plan(
            lambda labels: edits.delete_track(labels.frames(), track), "Deleted the track", ""
        )

    def interpolate(self) -> None:
        track = self._track()
        self._plan(
            lambda labels: edits.interpolate(labels, track),
            "Interpolated",
            "Nothing to fill in. It takes two corrected or reviewed frames of the track, apart",
        )

    def review_range(self) -> None:
        """A frame with no box would become a true empty frame, so those take a second step."""
        labels, _ = self._editor.source_labels()
        if (span := self._panel.selection.range) is None:
            raise UsageError("Mark a range first, with I and O")
        indices = range(span[0], span[1] + 1)

        def sort() -> tuple[list[FrameLabels], list[int]]:
            frames = {i: f for i in indices if not ((f := labels.get(i)) and f.reviewed)}
            boxed = [frame for frame in frames.values() if frame and frame.labels]
            return boxed, [i for i, frame in frames.items() if not (frame and frame.labels)]

        def sorted_out(found: tuple[list[FrameLabels], list[int]]) -> None:
            boxed, bare = found
            frames = counted(len(bare), "frame")
            if boxed:
                rest = f". Left as they were: {frames} with no box" * bool(bare)
                self._submit(labels, lambda _: edits.review(boxed), "Reviewed", "", rest)
            elif not bare:
                self._workspace.say("The whole range is reviewed already")
            elif confirm(
                self._panel,
                "Mark the range as reviewed",
                f"The range has {frames} with no box. Is there truly nothing to find in them?",
            ):
                self._submit(labels, lambda _: edits.review(map(labels.at, bare)), "Reviewed", "")

        self._planner.submit(sort, sorted_out, on_error=self._workspace.report)

    def go_on(self, scope: Scope | None) -> None:
        """To the scope's next frame that is not reviewed."""
        labels, ref = self._editor.source_labels()
        if scope is None:
            raise UsageError("There are no frames to go on to. Choose them under the list")
        unmoved, order = self._panel.selection.unmoved(), self._panel.selection.sources

        def found(place: FrameRef | None) -> None:
            if place is None:
                self._workspace.say(f"No frame of {scope.title} is left to review")
            elif unmoved():
                self._workspace.show(place)

        self._finder.submit(
            lambda: _next_unreviewed(scope, order, labels, ref),
            found,
            on_error=self._workspace.report,
        )

    def _track(self) -> int:
        if (track := self._editor.chosen().track) is None:
            raise UsageError("That box is on no track. Ctrl+R makes tracks, and C continues a box")
        return track

    def _plan(self, make: Callable[[SourceLabels], Edit], done: str, nothing: str) -> None:
        self._submit(self._editor.source_labels()[0], make, done, nothing)

    def _submit(
        self,
        labels: SourceLabels,
        make: Callable[[SourceLabels], Edit],
        done: str,
        nothing: str,
        rest: str = "",
    ) -> None:
        def work() -> tuple[Edit, FrameRef | None]:
            edit = make(labels)
            return edit, _first_frame(labels, edit) if edit else None

        def planned(found: tuple[Edit, FrameRef | None]) -> None:
            edit, first = found
            self._editor.apply(edit, first)
            said = f"{done}: {counted(len(edit.frames), 'frame')}{rest}"
            self._workspace.say(said if edit else nothing)

        self._planner.submit(work, planned, on_error=self._workspace.report)


def _first_frame(labels: SourceLabels, edit: Edit) -> FrameRef:
    key = edit.frames[0][0].key
    index = next((at for at, known in labels.keys.copy().items() if known == key), key.index)
    return FrameRef(labels.source, index)


def _next_unreviewed(
    scope: Scope, order: tuple[Source, ...], labels: SourceLabels, ref: FrameRef
) -> FrameRef | None:
    """After the last comes the first."""
    places = {source: at for at, source in enumerate(order)}
    here = places.get(ref.source, -1)
    parts = sorted(scope.frame_sets(), key=lambda part: places.get(part.source, -1))
    later = [(p.source, p.indices[p.indices > ref.index]) for p in parts if p.source == ref.source]
    later += [(p.source, p.indices) for p in parts if places.get(p.source, -1) > here]
    for source, indices in (*later, *((part.source, part.indices) for part in parts)):
        check_cancelled()
        own = labels if source == labels.source else read_source(source)
        for index in map(int, indices):
            if not ((frame := own.get(index)) and frame.reviewed):
                return FrameRef(source, index)
    return None
