"""Each preset's graphs as TensorRT gets them, from tiny weights where its format allows them."""

import onnx
import pytest

from tests.support.fp16 import half_precision_sizes
from tests.support.matchers import panning_frames, real_weights, tiny_superpoint_lightglue
from tests.support.sam import tiny_sam
from tests.support.segmenters import random_deeplab, tiny_dinov2
from tests.support.siglip import tiny_siglip, tiny_siglip2
from tests.support.tiny_detectors import tiny_detr, tiny_grounding_dino
from tests.tasks.classify.models import tiny_timm, tiny_vit
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.edited_graphs import record_runs, run_exactly
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.variants import fp16, int8
from workers.models.catalog import presets
from workers.tasks import get_task


def timm_folder(architecture):
    return lambda folder: tiny_timm(folder, architecture) and folder


QUICK = {
    "detr-resnet-50": lambda _: tiny_detr(),
    "grounding-dino-tiny": lambda _: tiny_grounding_dino(),
    "superpoint-lightglue": lambda _: tiny_superpoint_lightglue(),
    "siglip-base": lambda _: tiny_siglip(),
    "siglip2-fast": lambda _: tiny_siglip2(),
    "dinov2-clicks": lambda _: tiny_dinov2(),
    "sam2.1-tiny": lambda _: tiny_sam(),
    "deeplabv3-mobilenet": lambda _: random_deeplab(),
    "efficientnet-b0": timm_folder("test_efficientnet"),
    "mobilenetv3-small": timm_folder("mobilenetv3_small_050"),
    "resnet-50": timm_folder("test_resnet"),
    "vit-base": tiny_vit,
}
SLOW = dict.fromkeys(("disk-lightglue", "aliked-lightglue"), lambda _: real_weights())
# No graph; or one of the above in another size.
OTHERS = {"sift", "siglip-so400m", "siglip2-base", "deeplabv3-resnet101"}


def test_no_preset_is_left_out():
    assert {preset.name for preset in presets()} == {*QUICK, *SLOW, *OTHERS}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.verify) for name in SLOW)]
)
def test_layers_go_to_fp16_and_shapes_do_not(name, tmp_path):
    (preset,) = (preset for preset in presets() if preset.name == name)
    images = panning_frames(get_task(preset.task).images_per_sample)
    images = [image[:96, :128].copy() for image in images]
    settings = {"prompt": "a cat" if preset.takes_prompt else None, "size": 128}
    model = ModelSpec(preset.task, name, (QUICK | SLOW)[name](tmp_path))
    with LoadedEngine(model, EngineSpec("onnxruntime")) as engine:
        runs = {run[0].name: run for run in record_runs(engine, images, settings)[1]}
        assert runs
        for graph, inputs, _ in runs.values():
            original = onnx_graph.load(engine.builder.source(graph).path)
            varying = onnx_graph.data_dependent(original)
            layers = {layer.node.name for layer in int8.layers(original)}
            true = fp16.convert(original, ())
            assert not half_precision_sizes(true)
            types = onnx_graph.element_types(true)
            lowered = [n for n in true.graph.node if n.name in layers and n.output[0] in varying]
            assert {types[node.output[0]] for node in lowered} == {onnx.TensorProto.FLOAT16}
            assert set(run_exactly(true, engine.feed(graph, inputs), 1)) == set(graph.outputs)
