"""Search in a million vectors: speed, recall, memory, opening, and the map.

The vectors come from `tests.support.vectors.Footage`, seeded with SigLIP's embeddings of the COCO
photographs and of a clip. Text queries are SigLIP's own, for COCO's categories. Image queries are
photographs that were kept out of the seed, and new frames like the stored ones.
"""

import gc
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from tests.benchmarks.harness import Figure, LongestStall, PeakMemory
from tests.support import REPOSITORY, SHARED
from tests.support.siglip import tiny_siglip
from tests.support.vectors import Footage, made_up_source, store_source
from workers.core.frames import Sampling
from workers.search.chunks import unit
from workers.search.nearest import Nearest
from workers.search.packs import pack_loose_chunks
from workers.search.store import Store
from workers.tasks.embed.requests import EmbedTexts

QUICK = os.environ.get("BENCH_QUICK") == "1"
FRAMES = 250  # a source
SOURCES = 200 if QUICK else 4000
ROUNDS = 3  # one lasts a second on our side, which a neighbour on a shared machine can spoil


def real_embeddings():
    """Of photographs, of a clip's frames and of texts. They are kept between runs."""
    from workers.engine.client import Engine
    from workers.media.inputs import read_frames, resolve_input
    from workers.models.catalog import model_spec

    model = model_spec("embed", str(tiny_siglip()) if QUICK else None)
    file = REPOSITORY / ".cache" / "bench" / f"{Path(model.name).name}.npz"
    if not file.exists():
        data = SHARED / "data"
        categories = json.loads((data / "coco" / "instances.json").read_text())["categories"]
        clip = data / "clips" / "one-by-one-person-detection.mp4"
        with Engine(model) as engine:
            texts = [f"a photo of a {category['name']}" for category in categories[::2]]
            found = [engine.send(EmbedTexts(texts)).value]
            for path in (data / "coco" / "images", clip):
                sets = resolve_input(path, Sampling(fps=2))[0]
                pictures = [
                    frame.pixels for frame, _ in zip(read_frames(sets), range(80), strict=False)
                ]
                found.append(engine.predict(pictures).value)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, *(unit(np.stack([e.vector for e in part])) for part in found))
    return tuple(np.load(file).values())


def open_index(name):
    store = Store(name)
    store.refresh()
    nearest = Nearest(store)
    nearest.select([e for n in range(SOURCES) for e in store.best(f"{n:024x}")])
    return nearest


def in_a_new_process(name, queries):
    """Seconds until the first answer, and the memory that opening and searching add."""
    command = [sys.executable, "-m", __name__, name, queries]
    return json.loads(subprocess.run(command, cwd=REPOSITORY, check=True, stdout=-1).stdout)


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), (time.perf_counter() - start) * 1000


def search_figures(matrix, nearest, kinds):
    import faiss

    def with_numpy(query):
        return np.argpartition(matrix @ query, -100)[-100:]

    for kind, queries in kinds.items():
        nearest.top(queries[0], 100)
        recalls, plain_ms, our_ms = [], [], []
        for turn in np.array_split(queries, 4) * ROUNDS:
            truths, times = zip(*(timed(with_numpy, query) for query in turn), strict=True)
            plain_ms += times
            time.sleep(0.3)  # BLAS threads spin for a while after their work
            for query, truth in zip(turn, truths, strict=True):
                matches, ms = timed(nearest.top, query, 100)
                rows = [int(m.entry.source, 16) * FRAMES + int(m.mark[1]) for m in matches]
                recalls.append(np.isin(rows, truth).sum() / 100)
                our_ms.append(ms)
        flat_ms = min(
            timed(faiss.knn, q[None], matrix, 100, faiss.METRIC_INNER_PRODUCT)[1]
            for q in queries[:3]
        )
        plain, ours = statistics.median(plain_ms), statistics.median(our_ms)
        detail = (
            f"median {ours:.1f} ms (first round {statistics.median(our_ms[: len(queries)]):.1f}), "
            f"slowest {max(our_ms):.0f} ms; NumPy {plain:.0f} ms; faiss flat {flat_ms:.0f} ms"
        )
        name = f"Top 100 of {len(matrix):,}, {kind} queries"
        yield Figure(name, plain / ours, at_least=5, detail=detail)
        detail = f"{len(queries)} queries, lowest {min(recalls):.2f}"
        yield Figure(f"Recall, {kind} queries", np.mean(recalls), "", at_least=0.99, detail=detail)


def moment_figures(matrix, scratch, queries):
    """With the automatic cut-off. Only the check that each video is still there is left out."""
    from workers.search import scope as scopes
    from workers.search.cutoff import levels
    from workers.search.status import FolderIndex

    sources = [made_up_source(number, FRAMES, scratch) for number in range(SOURCES)]
    scope = scopes.Scope(index := FolderIndex(scratch), index.open_store("large"))
    scope.select(sources)

    def moments(query):
        hits = scope.best(query, sources, 100)
        own, everywhere = scope.sample_of(hits[0].ref.source, len(query)), scope.sample(len(query))
        bounds = levels(hits[0].score, own @ query, everywhere @ query)
        return scope.moments(query, sources, hits, bounds, 30)

    plain = statistics.median(timed(np.matmul, matrix, query)[1] for query in queries[:5])
    time.sleep(0.3)
    with mock.patch.object(scopes, "_look_at", lambda refs: ({}, [], set())):
        ours = [timed(moments, query)[1] for query in queries][1:]
    detail = f"median {statistics.median(ours):.0f} ms, slowest {max(ours):.0f}; NumPy {plain:.0f}"
    name = f"Top 30 moments of {len(matrix):,}, against only scoring every frame"
    yield Figure(name, plain / statistics.median(ours), detail=detail)


