"""Keypoint matches between the current frame and a pinned one, or one a fixed gap away."""

from __future__ import annotations

from functools import partial
from typing import Any

from PySide6.QtWidgets import QApplication

from guiapp.live import Advice, FrameWork, LivePanel
from guiapp.panels.match.controls import MatchControls, PairingBar, frame_name
from guiapp.panels.match.figures import Figures
from guiapp.panels.match.viewer import PairView, Partners
from guiapp.state.selection import Scope
from guiapp.widgets import files
from guiapp.workspace import Workspace
from workers.core.frames import Frame, FrameRef
from workers.media.pictures import Destination
from workers.tasks.match.features import export_features
from workers.tasks.match.job import FrameMatched, MatchRequest, match_along
from workers.tasks.match.pair import Matched, PairMatcher
from workers.tasks.match.views import Scene, bare_scene, scene_of


class MatchPanel(LivePanel):
    task = "match"
    curve_name = "Inliers"
    empty_icon = "vector-line"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.pairing_bar = PairingBar(self)
        self.controls = MatchControls(self.pairing_bar)
        self.view = PairView(self.make_worker("pair view", newest_wins=True))
        self.figures = Figures()
        self._partners = Partners()
        self._shown: Matched | None = None  # it outlives `result` while a setting is worked out
        self._staged: tuple[object, ...] = ()  # what the view was last asked for
        self.view.setParent(self)  # until the centre takes it
        self.view.hide()

        self.add_action("Next view", self._next_view, "Ctrl+B", tip="Lines, inliers or the blend")
        self.add_action("Copy the matrix", self._copy_matrix)
        self.add_export("Export matches as CSV…", self._export_table)
        self.add_export("Export features…", self._export_features)
        self.pairing_bar.changed.connect(self.refresh)
        self.controls.changed.connect(self.refresh)
        self.controls.look_changed.connect(self.show_result)
        self.view.pointed.connect(workspace.status.pixel.setText)
        self.set_content(self.controls, self.figures)

    def settings(self) -> dict[str, Any]:
        return self.controls.settings().changed()

    def frame_work(self, frame: Frame) -> FrameWork | None:
        refs, partners = self._refs(frame), self._partners
        if refs is None:
            return None
        settings, ransac = self.controls.settings(), self.controls.ransac()
        return lambda engine, info: PairMatcher(engine, info, settings, ransac).match(
            *partners.pair(frame, refs)
        )

    def model_changed(self) -> None:
        self._shown = None
        self.controls.adopt_model(self.info.model.details if self.info else {})

    def draw_result(self) -> None:
        frame, shown = self.selection.frame, self._shown
        refs = self._refs(frame) if frame else None
        same_pair = shown is not None and (shown.a.ref, shown.b.ref) == refs
        if self.result is not None or not same_pair or self.follower.halted:
            self._shown = shown = self.result
        if shown is not None:
            self.figures.fill(shown, self.controls.view)
        if frame is not None and self.result is not None:
            self.curve.add(frame.ref, self.result.geometry.count)
        self.figures.setEnabled(shown is not None)
        self._stage(frame, refs)

    def advice(self) -> Advice | None:
        frame = self.selection.frame
        if frame is not None and self._refs(frame) is None:
            return "No frame that far away", "Change the gap, or pin this frame and go to another."
        return None

    def run_over(self, scope: Scope) -> None:
        self._start(f"Match {scope.title}", scope, f"Matched {scope.title}")

    def export_overlays(self, scope: Scope, path: Destination) -> None:
        self._start(f"Export {path.name}", scope, f"Saved {path}", pictures=path)

    def shutdown(self) -> None:
        super().shutdown()
        self._partners.close()

    def save_state(self) -> dict[str, Any]:
        return super().save_state() | self.controls.state() | {"gap": self.pairing_bar.wanted_gap}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self.controls.restore(state)
        self.pairing_bar.wanted_gap = int(state.get("gap", self.pairing_bar.wanted_gap))
        self.pairing_bar.fit_gap()

    def _refs(self, frame: Frame) -> tuple[FrameRef, FrameRef] | None:
        return self.pairing_bar.pairing().of(frame.ref)

    def _stage(self, frame: Frame | None, refs: tuple[FrameRef, FrameRef] | None) -> None:
        """With no pair, the main view shows the frame, or why there is none."""
        found, view, share = self._shown, self.controls.view, self.controls.share.value() / 100
        wanted = (refs, found, view, share) if refs and self.active else ()
        if wanted == self._staged:
            return
        if bool(wanted) != bool(self._staged):
            self.set_centre(self.view if wanted else None)
        self._staged = wanted
        if frame is None or refs is None or not wanted:
            self.view.empty()
            return

        def bare() -> Scene:
            a, b = self._partners.pair(frame, refs)
            return bare_scene(a.pixels, b.pixels, view)

        unwarped = found is not None and found.geometry.matrix is None
        between = "  |  " if view != "blend" else "not warped onto" if unwarped else "warped onto"
        caption = f"A: {frame_name(refs[0])} {between} B: {frame_name(refs[1])}"
        make = bare if found is None else partial(scene_of, found, view, share)
        self.view.present(frame.ref, make, found, caption)

    def _next_view(self) -> None:
        views = self.controls.views
        views.setCurrentIndex((views.currentIndex() + 1) % views.count())

    def _copy_matrix(self) -> None:
        matrix = self.result and self.result.geometry.matrix
        if matrix is not None:
            QApplication.clipboard().setText(str(matrix.tolist()))
        self.workspace.say("There is no matrix to copy" if matrix is None else "Copied the matrix")

    def _export_table(self) -> None:
        scope = self.runs.scopes.scope()
        if scope and (path := self.ask_export_file(scope, ".csv", "CSV (*.csv)")):
            self._start(f"Export {path.name}", scope, f"Saved {path}", table=path)

    def _export_features(self) -> None:
        scope = self.runs.scopes.scope()
        if scope and (path := files.ask_folder(self, f"Save the features of {scope.title} in")):
            predict, done = self.request(scope), f"Saved features in {path}"
            self.start_job("Export features", lambda: export_features(predict(), path), done=done)

    def _start(self, title: str, scope: Scope, done: str, **outputs: Any) -> None:
        predict, controls = self.request(scope), self.controls
        pairing, ransac = self.pairing_bar.pairing(), controls.ransac()
        outputs |= {"view": controls.view, "share": controls.share.value() / 100}
        self.start_job(
            title,
            lambda: match_along(MatchRequest(predict(), pairing, ransac, **outputs)),
            self._heard,
            done=done,
        )

    def _heard(self, event: object) -> None:
        if isinstance(event, FrameMatched):
            self.curve.add(event.frame.ref, event.found.geometry.count)
