import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support import REPOSITORY
from tests.support.comparing import colour_card, colour_folder, colour_frames
from tests.support.siglip import tiny_siglip_spec
from workers.core.errors import EngineUnavailableError, InputError, NewerFormatError, UsageError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine import binding
from workers.engine.calibration import calibration_from, spread
from workers.engine.edited_graphs import run_exactly
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.graph_files import describe
from workers.graph.variants import saved
from workers.graph.variants.ranges import load_ranges
from workers.graph.variants.recipe import Recipe, matching
from workers.graph.variants.rewrite import rewrite
from workers.media.inputs import resolve_input
from workers.models.base import Graph

RANDOM = np.random.default_rng(0)


def graph_of(nodes, shape, **weights):
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)]
        for n, s in (("x", shape), ("y", None))
    ]
    tensors = [numpy_helper.from_array(np.asarray(v, np.float32), n) for n, v in weights.items()]
    graph = helper.make_graph(nodes, "test", *ends, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def square_then_divide():
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["square"], "square"),
        helper.make_node("Div", ["square", "x"], ["y"], "divide"),
    ]
    return graph_of(nodes, [2])


@pytest.fixture
def footage(tmp_path):
    colour_folder(tmp_path / "frames", 6)
    return resolve_input(tmp_path / "frames")[0]


@pytest.mark.parametrize("level", ["none", "all"])
def test_the_simulation_rounds_and_overflows_as_fp16_does(level, tmp_path):
    from workers.engine.calibrator import reference_session

    model = rewrite(square_then_divide(), Recipe("fp16-sim"), {})
    onnx.save(model, path := tmp_path / "sim.onnx")
    x = np.array([300, 1.2345678], np.float32)
    y = reference_session(describe(model, path, ""), optimisation=level).run({"x": x})["y"]
    half = x.astype(np.float16)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y, half * half / half)
    assert np.isinf(y[0])


def test_kept_nodes_do_not_overflow():
    model = rewrite(square_then_divide(), Recipe("fp16-sim", ("square", "div*")), {})
    assert run_exactly(model, {"x": np.full(2, 300, np.float32)})["y"].tolist() == [300, 300]


def test_true_fp16_keeps_names_and_fp32_ends():
    model = rewrite(square_then_divide(), Recipe("fp16"), {})
    types = onnx_graph.element_types(model)
    assert (types["x"], types["square"], types["y"]) == (1, TensorProto.FLOAT16, 1)
    assert {"square", "divide"} <= {node.name for node in model.graph.node}


@pytest.mark.parametrize("transposed", [0, 1])
def test_static_int8_survives_an_outlying_channel_and_suits_tensorrt(transposed):
    x, weight = RANDOM.normal(size=(50, 16)).astype("f4"), RANDOM.normal(size=(16, 8))
    x[:, 3] *= 200
    weight[3] /= 200
    node = helper.make_node("Gemm", ["x", "w"], ["y"], "fc", transB=transposed)
    model = graph_of([node], [50, 16], w=weight.T if transposed else weight)
    model = rewrite(model, Recipe("int8-static"), {"x": np.stack([x.min(0), x.max(0)])})
    error = run_exactly(model, {"x": x})["y"] - x @ weight
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(x @ weight)
    zeros = [numpy_helper.to_array(t) for t in model.graph.initializer if t.name.endswith(".zero")]
    assert len(zeros) == 2 and all(z.dtype == np.int8 and not z.any() for z in zeros)


@pytest.mark.parametrize(
    ("engine", "precision", "exact"),
    [
        ("openvino", "fp32", True),
        ("torch", "fp32", True),
        ("torch:int8", "int8", False),
        ("onnxruntime:fp16-sim", "fp16 (simulated)", False),
        ("onnxruntime:int8", "int8 (dynamic)", False),
        ("onnxruntime:int8-static", "int8 (static)", False),
        ("openvino:int8", "int8 (weights)", False),
        ("openvino:int8-static", "int8 (static)", False),
    ],
)
def test_each_engine_runs_what_it_says(engine, precision, exact, footage):
    def embed(spec):
        with LoadedEngine(tiny_siglip_spec(), spec, calibration_from(footage)) as loaded:
            reply = loaded.predict(colour_frames(2))
        return reply.actual, np.stack([embedding.vector for embedding in reply.value])

    _, expected = embed(EngineSpec("onnxruntime"))
    actual, vectors = embed(EngineSpec.parse(engine))
    error = np.linalg.norm(vectors - expected) / np.linalg.norm(expected)
    assert (actual.runtime, actual.precision) == (engine.partition(":")[0], precision)
    assert error < 1e-5 if exact else 1e-5 < error < 0.2


