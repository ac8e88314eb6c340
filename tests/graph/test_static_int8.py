"""Each method of static int8, on a small graph that has the fault which it is for."""

import hashlib
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support import REPOSITORY
from tests.support.quantized_files import SHAPE, Net
from workers.backends.base import NARROW_WEIGHTS, QUANTIZED_OUTPUTS, UNSIGNED_ACTIVATIONS
from workers.core.errors import EngineError
from workers.core.storage import content_key
from workers.engine.edited_graphs import run_exactly
from workers.graph import onnx_graph
from workers.graph.variants import probes
from workers.graph.variants.ranges import load_ranges, merged, save_ranges, widen
from workers.graph.variants.recipe import (
    CLIP,
    CORRECT_BIAS,
    DEFAULT_METHODS,
    EQUALIZE,
    METHOD_CHOICES,
    ROUND,
    Recipe,
    built_in,
)
from workers.graph.variants.rewrite import rewrite

OPENVINO = (UNSIGNED_ACTIVATIONS, NARROW_WEIGHTS)
ONNXRUNTIME = (*OPENVINO, QUANTIZED_OUTPUTS)
DEVICES = {"onnxruntime": ONNXRUNTIME, "openvino": OPENVINO, "tensorrt": ()}
FRAMES = np.random.default_rng(1).normal(size=(17, *SHAPE)).astype(np.float32)
UNEVEN = np.geomspace(0.1, 30, 8).astype(np.float32)
SAMPLES = REPOSITORY / "tests" / "samples"


def measured(path, frames=FRAMES[1:], **options):
    model, found = probes.instrument(onnx_graph.load(path), **options), {}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    for frame in frames:
        widen(found, probes.read(dict(zip(names, session.run(names, {"x": frame}), strict=True))))
    return found


def quantized(path, traits, methods=DEFAULT_METHODS, keep=(), frames=FRAMES[1:]):
    recipe = Recipe("int8-static", keep, traits, methods)
    return rewrite(onnx_graph.load(path), recipe, measured(path, frames))


def error(path, model, frame=FRAMES[0], name="y"):
    expected, found = (run_exactly(m, {"x": frame})[name] for m in (onnx.load(path), model))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean())


def gain(path, traits, method, frames=FRAMES):
    """How many times smaller the error is with the method."""
    others = tuple(name for name in DEFAULT_METHODS if name != method)
    models = (quantized(path, traits, m, frames=frames[1:]) for m in (others, DEFAULT_METHODS))
    without, with_it = (error(path, model, frames[0]) for model in models)
    return without / with_it


