"""The middle of the window while matching: both frames, and the lines between them."""

from __future__ import annotations

import threading
from collections.abc import Callable

from PySide6.QtCore import Signal

from guiapp.canvas.matches import MatchLines
from guiapp.canvas.view import FrameView
from guiapp.state.player import Decoder
from workers.core.errors import FramescopeError
from workers.core.frames import Frame, FrameRef
from workers.tasks.match.pair import Matched
from workers.tasks.match.views import Scene
from workers.thread import WorkerThread

_OVERLAY = "match"


class Partners:
    """Reads the frame that the one on screen is matched with. Any worker may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._decoder = Decoder()
        self._last: Frame | None = None

    def pair(self, known: Frame, refs: tuple[FrameRef, FrameRef]) -> tuple[Frame, Frame]:
        a, b = (known if ref == known.ref else self._read(ref) for ref in refs)
        return a, b

    def close(self) -> None:
        """Call it once the workers have ended."""
        self._decoder.close()
        self._last = None

    def _read(self, ref: FrameRef) -> Frame:
        with self._lock:
            if self._last is None or self._last.ref != ref:
                self._last = self._decoder.read(ref)[0]
            return self._last


class PairView(FrameView):
    """A picture and its lines always change together, so lines never lie on other frames."""

    pointed = Signal(str)  # what is under the cursor, in words

    def __init__(self, worker: WorkerThread) -> None:
        super().__init__()
        self.lines = MatchLines()
        self.found: Matched | None = None  # what the lines show
        self.staged: Scene | None = None
        self._worker = worker
        self.hovered.connect(self._point_at_match)

    def present(
        self, ref: FrameRef, make: Callable[[], Scene], found: Matched | None, caption: str
    ) -> None:
        """`make` runs in the worker: it may decode a frame, and it scales or warps one."""

        def show(scene: Scene) -> None:
            self.staged, self.found = scene, found
            self.lines.set_lines(scene.starts, scene.ends, scene.colours)
            self.set_overlay(_OVERLAY, ref, [self.lines] if found else [])
            self.set_pixels(scene.pixels, ref)
            self.set_caption(caption)

        self._worker.submit(make, show, on_error=self._failed)

    def empty(self, message: str = "") -> None:
        self._worker.cancel_all()
        self.staged = self.found = None
        self.set_overlay(_OVERLAY, None, ())
        self.set_pixels(None)
        self.set_caption("")
        self.set_message(message)

    def _failed(self, error: FramescopeError) -> None:
        self.staged = self.found = None
        self.set_pixels(None)
        self.set_message(str(error))

    def _point_at_match(self, point: tuple[float, float] | None) -> None:
        line = self.lines.nearest(*point, self.zoom / self.devicePixelRatioF()) if point else None
        self.lines.single_out(line)
        scene, found = self.staged, self.found
        if point is None or scene is None:
            text = ""
        elif line is not None and found is not None:
            text = _describe(found, scene.rows[line])
        elif scene.layout is None:
            text = self.readout()
        else:
            place = scene.layout.locate(*point)
            text = f"{'AB'[place[0]]}   x {place[1]}  y {place[2]}" if place else ""
        self.pointed.emit(text)


def _describe(found: Matched, row: int) -> str:
    (xa, ya), (xb, yb) = found.matches.points_a[row], found.matches.points_b[row]
    verdict = "inlier" if found.geometry.inliers[row] else "outlier"
    score = found.matches.scores[row]
    return f"A {xa:.1f}, {ya:.1f} → B {xb:.1f}, {yb:.1f}   confidence {score:.2f}, {verdict}"
