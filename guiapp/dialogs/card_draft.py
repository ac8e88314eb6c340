"""Drafts a card for a model file, tries it on the open footage, and asks for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QLayout, QProgressBar, QWidget

from guiapp.dialogs.card_candidates import CandidateStrip
from guiapp.dialogs.card_questions import ChoiceField, SizeField, field_for
from guiapp.dialogs.card_trust import code_view
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Section,
    button,
    column,
    combo,
    form,
    holding,
    label,
    row,
)
from guiapp.widgets.files import ask_save_file
from guiapp.widgets.messages import Banner
from workers.core.errors import FramescopeError, InputError
from workers.core.frames import Sampling, Source
from workers.core.progress import Progress
from workers.core.specs import ModelInfo
from workers.engine import cards
from workers.models.cards.draft import Candidate, Draft, Values
from workers.rpc.job import run_in_child
from workers.tasks import FALLBACK_OFFER, TASKS, all_tasks
from workers.thread import WorkerThread

_WIDTH = 720
_MOST_TENSORS = 4
_MOST_SOURCES = 48  # that a trial picks its few frames from


class DraftDialog(QDialog):
    saved = Signal(object)  # the ModelInfo of a card that fits, whose name is its path

    def __init__(
        self, parent: QWidget, worker: WorkerThread, file: Path, sources: Sequence[Source]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Describe your model")
        self.draft: Draft | None = None
        self.fields: dict[str, ChoiceField | SizeField] = {}
        self._worker, self._file, self._task = worker, file, ""
        self._sources = sources[:: len(sources) // _MOST_SOURCES + 1]

        self.task = combo(*(task.purpose for task in all_tasks()), tip="What the graph is for")
        self.task.setCurrentIndex(-1)
        self.task.activated.connect(lambda index: self._read(TASKS[index]))
        self._form = form(("Task", self.task))
        self._answers = holding(self._form)
        self._note = label(role="muted", wrap=True)
        self._busy = QProgressBar(maximum=0, textVisible=False)
        self.candidates = CandidateStrip()
        self.candidates.picked.connect(self._pick)
        self.skip = button("Skip the trial", self._skip, tip="Answer the questions yourself")
        self.skip.hide()
        self.banner = Banner()
        self.text = code_view()
        self.text.setFixedHeight(170)
        self.text.setAccessibleName("The card")
        self.text.modificationChanged.connect(self._refresh)
        self.card_section = Section("Edit the card", column(self.text))
        self.save_as = button(
            "Save as…", self._save_as, tip="Keep the card where you choose, and run it"
        )
        self.run = button("Run", self._run, primary=True)
        self.run.setDefault(True)

        buttons = row(self.save_as, self.skip, STRETCH, button("Cancel", self.reject), self.run)
        title = ElidedLabel(file.name, "heading")
        title.setFixedWidth(_WIDTH)
        parts = title, self._note, self.candidates, self._answers, self.card_section, self._busy
        layout = column(*parts, self.banner, buttons, margin=16, gap=10)
        layout.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        self.setLayout(layout)
        self.rejected.connect(worker.cancel_all)
        self._read("")

    def _read(self, task: str) -> None:
        self._task = task
        self._show_draft(None)
        self._note.setText("Reading the graph…")
        self._submit(partial(_draft, self._file, task, self._sources), Draft, self._show_draft)

    def _skip(self) -> None:
        self._worker.cancel_all()
        self._sources = ()
        self._read(self._task)

    def _pick(self, candidate: Candidate) -> None:
        for key, title in candidate.picks.items():
            if isinstance(field := self.fields.get(key), ChoiceField):
                field.choose(field.box.findText(title))
        self._write_text()

    def _show_draft(self, draft: Draft | None) -> None:
        self.draft, self.fields = draft, {}
        self.skip.hide()
        self.candidates.set_candidates(draft.candidates if draft else ())
        while self._form.rowCount() > 1:
            self._form.removeRow(1)
        if draft is not None:
            self.task.setCurrentIndex(TASKS.index(draft.values["task"]))
            for name, tensors in ("Inputs", draft.inputs), ("Outputs", draft.outputs):
                shown = column(*map(ElidedLabel, tensors[:_MOST_TENSORS]), gap=2)
                if len(tensors) > _MOST_TENSORS:
                    shown.addWidget(label(f"and {len(tensors) - _MOST_TENSORS} more", "muted"))
                self._form.addRow(label(name, "muted"), shown)
            for question in draft.questions:
                self.fields[question.key] = field = field_for(question)
                field.changed.connect(self._write_text)
                self._form.addRow(label(question.title, "muted"), field)
            self._note.setText(_introduction(draft))
            if draft.confirmed is False:
                doubt = f"Framescope cannot tell whether this card is right. {draft.finding}"
                self.banner.show_warning(f"{doubt} {FALLBACK_OFFER}")
        self._write_text()
        if draft is not None:
            self.task.setFocus()

    def _write_text(self) -> None:
        answers: Values = {}
        for field in self.fields.values():
            answers |= field.answer() or {}
        fields = self.fields.items()
        self.candidates.mark(
            {k: f.box.currentText() for k, f in fields if isinstance(f, ChoiceField)}
        )
        self.text.setPlainText(self.draft.text(answers, guess=False) if self.draft else "")
        self._refresh()

    def _refresh(self) -> None:
        by_hand, busy = self.text.document().isModified(), not self._busy.isHidden()
        answered = all(field.answer() is not None for field in self.fields.values())
        ready = by_hand or (self.draft is not None and answered)
        self._answers.setEnabled(not (by_hand or busy))  # a field would overwrite the edits
        self.candidates.setEnabled(not (by_hand or busy))
        self.text.setReadOnly(busy)
        for action in self.run, self.save_as:
            action.setEnabled(ready and not busy)

    def _run(self) -> None:
        self._save(cards.drafted_path(self._file, self.text.toPlainText()))

    def _save_as(self) -> None:
        name = f"{self._file.stem}.toml"
        if path := ask_save_file(self, "Save the model card", name, "Model cards (*.toml)"):
            self._save(path)

    def _save(self, path: Path) -> None:
        work = partial(_check_and_save, path, self.text.toPlainText())
        self._submit(work, ModelInfo, self._finish)

    def _finish(self, model: ModelInfo) -> None:
        self.accept()
        self.saved.emit(model)

    def _submit(
        self, work: Callable[[], Iterator[Any]], kind: type, use: Callable[[Any], None]
    ) -> None:
        def take(event: object) -> None:
            if isinstance(event, kind):
                self._busy.hide()
                use(event)
            elif isinstance(event, Progress) and event.total and self.draft is None:
                self._note.setText(f"{event.stage} on your frames…")
                self.skip.show()

        self.banner.clear()
        self._busy.show()
        self._refresh()
        self._worker.submit(work, on_event=take, on_error=self._fail)

    def _fail(self, error: FramescopeError) -> None:
        self._busy.hide()
        self.skip.hide()
        if self.draft is None:
            self._note.setText("No card could be drafted. Another task may fit.")
        self.banner.show_error(error)
        self._refresh()


def _introduction(draft: Draft) -> str:
    asking = "The graph does not say how it was trained. Check the guesses below."
    said = asking if draft.questions else "The graph told all that is needed."
    if draft.confirmed is None and not draft.finding and any(q.tried for q in draft.questions):
        return f"{said} With a folder open, they are tried on its frames."
    return said if draft.confirmed is False else f"{said} {draft.finding}".strip()


def _draft(file: Path, task: str, sources: Sequence[Source]) -> Iterator[Any]:
    from workers.media.inputs import sample

    sets = tuple(sample(source, Sampling(every=source.frames // 100 + 1)) for source in sources)
    return run_in_child("workers.engine.cards:draft", cards.DraftRequest(file, task, sets))


def _check_and_save(path: Path, text: str) -> Iterator[Any]:
    try:
        for event in run_in_child("workers.engine.cards:check", cards.CheckRequest(path, text)):
            if isinstance(event, ModelInfo):
                cards.save_card(path, text)
            yield event
    except InputError as error:  # there is no such file yet
        raise InputError(error.message.replace(str(path), "The card"), error.remedy) from error
