"""Causes in other people's models: the faults that they came with, and planted ones."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.compare.tracing import planting
from tests.support.faults import plant_overflow
from workers.cli.sample import model_and_settings
from workers.compare.causes.finder import find_causes
from workers.compare.causes.trials import Sample, Trials
from workers.compare.tracing import results
from workers.core.specs import EngineSpec
from workers.engine.edited_graphs import record_runs, run_exactly
from workers.engine.evaluator import Evaluator
from workers.engine.loaded import LoadedEngine
from workers.engine.session import Calibration
from workers.graph import onnx_graph
from workers.graph.repair.sites import QuantizedGraph
from workers.graph.variants.int8 import layers
from workers.graph.variants.rewrite import rewrite
from workers.media.inputs import parse_frame, read_frame

pytestmark = pytest.mark.verify
KINDS = (
    *(results.SHARED_SCALE, results.CLIPPING, results.OVERFLOW),
    *(results.COARSE_WEIGHTS, results.BIAS, results.RUNTIME),
)
# A photograph with something in it; and how many first layers stay in float, for a sound int8.
MODELS = {"yolov8n.onnx": (3, 0), "yolox_nano.onnx": (3, 30), "ultraface-RFB-320.onnx": (21, 0)}


def traced(cli, data, *engines):
    flags = [part for engine in engines for part in ("--engine", engine.format(data / "zoo"))]
    model = "--model", data / "zoo" / "yolov8n.onnx"
    return cli("trace", "detect", f"{data}/coco/images#3", *model, *flags, "--json").json


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_the_first_cause_in_onnx_runtime_s_yolo_is_the_head_s_shared_scale(cli, data, form):
    found = traced(cli, data, f"onnxruntime={{}}/yolov8n.ort-{form}.onnx")
    first = found["causes"][0]
    assert (first["node"], first["kind"]) == ("/model.22/Concat_3", "shared scale")
    assert first["confirmed"] and first["recovers"] > 0.5 and len(found["nodes"]) == 214


def test_two_runtimes_part_at_a_named_node_of_nncf_s_yolo(cli, data):
    found = traced(cli, data, "onnxruntime={}/yolov8n.nncf.onnx", "openvino={}/yolov8n.nncf.onnx")
    if found["agreement"] > 0.5:
        pytest.skip("OpenVINO runs this file well on this CPU")
    rows = {row["name"]: row for row in found["nodes"]}
    parting = rows[found["first_divergence"]]
    assert parting["added"] > 5 * parting["inherited"] and parting["inherited"] < 0.05
    assert found["causes"][0]["kind"] == "runtime" and found["causes"][0]["recovers"] > 0.5


class Subject:
    """A zoo model, our int8 of it, and a photograph that it was not calibrated on."""

    def __init__(self, stack, data, name, folder):
        self.model, settings = model_and_settings("detect", str(data / "zoo" / name), None)
        self.evaluator, self.folder = Evaluator("detect", settings), folder
        photo, in_float = MODELS[name]
        frames = [parse_frame(f"{data}/coco/images#{index}") for index in range(photo, photo + 9)]
        self.images = [read_frame(frames[0]).pixels]
        self.reference = stack.enter_context(LoadedEngine(self.model, EngineSpec("onnxruntime")))
        self.expected, (self.run,) = record_runs(self.reference, self.images, settings)
        self.source = self.reference.builder.source(self.run[0]).path
        self.original = onnx_graph.load(self.source)
        self.layers = [layer.node for layer in layers(self.original)]
        spec = EngineSpec("onnxruntime", "int8-static")
        with LoadedEngine(self.model, spec, Calibration(tuple(frames[1:]), settings)) as int8:
            ranges, recipe = int8.builder.ranges()[self.run[0].name], int8.setup.recipe
        kept = tuple(node.name for node in self.layers[:in_float])
        sound = rewrite(onnx_graph.load(self.source), replace(recipe, keep_fp32=kept), ranges)
        onnx.save(sound, file := folder / f"sound-{name}")
        with LoadedEngine(self.model, EngineSpec("onnxruntime", file=file)) as engine:
            self.sound_harm = self.harm(engine)
        self.graph = graph = QuantizedGraph(sound, self.original)
        self.layers = [n for n in self.layers if graph.nodes[n.name].input[1] in graph.giving]

    def harm(self, engine):
        trials = Trials(engine, self.evaluator, [Sample(self.images, self.expected, self.run)], 1)
        return trials.of_outputs(engine.run(*self.run[:2])).harm

    def plant(self, stack, kind, random, file):
        """The reference, the faulty engine, and the names that are right."""
        choices = [node for node in self.layers if kind != results.BIAS or len(node.input) > 2]
        layer = choices[random.integers(len(choices))]
        names, reference = {layer.name}, self.reference
        spec = EngineSpec("onnxruntime", file=file)
        if kind == results.RUNTIME:
            stack.enter_context(planting.faulty_runtime(self.folder, layer.name))
            onnx.save(onnx_graph.at_least_opset(self.original, 11), file)
            spec = EngineSpec("onnxruntime", file=file, options=planting.FAULTY)
        elif kind == results.OVERFLOW:
            plant_overflow(self.source, file, layer.name)
            names, spec = {"planted"}, EngineSpec("onnxruntime", "fp16-sim", file=file)
        elif kind == results.COARSE_WEIGHTS:
            onnx.save(planting.with_coarse_weights(self.graph, layer.name), file)
        elif kind == results.BIAS:
            onnx.save(planting.with_bias(self.graph, layer.name, self.shifts(layer, random)), file)
        else:
            sites = [site for site in self.graph.sites.values() if site.role == "activation"]
            site = sites[random.integers(len(sites))]
            names = {site.node, *site.readers}  # a range lies between two nodes
            factor = 0.1 if kind == results.CLIPPING else 50
            onnx.save(planting.with_range(self.graph, site, factor), file)
        if kind in (results.RUNTIME, results.OVERFLOW):
            plain = EngineSpec("onnxruntime", file=file)
            reference = stack.enter_context(LoadedEngine(self.model, plain))
        return reference, stack.enter_context(LoadedEngine(self.model, spec)), names

    def shifts(self, layer, random):
        """For each channel, about as far as the layer's outputs spread."""
        model = onnx_graph.load(self.source)
        onnx_graph.add_outputs(model, layer.output)
        output = run_exactly(model, self.reference.feed(*self.run[:2]))[layer.output[0]]
        return random.normal(0, output.std(), output.shape[1])


def test_planted_faults_are_named_first_with_their_kind(data, tmp_path, seed=0, each=2):
    random, outcomes = np.random.default_rng(seed), []
    for name in MODELS:
        with ExitStack() as outer:
            subject = Subject(outer, data, name, tmp_path)
            for kind in KINDS * each:
                for attempt in range(60):
                    with ExitStack() as stack:
                        file = tmp_path / f"{len(outcomes)}-{attempt}.onnx"
                        stack.callback(file.unlink, missing_ok=True)
                        reference, other, names = subject.plant(stack, kind, random, file)
                        if subject.harm(other) < max(2 * subject.sound_harm, 0.025):
                            continue  # it does little harm there, or less than int8 itself
                        found = find_causes(reference, other, [subject.images], subject.evaluator)
                    first = [(cause.node, cause.kind) for cause in found.causes[:1]]
                    is_right = any(first == [(node, kind)] for node in names)
                    outcomes.append((is_right, name, kind, names, first))
                    print(f"draw {attempt + 1}:", *outcomes[-1], flush=True)
                    break
    assert len(outcomes) == len(MODELS) * len(KINDS) * each
    missed = [outcome for outcome in outcomes if not outcome[0]]
    assert len(missed) <= len(outcomes) / 10, missed
