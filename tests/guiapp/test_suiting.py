import pytest

from guiapp.panels.compare.suiting import able_to_run, suited
from workers.core.specs import EngineSpec, ModelSpec
from workers.graph.variants.saved import SavedVariant, save_variant

ONE, OTHER = ModelSpec("detect", "one"), ModelSpec("detect", "other")


@pytest.mark.parametrize(
    ("chosen", "able"),
    [
        ("torch-tensorrt:fp16@lab/cuda:1", "tensorrt:fp16@lab/cuda:1"),
        ("torch@cuda:0", "onnxruntime@cuda:0"),
        ("openvino:bf16", "openvino:bf16"),
        ("litert", "onnxruntime"),
    ],
)
def test_an_onnx_file_gets_a_runtime_that_loads_it_on_the_same_device(tmp_path, chosen, able):
    engine, file = EngineSpec.parse(chosen), tmp_path / "mine.onnx"
    assert able_to_run(engine, file) == EngineSpec.parse(able)
    assert suited(engine, ModelSpec("detect", str(file)), ONE) == EngineSpec.parse(able)


@pytest.mark.parametrize(
    ("kind", "otherwise"),
    [("fp16-sim", "fp16-sim"), ("int8-static", "int8-static"), ("int8-dynamic", "int8")],
)
def test_a_saved_variant_stays_with_its_model_and_leaves_its_precision(home, kind, otherwise):
    save_variant(SavedVariant("night", kind, "detect", "one", "key"))
    engine = EngineSpec("onnxruntime", "night")
    assert suited(engine, ONE, ONE) == suited(engine, ONE, OTHER) == engine
    assert suited(engine, OTHER, ONE) == EngineSpec("onnxruntime", otherwise)