def map_figures(scratch, query):
    """In the real window: the index's state and a query, then the map and its gestures."""
    from PySide6.QtCore import QPoint, QPointF, Qt
    from PySide6.QtGui import QWheelEvent
    from PySide6.QtWidgets import QApplication

    from guiapp.shell.application import GuiThreadFirst, open_window
    from tests.e2e.driver import Driver
    from workers.search import folders
    from workers.thread import WorkerThread

    application, manners = QApplication.instance() or QApplication([]), GuiThreadFirst()
    sources = [made_up_source(number, FRAMES, scratch) for number in range(SOURCES)]
    logging.disable(logging.WARNING)  # their thumbnails cannot be made
    folders.remember(scratch, "large", sources)
    app, worker, answers = Driver(open_window(None)), WorkerThread("opening"), []
    try:
        gc.freeze()  # as `run_window` does
        app.window.resize(1280, 720)
        tabs = app.panel("search").tabs
        app.pause(0.5)
        with LongestStall() as stall:
            app.selection.set_folder(scratch)
            app.workspace.watcher.close()  # the sources are made up
            app.selection.set_sources(sources, (), scanning=False)
            worker.submit(lambda: open_index("large").top(query, 100), answers.append)
            app.wait(lambda: answers and app.workspace.index.status)
        yield Figure("Longest stall while the large index opens", stall.ms, "ms", at_most=100)

        start, canvas = time.perf_counter(), tabs.canvas
        with LongestStall() as stall:
            tabs.bar.setCurrentIndex(1)
            app.wait(lambda: canvas.shading, 900)
            seconds = time.perf_counter() - start
            tabs.colours.setCurrentIndex(1)
            app.wait(lambda: canvas.shading.kind == "cluster")
            canvas.lassoed.emit(np.array([(0, 0), (1, 0.1), (0.9, 0.9), (0.1, 0.6)]))
            app.wait(lambda: app.selection.picked)
            middle, plain = QPointF(canvas.rect().center()), Qt.KeyboardModifier.NoModifier
            for _ in range(12):
                turn = QPoint(), QPoint(0, 120), Qt.MouseButton.NoButton, plain
                wheel = QWheelEvent(middle, middle, *turn, Qt.ScrollPhase.NoScrollPhase, False)
                application.sendEvent(canvas, wheel)
                app.pause(0.05)
        detail = f"made in {seconds:.0f} s; then recoloured, lassoed and zoomed"
        name = f"Longest stall with a map of {len(tabs.frame_map):,} frames"
        yield Figure(name, stall.ms, "ms", at_most=100, detail=detail)
    finally:
        worker.close()
        app.window.close()
        manners.stop()
        gc.unfreeze()


def run():
    texts, photographs, frames = real_embeddings()
    footage = Footage(photographs[10:], frames)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, FRAMESCOPE_HOME=str(Path(folder) / "home")),
    ):
        matrix = np.empty((SOURCES * FRAMES, texts.shape[1]), np.float32)
        large, small = Store("large"), Store("small")
        with mock.patch.object(os, "fsync"):
            for number in range(SOURCES):
                vectors = matrix[number * FRAMES : (number + 1) * FRAMES] = footage.video(FRAMES)
                for store in (large, small) if number < SOURCES // 10 else (large,):
                    store_source(store, made_up_source(number, FRAMES), vectors)
        for store in (large, small):
            pack_loose_chunks(store)
        getattr(os, "sync", int)()  # writing back must not disturb the timings

        images = np.concatenate([photographs[:10], footage.video(30, scene_frames=1)])
        yield from search_figures(matrix, open_index("large"), {"text": texts, "image": images})
        yield from moment_figures(matrix, Path(folder), texts)
        size = matrix.nbytes
        del matrix, vectors

        np.save(queries := Path(folder) / "queries.npy", np.concatenate([texts, images]))
        (quick, _), (slow, used) = (in_a_new_process(n, queries) for n in ("small", "large"))
        detail = f"{used >> 20} MB after 80 queries; the fp32 matrix {size >> 20} MB"
        yield Figure("Memory for that search", used / size, at_most=1 / 3, detail=detail)
        detail = f"{slow:.2f} s to the first answer, against {quick:.2f} s"
        name = "Opening that index, against a tenth of it"
        yield Figure(name, slow / quick, at_most=10, detail=detail)
        yield from map_figures(Path(folder), texts[0])


if __name__ == "__main__":
    first, *others = np.load(sys.argv[2])
    sizes = psutil.Process().memory_full_info()
    opened, ms = timed(lambda: (index := open_index(sys.argv[1])).top(first, 100) and index)
    with PeakMemory() as memory:
        for other in others:
            opened.top(other, 100)
        time.sleep(0.3)
    print(json.dumps([ms / 1000, memory.bytes - getattr(sizes, "pss", sizes.uss)]))
