"""A trace's causes, each in a sentence with its proof and remedy, and then its notes."""

from __future__ import annotations

from html import escape

from PySide6.QtCore import QSize, QUrl, Signal
from PySide6.QtWidgets import QTextBrowser

from guiapp import theme
from workers.compare.tracing.results import Trace


class CauseList(QTextBrowser):
    chosen = Signal(str)  # a node

    def __init__(self) -> None:
        super().__init__(openLinks=False)
        self.setMinimumSize(240, 80)
        self._trace: Trace | None = None
        self._linked: list[str] = []
        self.anchorClicked.connect(self._clicked)
        theme.signals.changed.connect(self._write)

    def sizeHint(self) -> QSize:
        return QSize(380, 100)

    def show_trace(self, trace: Trace | None) -> None:
        self._trace = trace
        self._write()

    def _write(self) -> None:
        self._linked, parts = [], []
        if (trace := self._trace) is None:
            return self.clear()
        for cause in trace.causes:
            proof = _tinted(cause.proof, "good" if cause.confirmed else "warning")
            parts.append(
                f"<b>{escape(cause.kind.capitalize())}</b> at {self._link(cause.node)}<br>"
                f"{escape(cause.sentence)} {proof}<br><b>Remedy:</b> {escape(cause.remedy)}"
            )
        if trace.first_divergence is not None:
            parts.append(f"The engines first part at {self._link(trace.first_divergence)}.")
        parts += [_tinted(note, "muted") for note in trace.notes]
        return self.setHtml("".join(f'<p style="margin: 0 0 7px">{part}</p>' for part in parts))

    def _link(self, node: str) -> str:
        self._linked.append(node)
        style = f"color: {theme.colour('accent').name()}; text-decoration: none"
        return f'<a href="{len(self._linked) - 1}" style="{style}">{escape(node)}</a>'

    def _clicked(self, link: QUrl) -> None:
        self.chosen.emit(self._linked[int(link.toString())])


def _tinted(text: str, tint: str) -> str:
    return f'<span style="color: {theme.colour(tint).name()}">{escape(text)}</span>'
