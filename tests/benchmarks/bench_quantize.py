"""`int8-static` beside NNCF and ONNX Runtime's quantizer.

All calibrate on the same 16 photographs and are judged on the other 64. `quantize:NAME` runs one
model.
"""

import contextlib
import io
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.benchmarks import peers
from tests.benchmarks.harness import Figure, has_int8_instructions, side_by_side
from tests.support import SHARED
from workers.backends import load_backend
from workers.backends.base import BuildRequest
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.calibration import calibration_from
from workers.engine.edited_graphs import record_runs
from workers.engine.evaluator import Evaluator
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.media.inputs import read_frames, resolve_input
from workers.tasks.classify.agreement import same_top_class

PHOTOS = SHARED / "data" / "coco" / "images"
RUNTIMES = ("onnxruntime", "openvino")
CLASSIFIERS = ("efficientnet-b0", "mobilenetv3-small", "resnet-50", "vit-base")
DETECTORS = ("yolov8n", "yolox_nano")
OURS, CONTROLLED = "int8-static", "NNCF, accuracy control"
UNDER_CONTROL = ("mobilenetv3-small", "yolov8n")  # on the others, accuracy control takes too long
TARGET = 0.98


def run(only=None):
    for name in [only] if only else (*CLASSIFIERS, *DETECTORS):
        if name in CLASSIFIERS:
            yield from classifier(name)
        elif name in DETECTORS:
            yield from detector(name)
        else:
            sys.exit(f"The models are {', '.join((*CLASSIFIERS, *DETECTORS))}.")


@dataclass
class Entry:
    title: str
    score: float
    ms: float

    def __str__(self):
        return f"{self.title}: {self.score:.3g} in {self.ms:.1f} ms"


def opened(runtime, path):
    request = BuildRequest("", "", "cpu", "fp32", path=str(path))
    return load_backend(runtime).open(request)


class Field:
    """One model, its frames, and the files that compete."""

    def __init__(self, model, score):
        self.model, self._score = model, score
        sets = resolve_input(PHOTOS)[0]
        self.calibration = calibration_from(sets)
        chosen = {ref.index for ref in self.calibration.frames}
        self.calibrating, self.judged = [], []
        with LoadedEngine(model, EngineSpec("onnxruntime")) as engine:
            for index, frame in enumerate(read_frames(sets)):
                result, ((self.graph, inputs, _),) = record_runs(engine, [frame.pixels], {})
                sample = frame.pixels, engine.feed(self.graph, inputs), result
                (self.calibrating if index in chosen else self.judged).append(sample)
            self.source, self._predict = (
                engine.builder.source(self.graph).path,
                engine.model.predict,
            )

    def score(self, samples, outputs):
        named = (dict(zip(self.graph.outputs, arrays, strict=True)) for arrays in outputs)
        found = [
            self._predict(lambda *_, given=given: given, [pixels])[0]
            for (pixels, _, _), given in zip(samples, named, strict=True)
        ]
        return self._score([result for _, _, result in samples], found)

    def ours(self, runtime):
        with LoadedEngine(self.model, EngineSpec(runtime, OURS), self.calibration) as engine:
            return engine.builder.file(self.graph).path

    def peers(self, folder, *, controlled, has_head=False, transformer=False):
        model = onnx_graph.at_least_opset(onnx_graph.load(self.source), 13)
        onnx_graph.save(model, source := folder / "source.onnx", durable=False)
        excluded = peers.head_nodes(model) if has_head else []
        feeds = [feed for _, feed, _ in self.calibrating]
        nncf = partial(peers.with_nncf, transformer=transformer)
        makers = {
            "ORT, min-max": (".onnx", peers.with_onnxruntime),
            "ORT, percentile": (".onnx", partial(peers.with_onnxruntime, method="Percentile")),
            "NNCF on ONNX": (".onnx", nncf),
            "NNCF on IR": (".xml", nncf),
        }
        if not has_int8_instructions():
            makers["ORT, 7-bit weights"] = ".onnx", partial(peers.with_onnxruntime, narrow=True)
        if controlled:

            def score(outputs):
                return self.score([self.calibrating[at] for at in outputs], outputs.values())

            makers[CONTROLLED] = ".xml", partial(nncf, control=(score, TARGET))
        files = {}
        for number, (title, (suffix, make)) in enumerate(makers.items()):
            files[title] = folder / f"{number}{suffix}"
            with contextlib.redirect_stdout(io.StringIO()):
                make(source, files[title], feeds, excluded)
        return files

    def race(self, runtime, files):
        """fp32, ours and the peers that this runtime can load."""
        files = {"fp32": self.source, OURS: self.ours(runtime)} | {
            title: path
            for title, path in files.items()
            if path.suffix == ".onnx" or runtime == "openvino"
        }
        sessions = [opened(runtime, path) for path in files.values()]
        scores = [
            self.score(self.judged, [session.run(feed).values() for _, feed, _ in self.judged])
            for session in sessions
        ]
        feed = self.judged[0][1]
        seconds = side_by_side(*(partial(session.run, feed) for session in sessions), rounds=31)
        return [Entry(*row[:2], row[2] * 1000) for row in zip(files, scores, seconds, strict=True)]


def listed(title, entries, unit=""):
    for entry in entries:
        yield Figure(f"{title}: {entry.title}", entry.score, unit, detail=f"{entry.ms:.1f} ms")


def classifier(name):
    def kept(expected, found):
        return sum(map(same_top_class, expected, found)) / len(found)

    field = Field(ModelSpec("classify", name), kept)
    with tempfile.TemporaryDirectory() as folder:
        small = name in UNDER_CONTROL
        files = field.peers(Path(folder), controlled=small, transformer=name == "vit-base")
        for runtime in RUNTIMES:
            fp32, ours, *others = field.race(runtime, files)
            yield from listed(f"{name}, {runtime}", (fp32, ours, *others))
            # Accuracy control returns layers to fp32, as a mend does.
            best = max((e for e in others if e.title != CONTROLLED), key=lambda e: e.score)
            more = round((ours.score - best.score) * len(field.judged))
            title = f"{name}, {runtime}: answers over the best peer's"
            yield Figure(title, more, f"of {len(field.judged)}", at_least=0, detail=best.title)


def detector(name):
    def agreement(expected, found):
        return Evaluator("detect").evaluate(expected, found).mean

    field = Field(ModelSpec("detect", str(SHARED / "data" / "zoo" / f"{name}.onnx")), agreement)
    with tempfile.TemporaryDirectory() as folder:
        files = field.peers(Path(folder), controlled=name in UNDER_CONTROL, has_head=True)
        for runtime in RUNTIMES:
            fp32, ours, *others = field.race(runtime, files)
            title = f"{name}, {runtime}"
            yield from listed(title, (fp32, *others))
            yield Figure(f"{title}: {OURS}", ours.score, "", TARGET, detail=f"{ours.ms:.1f} ms")
            if good := [entry for entry in others if entry.score >= 0.9]:
                rival = min(good, key=lambda entry: entry.ms)
                ratio = ours.ms / rival.ms
                yield Figure(
                    f"{title}: time over a good peer's", ratio, "x", None, 1.05, str(rival)
                )
            better = [str(e) for e in others if e.ms < ours.ms and e.score > ours.score]
            yield Figure(
                f"{title}: faster and more faithful",
                len(better),
                "peers",
                None,
                0,
                "; ".join(better),
            )
