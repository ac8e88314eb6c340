"""The Frame page: the engines on the current frame, following it as it changes."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QActionGroup
from PySide6.QtWidgets import QLabel, QWidget

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.compare.state import CompareState, runs_alike
from guiapp.panels.compare.viewer import Mode, Viewer
from guiapp.widgets import controls
from guiapp.widgets.controls import STRETCH, ElidedLabel, action_button, column, label, row
from guiapp.widgets.messages import Banner
from workers.compare.live import Compared, LiveEngines, from_comparison, with_partner
from workers.compare.scene import Scene, make_scene
from workers.compare.wording import assumptions, figure, letter
from workers.core.agreement import Agreement
from workers.core.errors import FramescopeError
from workers.core.overlays import CHANGE_COLOURS
from workers.core.progress import Notice, Progress
from workers.tasks.base import Task

_MODES: dict[Mode, tuple[str, str, str]] = {
    "side": ("Side by side", "view-split-vertical", "Every engine, with linked zoom"),
    "wipe": ("Wipe", "compare", "Drag the line between the reference and the other"),
    "flicker": ("Flicker", "swap-horizontal", "Show the reference and the other in turn"),
    "difference": ("Difference", "set-split", "Only what the other engine changes"),
}


class FramePage(QWidget):
    def __init__(self, panel: Panel, state: CompareState) -> None:
        super().__init__()
        self._panel, self._state, self._workspace = panel, state, panel.workspace
        self.engines = LiveEngines()
        self.worker = panel.make_worker("compare")  # the rankings use it too: one engine at a time
        self._last: Compared | None = None
        self._running = self._again = False
        self._turn = 0  # counts the changes that make a reply stale
        self.viewer = Viewer(self._workspace)
        self.live = panel.add_action(
            "Live",
            self._live_toggled,
            "Ctrl+Return",
            icon="motion-play-outline",
            tip="Run the engines on each frame that you go to",
            checkable=True,
        )
        group = QActionGroup(self)
        self.modes = {}
        for number, (mode, (text, icon, tip)) in enumerate(_MODES.items(), 1):
            slot = partial(self.set_mode, mode)
            action = panel.add_action(
                text, slot, f"Alt+{number}", icon=icon, tip=tip, checkable=True
            )
            self.modes[mode] = group.addAction(action)
        self.modes["side"].setChecked(True)
        self.verdict = label(role="heading")
        self.verdict.setFont(theme.tabular(self.font()))
        self._counts = QLabel(textFormat=Qt.TextFormat.RichText)  # only our own words
        self._counts.setMinimumWidth(1)
        self.note = ElidedLabel(role="muted")
        self.banner = Banner()
        buttons = [action_button(action, with_text=True) for action in self.modes.values()]
        top = row(*buttons, STRETCH, action_button(self.live, with_text=True), margin=4, gap=2)
        bottom = row(self.verdict, self._counts, self.note, STRETCH, margin=6, gap=12)
        layout = column(top, self.banner, gap=0)
        layout.addWidget(self.viewer, 1)
        layout.addLayout(bottom)
        self.setLayout(layout)
        panel.selection.frame_changed.connect(self.refresh)
        panel.selection.folder_changed.connect(self.recalibrate)
        state.inspected_changed.connect(self._invalidate)
        state.setup_changed.connect(self._invalidate)
        state.results_changed.connect(self._results_changed)
        state.busy_changed.connect(self._busy_changed)

    def set_mode(self, mode: Mode) -> None:
        self.modes[mode].setChecked(True)
        self.viewer.set_mode(mode)

    def set_live(self, on: bool) -> None:
        self.live.setChecked(on)
        self._live_toggled()

    def release(self) -> None:
        """End the engines. They start again when a frame needs them."""
        self._last = None
        self._turn += 1
        self.worker.cancel_all()
        self.worker.submit(self.engines.close)

    def recalibrate(self) -> None:
        self.engines.forget_calibration(self._state.calibration)
        self._retry()

    def refresh(self) -> None:
        frame, scene = self._panel.selection.frame, self.viewer.scene
        if not self._panel.active:
            return
        playing = self._workspace.player.playing and self.live.isChecked() and not self._state.busy
        current = scene is not None and frame is not None and scene.compared.frames[0] is frame
        if not (current or (playing and scene)):  # in playback, finished frames follow each other
            self.viewer.show_frame(frame, self._state.setup.labels)
            self._describe(None)
        if self._running:
            self._again = True
        elif frame is not None and (playing or frame.ref == self._panel.selection.position):
            self._submit()

    def _submit(self) -> None:
        state, frame, turn = self._state, self._panel.selection.frame, self._turn
        assert frame is not None
        plan, inspected, results = state.live_plan, state.inspected, state.own_results
        last, partners = self._last, state.frames_at(frame.ref)[1:]
        may_run, spare = self.live.isChecked() and not state.busy, self._panel.selection.sources
        number = results.number_of(frame.ref) if results else None

        def work() -> Scene | None:
            found = None
            if last and last.frames[0] is frame and runs_alike(last.plan, plan):
                found = last
            elif results and number is not None:
                found = from_comparison(results.comparison, number, frame)
            if found is None and may_run:
                found = self.engines.compare(plan, with_partner(frame, partners), spare)
            return make_scene(found, inspected, plan.threshold) if found else None

        def done(scene: Scene | None) -> None:
            current = frame is self._panel.selection.frame or self._workspace.player.playing
            if scene is not None and current and turn == self._turn:
                self._last = scene.compared
                self.viewer.show_scene(scene)
                self._describe(scene)

        self._running, self._again = True, False
        self.worker.submit(
            work, done, on_event=self._noted, on_error=self._failed, on_end=self._ended
        )

    def _ended(self) -> None:
        self._running = False
        if self._again:
            self.refresh()

    def _noted(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.banner.show_warning(event.text)
        else:
            share = f" {event.done / event.total:.0%}" if event.total else ""
            self.note.setText(f"{event.stage}…{share}")

    def _failed(self, error: FramescopeError) -> None:
        self.note.setText("")
        self.banner.show_error(error, self._retry)

    def _retry(self) -> None:
        self.release()
        self._invalidate()

    def _invalidate(self) -> None:
        self._turn += 1
        self.banner.clear()
        scene = self.viewer.scene
        if scene is not None and not runs_alike(scene.compared.plan, self._state.setup):
            self.viewer.show_frame(None, ())
        self.refresh()

    def _results_changed(self) -> None:
        if self.viewer.scene is None:  # the sweep may have kept this frame
            self.refresh()

    def _live_toggled(self) -> None:
        if not self.live.isChecked():
            self.release()
        self.refresh()

    def _busy_changed(self) -> None:
        if self._state.busy:
            self.release()
        self.refresh()

    def _describe(self, scene: Scene | None) -> None:
        found = scene.agreements[scene.inspected] if scene else None
        self.verdict.setText(f"Agreement {figure(found.value)}" if found else "")
        self.verdict.setVisible(found is not None)
        self._counts.setText(_legend(found.counts) if found else "")
        self._counts.setVisible(bool(self._counts.text()))
        if scene is not None and (side := scene.compared.sides[scene.inspected]).actual is not None:
            self._panel.show_run(side.actual, side.ms)
        else:
            self._panel.forget_run()
        if scene is None:
            paused = f"Live is paused while the {self._state.busy} runs, to keep its times true."
            idle = "Press Live to run the engines on this frame."
            running = "Running…" if self.live.isChecked() else idle
            self.note.setText(paused if self._state.busy else running)
            return
        plan, sides = scene.compared.plan, scene.compared.sides
        good = found is not None and found.value >= plan.definition.bad_below
        controls.set_role(self.verdict, "good" if good else "bad")
        unlike = "These two results have different sizes, and cannot be compared."
        failed = any(side.error for side in sides)
        self.note.setText(_explain(found, plan.definition) if found else "" if failed else unlike)
        index, error = next(((i, s.error) for i, s in enumerate(sides) if s.error), (0, None))
        if error is None and (assumed := assumptions(side.actual for side in sides)):
            self.banner.show_warning("\n".join(assumed))
        elif error is None:
            self.banner.clear()
        else:
            named = type(error)(
                f"{letter(index)}, {plan.labels[index]}: {error.message}", error.remedy
            )
            self.banner.show_error(named, self._retry)


def _explain(found: Agreement, task: Task) -> str:
    return "Neither engine finds anything here." if found.empty else task.explain(found)


def _legend(counts: dict[str, int]) -> str:
    def entry(name: str, count: int) -> str:
        colour = "#{:02x}{:02x}{:02x}".format(*CHANGE_COLOURS[name.split()[-1]])
        return f"<span style='color:{colour}'>■</span> {count:,} {name}"

    return " &nbsp; ".join(entry(name, count) for name, count in counts.items() if count)
