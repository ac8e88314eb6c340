"""What happens when a model file or a model card is dropped on the window."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QDialog

from guiapp.dialogs.card_draft import DraftDialog
from guiapp.dialogs.card_trust import TrustDialog
from workers.core.specs import ModelInfo, ModelSpec
from workers.engine import cards
from workers.models.catalog import is_card
from workers.rpc.job import run_in_child
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from guiapp.workspace import Workspace
    from workers.models.cards.trust import Factory


def open_model_file(workspace: Workspace, path: Path) -> None:
    opener = workspace.findChild(ModelOpener) or ModelOpener(workspace)
    opener.open(path.absolute())


class ModelOpener(QObject):
    """Leads from a file to a card that fits its graph, and hands that to the task's panel."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.dialog: QDialog | None = None
        self._workspace = workspace
        self._worker = WorkerThread("model cards", self)
        workspace.closing.connect(self._close)

    def open(self, path: Path) -> None:
        self._dismiss()
        self._workspace.centre.banner.clear()
        if is_card(path.name):
            self._open_card(path)
        else:
            self._then(lambda: cards.card_beside(path), lambda card: self._open_graph(path, card))

    def _open_graph(self, file: Path, card: Path | None) -> None:
        if card is not None:
            self._open_card(card)
        else:
            sources = self._workspace.selection.sources
            dialog = DraftDialog(self._workspace.window, self._worker, file, sources)
            dialog.saved.connect(self._use)
            self._show(dialog)

    def _open_card(self, card: Path) -> None:
        def untrusted() -> list[Factory]:
            from workers.models.cards.trust import is_trusted

            return [factory for factory in cards.factories_of(card) if not is_trusted(factory)]

        self._then(untrusted, lambda factories: self._ask_about(card, factories))

    def _ask_about(self, card: Path, factories: list[Factory]) -> None:
        def agree() -> None:
            from workers.models.cards.trust import set_trusted

            for factory in factories:
                set_trusted(factory, True)

        if not factories:
            self._check(card)
            return
        dialog = TrustDialog(self._workspace.window, card, factories)
        dialog.accepted.connect(lambda: self._then(agree, lambda _: self._check(card)))
        self._show(dialog)

    def _check(self, card: Path) -> None:
        self._workspace.say(f"Checking {card.name}…")
        self._worker.submit(
            lambda: run_in_child("workers.engine.cards:check", cards.CheckRequest(card)),
            on_event=lambda event: self._use(event) if isinstance(event, ModelInfo) else None,
            on_error=self._workspace.report,
        )

    def _use(self, model: ModelInfo) -> None:
        self._workspace.use_model(ModelSpec(model.task, model.name))
        self._workspace.say(f"Using the model card {Path(model.name).name}")

    def _then(self, work: Callable[[], object], done: Callable[..., object]) -> None:
        self._worker.submit(work, done, on_error=self._workspace.report)

    def _show(self, dialog: QDialog) -> None:
        self.dialog = dialog
        dialog.open()

    def _dismiss(self) -> None:
        self._worker.cancel_all()
        if self.dialog is not None:
            self.dialog.reject()
            self.dialog.deleteLater()
            self.dialog = None

    def _close(self) -> None:
        self._dismiss()
        self._worker.close()