def kernels_run(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


def silu(net, source):
    return net("Mul", f"{source}.silu", source, net("Sigmoid", f"{source}.gate", source))


def detector(folder):
    """A residual block, a pooled branch, and a head that joins pixels to probabilities."""
    net = Net()
    stem = silu(net, net.conv("stem", "x", 3, 64))
    left, right = net("Split", "split", stem, np.int64([32, 32]), outputs=["l", "r"], axis=1)
    block = net("Add", "add", right, silu(net, net.conv("block", right, 32, 32)))
    pooled = net("MaxPool", "pool", block, kernel_shape=[3, 3], pads=[1] * 4)
    neck = net.conv("neck", net("Concat", "join", left, block, pooled, axis=1), 96, 64)
    neck = net("Relu", "relu", neck)
    scores = net("Sigmoid", "scores", net.conv("logits", neck, 64, 2))
    net("Concat", "y", net.conv("boxes", neck, 64, 2, gain=200), scores, axis=1)
    return net.save(folder / "detector.onnx", y=[1, 4, 16, 16])


def depthwise(folder, activation):
    """Channels of very different sizes, which the next convolution evens out again."""
    net = Net()
    wide = net.conv("expand", "x", 3, 8, gain=UNEVEN)
    if activation == "ReLU6":
        wide = net("Clip", "act", wide, np.float32(0), np.float32(6))
    else:
        wide = silu(net, wide) if activation == "SiLU" else net(activation, "act", wide)
    kernel = net.random(8, 1, 3, 3) / UNEVEN.reshape(-1, 1, 1, 1)
    net.conv("y", net("Conv", "depthwise", wide, kernel, group=8, pads=[1] * 4), 8, 8)
    return net.save(folder / "depthwise.onnx", y=[1, 8, 16, 16])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("activation", ["SiLU", "HardSwish", "Relu"])
def test_equalizing_saves_the_quiet_channels_of_a_depthwise_layer(activation, device, tmp_path):
    assert gain(depthwise(tmp_path, activation), DEVICES[device], EQUALIZE) > 3


def test_equalizing_through_a_relu_costs_no_node(tmp_path):
    ran = kernels_run(quantized(depthwise(tmp_path, "Relu"), ONNXRUNTIME), tmp_path)
    assert (ran["QLinearConv"], ran["Mul"], ran["Relu"]) == (3, 0, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("activation", ["SiLU", "Relu", "ReLU6"])
def test_a_tensor_that_keeps_its_name_keeps_its_values(activation, device, tmp_path):
    path = depthwise(tmp_path, activation)
    original, model = onnx.load(path), quantized(path, DEVICES[device])
    assert {node.name for node in original.graph.node} <= {node.name for node in model.graph.node}
    shared = onnx_graph.producers(original).keys() & onnx_graph.producers(model).keys()
    for graph in (original, model):
        onnx_graph.add_outputs(graph, shared)
    expected, found = (run_exactly(graph, {"x": FRAMES[1]}) for graph in (original, model))
    for name in shared:  # what an activation flattens may be clipped
        a, b = (np.clip(side[name], 0, 6) for side in (expected, found))
        assert np.linalg.norm(a - b) < 0.2 * np.linalg.norm(a), name


def test_no_range_is_spent_on_what_a_silu_flattens(tmp_path):
    net = Net()
    low = net("Conv", "low", "x", net.random(8, 3, 1, 1), np.float32([-300, *[0] * 7]))
    net.conv("y", silu(net, low), 8, 8)
    path = net.save(tmp_path / "low.onnx", y=[1, 8, 16, 16])
    plain, clipped = (error(path, quantized(path, ONNXRUNTIME, m)) for m in ((ROUND,), (CLIP,)))
    assert clipped < plain / 4


def test_a_channel_that_seldom_fires_keeps_room_to(tmp_path):
    net = Net()
    net("MatMul", "y", "x", net.random(16, 16))
    path, frames = net.save(tmp_path / "sparse.onnx", y=SHAPE), np.zeros_like(FRAMES)
    frames[..., 0] = FRAMES[..., 0]
    for channel in range(1, 9):  # each fires in one frame, and the last only in the judged one
        frames[channel % 8, ..., channel] = FRAMES[0, ..., channel]
    assert error(path, quantized(path, OPENVINO, frames=frames[1:]), frames[0]) < 0.1


@pytest.mark.parametrize("operator", ["Conv", "MatMul"])
def test_the_bias_makes_up_for_rounded_weights(operator, tmp_path):
    net = Net()
    if operator == "Conv":
        net("Conv", "y", "x", net.random(3, 3, 1, 1))
    else:
        net("Add", "y", net.random(16), net("MatMul", "product", "x", net.random(16, 16)))
    path = net.save(tmp_path / "offset.onnx", y=SHAPE)
    assert gain(path, OPENVINO, CORRECT_BIAS, FRAMES + 20) > 1.5


def test_a_kernels_rounding_errors_cancel_on_smooth_pictures(tmp_path):
    net = Net()
    net("Conv", "y", "x", net.random(64, 3, 5, 5))
    path = net.save(tmp_path / "smooth.onnx", y=[1, 64, 12, 12])
    assert gain(path, OPENVINO, ROUND, FRAMES.cumsum(axis=3).cumsum(axis=4)) > 1.2


def test_a_dead_channels_bias_fits_the_runtimes_integers(tmp_path):
    net = Net()
    weight = net.random(4, 3, 1, 1) * np.float32([1, 1, 1, 1e-12]).reshape(-1, 1, 1, 1)
    net("Conv", "y", "x", weight, np.float32([0, 0, 0, 3]))
    model = quantized(net.save(tmp_path / "dead.onnx", y=[1, 4, 16, 16]), ONNXRUNTIME)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": FRAMES[0]})
    np.testing.assert_allclose(found[0, 3], 3, atol=0.1)


def test_onnxruntime_stays_in_int8_from_the_first_convolution_to_the_head(tmp_path):
    ran = kernels_run(quantized(detector(tmp_path), ONNXRUNTIME, METHOD_CHOICES[0]), tmp_path)
    fused = {"QLinearSigmoid": 2, "QLinearMul": 2, "QLinearAdd": 1, "QLinearConcat": 1}
    assert {name: ran[name] for name in fused} == fused
    assert (ran["QuantizeLinear"], ran["QLinearConv"], ran["Relu"]) == (1, 3, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("methods", METHOD_CHOICES)
def test_scores_never_share_a_scale_with_boxes(methods, device, tmp_path):
    path = detector(tmp_path)
    model = quantized(path, DEVICES[device], methods)
    expected, found = (run_exactly(m, {"x": FRAMES[0]})["y"] for m in (onnx.load(path), model))
    assert np.abs(found - expected)[:, 2:].mean() < 0.02
    assert error(path, model) < 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_a_graph_whose_layers_are_all_kept_is_exact(device, tmp_path):
    path = detector(tmp_path)
    layers = ("/stem", "/block", "/neck", "/logits", "/boxes")
    assert error(path, quantized(path, DEVICES[device], keep=layers)) == 0
    for layer in layers:
        model = quantized(path, DEVICES[device], keep=(layer,))
        (node,) = (node for node in model.graph.node if node.name == layer)
        assert node.input[1] in onnx_graph.Constants(model)
        assert error(path, model) < 0.1


@pytest.mark.parametrize("device", DEVICES)
def test_a_linear_layer_may_read_a_feature_map_along_its_width(device, tmp_path):
    net = Net()
    maps = net("Relu", "relu", net.conv("conv", "x", 3, 16, gain=np.repeat(UNEVEN, 2)))
    net("Add", "y", net("MatMul", "product", maps, net.random(16, 16)), net.random(16))
    path = net.save(tmp_path / "both.onnx", y=[1, 16, 16, 16])
    assert error(path, quantized(path, DEVICES[device])) < 0.15


def test_a_run_on_no_regions_adds_nothing(tmp_path):
    model = onnx.load(path := depthwise(tmp_path, "Relu"))
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "regions"
    onnx.save(model, path)
    assert error(path, quantized(path, OPENVINO, frames=[FRAMES[0][:0], *FRAMES[1:]])) < 0.1


def test_added_frames_give_what_one_calibration_on_all_would(tmp_path):
    path = detector(tmp_path)
    parts = ({"g": measured(path, frames)} for frames in (FRAMES[:5], FRAMES[5:]))
    save_ranges(tmp_path / "ranges.npz", merged(*parts))
    found, whole = load_ranges(tmp_path / "ranges.npz")["g"], measured(path, FRAMES)
    assert found.keys() == whole.keys()
    for name in whole:
        np.testing.assert_allclose(found[name], whole[name], rtol=1e-3, atol=1e-2)


def test_plain_ranges_are_refused_by_the_methods_even_with_frames_added(tmp_path):
    path = detector(tmp_path)
    ranges = merged({"g": measured(path, for_methods=False)}, {"g": measured(path)})["g"]
    with pytest.raises(EngineError, match="no statistics"):
        rewrite(onnx_graph.load(path), built_in("int8-static", OPENVINO), ranges)


def test_a_model_that_names_its_sensitive_nodes_keeps_its_graph(tmp_path):
    path = detector(tmp_path)
    old, new = Recipe("int8-static", (), OPENVINO), built_in("int8-static", OPENVINO)
    ranges = measured(path, for_methods=False)
    first, second = (rewrite(onnx_graph.load(path), r, ranges, ("/stem",)) for r in (old, new))
    assert first == second
    assert content_key(old) != content_key(new)


@pytest.mark.parametrize(
    ("device", "digest"),
    [
        ("onnxruntime", "1960b17398cf3764"),
        ("openvino", "4f0ea823fb8d08a1"),
        ("tensorrt", "7b1e0e76fbf44c93"),
    ],
)
def test_with_no_methods_it_builds_the_first_releases_graph(device, digest):
    ranges = load_ranges(SAMPLES / "ranges-v2" / "ranges.npz")["main"]
    model = onnx_graph.load(SAMPLES / "ranges-v2" / "model.onnx")
    model = rewrite(model, Recipe("int8-static", (), DEVICES[device]), ranges)
    assert hashlib.sha256(model.SerializeToString()).hexdigest()[:16] == digest


def test_stored_statistics_of_version_2_serve_the_methods():
    ranges = load_ranges(SAMPLES / "ranges-v2" / "ranges.npz")["main"]
    path = SAMPLES / "ranges-v2" / "model.onnx"
    recipes = Recipe("int8-static", (), ONNXRUNTIME), built_in("int8-static", ONNXRUNTIME)
    old, new = (error(path, rewrite(onnx_graph.load(path), r, ranges)) for r in recipes)
    assert new < old / 3
