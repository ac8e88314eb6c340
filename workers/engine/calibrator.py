"""Runs a model in fp32 on the calibration frames, to learn what int8 needs."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from workers.backends import load_backend
from workers.backends.base import BuildRequest, Session
from workers.core.errors import InputError
from workers.core.frames import FrameRef, Pixels, Skipped
from workers.core.paths import graph_cache_dir
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.storage import content_key
from workers.engine import binding
from workers.engine.session import Calibration
from workers.graph import graph_files
from workers.graph.graph_files import GraphFile
from workers.graph.variants.ranges import GraphRanges, widen
from workers.models.base import Arrays, Graph, Model
from workers.tasks import get_task


def calibration_key(calibration: Calibration) -> str:
    frames = [(ref.source.fingerprint, ref.index) for ref in calibration.frames]
    return content_key(frames, calibration.settings)


def reference_session(file: GraphFile, threads: int | None = None, **options: str) -> Session:
    """The file as it stands, on ONNX Runtime's CPU provider."""
    request = BuildRequest(
        file.key, "", "cpu", "fp32", path=str(file.path), threads=threads, options=options
    )
    return load_backend("onnxruntime").open(request)


def read_groups(
    refs: Sequence[FrameRef],
    size: int,
    stage: str,
    left_out: str = "Left out",
    skipped: list[Skipped] | None = None,
) -> Iterator[tuple[Sequence[FrameRef], list[Pixels]]]:
    """Each `size` frames in a row, with their pixels. An unreadable group is reported instead."""
    from workers.media.inputs import read_frame

    for start in range(0, len(refs) - size + 1, size):
        check_cancelled()
        report(Progress(stage, start, len(refs)))
        group = refs[start : start + size]
        try:
            yield group, [read_frame(ref).pixels for ref in group]
        except InputError as error:
            report(Notice(f"{left_out}: {error}"))
            if skipped is not None:
                skipped.append(Skipped(f"{group[0].source.name}#{group[0].index}", error.message))


class Calibrator:
    def __init__(
        self, model: Model, source_of: Callable[[Graph], GraphFile], threads: int | None
    ) -> None:
        self._model = model
        self._source_of = source_of
        self._threads = threads

    def ranges(self, calibration: Calibration) -> GraphRanges:
        from workers.graph.variants import probes

        found: GraphRanges = defaultdict(dict)
        self._run(calibration, True, lambda g, _, out: widen(found[g.name], probes.read(out)))
        return dict(found)

    def feeds(self, calibration: Calibration) -> dict[str, list[Arrays]]:
        """Each graph's inputs, by its name, for a backend that calibrates by itself."""
        found = defaultdict(list)
        self._run(calibration, False, lambda graph, feed, _: found[graph.name].append(feed))
        return dict(found)

    def _run(
        self,
        calibration: Calibration,
        instrumented: bool,
        observe: Callable[[Graph, Arrays, Arrays], object],
    ) -> None:
        sessions: dict[str, tuple[GraphFile, Session]] = {}

        def run(graph: Graph, inputs: Arrays) -> Arrays:
            if graph.key not in sessions:
                file = self._source_of(graph)
                sessions[graph.key] = file, self._open(graph, file, instrumented)
            file, session = sessions[graph.key]

            def observed(feed: Arrays) -> Arrays:
                outputs = session.run(feed)
                observe(graph, feed, outputs)
                return {name: outputs[name] for name in file.outputs}

            return binding.run_bound(observed, file, graph, inputs)

        size, used = get_task(self._model.info.task).images_per_sample, 0
        refs = calibration.frames * (size if len(calibration.frames) < size else 1)
        for _, images in read_groups(refs, size, "Calibrating", "Left out of the calibration"):
            self._model.predict(run, images, **calibration.settings)
            used += 1
        if not used:
            raise InputError("None of the calibration frames can be read.")

    def _open(self, graph: Graph, file: GraphFile, instrumented: bool) -> Session:
        if graph.always_fp32 or not instrumented:
            return reference_session(file, self._threads)
        from workers.graph import onnx_graph
        from workers.graph.variants import probes

        # In its default order, ONNX Runtime would keep every probed tensor to the end.
        # With no arena, page faults would take longer than the model.
        start = partial(reference_session, threads=self._threads, order="graph", arena="on")
        instrument = partial(probes.instrument, for_methods=not graph.sensitive_nodes)
        if graph.sensitive_nodes and file.weight_names and file.path.parent == graph_cache_dir():
            return start(graph_files.sharing_weights(file, "plain probes 1", instrument))
        with tempfile.TemporaryDirectory() as folder:
            model, path = instrument(onnx_graph.load(file.path)), Path(folder) / "ranges.onnx"
            onnx_graph.save(model, path, durable=False)
            return start(graph_files.describe(model, path, file.key))