@pytest.mark.parametrize(
    ("engine", "kind", "words"),
    [
        ("onnxruntime:fp16", EngineUnavailableError, "fp16-sim"),
        ("onnxruntime:nonesuch", EngineUnavailableError, "Saved variants"),
        ("onnxruntime@npu:0", EngineUnavailableError, "no device"),
        ("onnxruntime=absent.onnx", InputError, "absent.onnx"),
        ("nonesuch", UsageError, "openvino"),
    ],
)
def test_nothing_falls_back(engine, kind, words):
    with pytest.raises(kind, match=words):
        LoadedEngine(tiny_siglip_spec(), EngineSpec.parse(engine))


def test_an_fp16_file_on_a_cpu_is_not_called_fp16(tmp_path):
    card = colour_card(tmp_path)
    half = rewrite(onnx_graph.load(next(tmp_path.glob("*.onnx"))), Recipe("fp16"), {})
    onnx.save(half, file := tmp_path / "half.onnx")
    with LoadedEngine(
        ModelSpec("segment", str(card)), EngineSpec("onnxruntime", file=file)
    ) as engine:
        precision = engine.predict(colour_frames(1)).actual.precision
    assert precision.startswith("fp32") and "fp16" not in precision


def test_a_damaged_cached_graph_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "graphs"))
    model = ModelSpec("segment", str(colour_card(tmp_path)))

    def classes():
        with LoadedEngine(model, EngineSpec("onnxruntime", "fp16-sim")) as engine:
            return engine.predict(colour_frames(1)).value[0].classes

    before = classes()
    (cached,) = (tmp_path / "graphs").glob("*.onnx")
    cached.write_bytes(b"\xff" * cached.stat().st_size)
    np.testing.assert_array_equal(classes(), before)


def test_a_file_with_a_fixed_batch_takes_any_batch(tmp_path):
    model = graph_of([helper.make_node("Neg", ["x"], ["y"])], [2, 3])
    file, graph = describe(model, tmp_path / "a.onnx", ""), Graph("g", "", ("result",))
    x = RANDOM.random((5, 3))
    outputs = binding.run_bound(lambda feed: run_exactly(model, feed), file, graph, {"pixels": x})
    np.testing.assert_allclose(outputs["result"], -x, rtol=1e-6)
    with pytest.raises(InputError, match=r"'x' has shape \[2, 3\].*\[2, 4\]"):
        binding.bind_inputs(file, {"pixels": np.zeros((2, 4))})


def test_only_a_star_is_special_in_node_patterns():
    names = ["a[0]/x", "a0/x", "b?"]
    assert matching(names, ["a[0]/*"]) == {"a[0]/x"}
    assert matching(names, ["b?", "c"]) == {"b?"}


@pytest.mark.parametrize("count", [1, 4, 50])
def test_calibration_frames_are_distinct_and_in_range(count, footage):
    refs = spread(footage, count)
    assert len({ref.index for ref in refs}) == min(count, 6)
    pairs = spread(footage, count, pairs=True)
    assert all(abs(a.index - b.index) == 1 for a, b in zip(pairs[::2], pairs[1::2], strict=True))


def test_a_version_1_variant_opens_and_a_newer_one_is_left_alone(home):
    folder = home / "data" / "variants"
    shutil.copytree(REPOSITORY / "tests" / "samples" / "variant-v1", folder)
    (variant,) = saved.saved_variants()
    assert (variant.name, variant.kind, variant.keep_fp32) == ("night", "int8-static", ("/head/*",))
    assert load_ranges(variant.ranges_path)["image"]["x"].tolist() == [[-1, -2], [3, 4]]

    (folder / "night.json").write_text('{"version": 99}')
    with pytest.raises(NewerFormatError):
        saved.save_variant(variant)
    assert (folder / "night.json").read_text() == '{"version": 99}'


@pytest.mark.parametrize("name", ["../x", "int8", "", "a b", "-x"])
def test_bad_variant_names_are_refused(name):
    with pytest.raises(UsageError):
        saved.check_name(name)
