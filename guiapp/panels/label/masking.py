"""Turns the selected box into a mask, with SAM 2."""

from __future__ import annotations

from guiapp.panel import Panel
from guiapp.panels.label.editor import Editor
from guiapp.panels.label.grips import inside
from guiapp.widgets.messages import Banner
from workers.core.errors import UsageError
from workers.core.progress import Notice, Progress
from workers.core.run_lengths import RunLengths
from workers.core.specs import ModelSpec
from workers.engine.client import Engine
from workers.media.labels import edits
from workers.models import catalog


class Masker:
    """Its engine starts at the first mask, and stays."""

    def __init__(self, panel: Panel, editor: Editor, banner: Banner) -> None:
        self.model: ModelSpec | None = None  # until the weights are at hand, or may be fetched
        self._panel, self._workspace, self._editor = panel, panel.workspace, editor
        self._banner = banner
        self._engine: Engine | None = None  # belongs to the worker
        self._worker = panel.make_worker("masks")
        panel.selection.folder_changed.connect(self._worker.cancel_all)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def make(self) -> None:
        editor, frame, spec = (
            self._editor,
            self._panel.selection.frame,
            self._panel.selection.engine,
        )
        editor.frame()
        if (box := inside(editor.chosen().box, editor.size)) is None or frame is None:
            raise UsageError("That box lies outside the frame")
        if (model := self.model or self._ask_for_weights()) is None:
            return
        if editor.chosen() in editor.offered:
            editor.accept_selected()
        asked, before = editor.chosen(), editor.frame()

        def work() -> RunLengths | None:
            from workers.tasks.segment.sam2.prompts import Prompt
            from workers.tasks.segment.sam2.requests import MaskObjects

            if self._engine is None or (self._engine.model, self._engine.spec) != (model, spec):
                self.close()
                self._engine = Engine(model, spec)
            (found,) = self._engine.send(MaskObjects(frame.pixels, [Prompt(box=box)])).value
            return None if found.mask is None else RunLengths.from_pixels(found.mask)

        def done(mask: RunLengths | None) -> None:
            shown, now = self._workspace.labels.shown, before
            if shown is not None and shown.source == frame.ref.source:
                now = shown.at(frame.ref.index)
            if mask is None:
                raise UsageError("SAM 2 found no object in that box")
            if not any((label.id, label.box) == (asked.id, asked.box) for label in now.labels):
                raise UsageError("The box changed meanwhile, so its mask was left out")
            editor.apply(edits.set_mask(now, asked.id, mask), frame.ref)
            self._workspace.say(f"Made a mask on frame {frame.ref.index}")

        self._workspace.say("Making a mask…")
        self._worker.submit(
            work,
            lambda mask: editor.attempt(lambda: done(mask)),
            on_event=self._heard,
            on_error=self._banner.show_error,
        )

    def remove(self) -> None:
        if self._editor.chosen().mask is None:
            raise UsageError("That box has no mask")
        self._editor.change(lambda frame, label: edits.set_mask(frame, label.id, None))

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def _ask_for_weights(self) -> ModelSpec | None:
        from workers.tasks.segment.sam2.prompts import SAM_PRESET
        from workers.tasks.segment.task import TASK

        preset = next(one for one in catalog.presets(TASK.name) if one.name == SAM_PRESET)

        def agreed() -> None:
            self.model = ModelSpec(TASK.name, SAM_PRESET)
            self._editor.attempt(self.make)

        if preset.at_hand():
            self.model = ModelSpec(TASK.name, SAM_PRESET)
        else:
            terms = f"{preset.size_mb:,} MB. Licence: {preset.licence}."
            self._banner.show_info(
                f"{preset.title} is not on this machine yet", terms, "Download", agreed
            )
        return self.model

    def _heard(self, event: object) -> None:
        if isinstance(event, Notice):
            self._banner.show_warning(event.text)
        elif isinstance(event, Progress):
            self._workspace.say(
                event.stage + (f" {event.done / event.total:.0%}" if event.total else "…")
            )
