import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.support import REPOSITORY
from tests.support.indexing import noise
from tests.support.siglip import tiny_siglip, tiny_siglip2, tiny_siglip_spec
from workers.core.errors import InputError, WeightsError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.graph import graph_files, onnx_graph
from workers.graph.variants import int8
from workers.graph.variants.saved import SavedVariant, save_variant
from workers.models import weights
from workers.models.catalog import load_model, presets
from workers.search.chunks import unit
from workers.search.indexing.calibration import as_files
from workers.tasks.embed.requests import EmbedTexts

TEXTS = ["A photo of a Cat.", "  two\tdogs,  3.5 m apart! ", "=1+1 <b>", "日本 café", "car " * 90]


def run_module(graph, inputs):
    import torch

    with torch.inference_mode():
        return {"embedding": graph.module()(*map(torch.from_numpy, inputs.values())).numpy()}


PUBLISHED = [pytest.param(n, marks=pytest.mark.verify) for n in ("siglip-base", "siglip2-base")]


@pytest.fixture(scope="module", params=["tiny", *PUBLISHED])
def base(request):
    if request.param == "tiny":
        return load_model(tiny_siglip_spec()), tiny_siglip()
    preset = next(preset for preset in presets("embed") if preset.name == request.param)
    folder = weights.fetch_snapshot(preset.repo, preset.files)
    return load_model(ModelSpec("embed", preset.name)), folder


def test_processing_equals_the_publishers(base, data):
    from transformers import AutoProcessor

    model, folder = base
    processor = AutoProcessor.from_pretrained(folder)
    texts = TEXTS
    if model.info.name == "siglip2-base":  # it was trained on lower case, and leaves that to us
        texts = [" ".join(text.lower().split()) for text in TEXTS]
    expected = processor(text=texts, padding="max_length", max_length=64, truncation=True)
    assert model.input_ids(TEXTS).tolist() == np.asarray(expected["input_ids"]).tolist()

    images = [Image.open(f).convert("RGB") for f in sorted((data / "coco/images").iterdir())[:3]]
    images += [image.resize((360, 640)) for image in images]
    expected = processor(images=images, return_tensors="np")["pixel_values"]
    levels = np.abs(model.preprocessing.tensor([np.asarray(i) for i in images]) - expected) * 127.5
    assert levels.max() < 1.01
    assert levels.mean() < 0.01


def vectors(spec, engine, images, calibration=None):
    with LoadedEngine(spec, EngineSpec.parse(engine), calibration) as session:
        replies = session.predict(images), session.send(EmbedTexts(TEXTS))
    return [np.stack([found.vector for found in reply.value]) for reply in replies]


def assert_equals_transformers(spec, engines):
    import torch
    from transformers import SiglipModel

    model, images = load_model(spec), noise(3)
    whole = SiglipModel.from_pretrained(spec.weights, dtype=torch.float32)
    with torch.inference_mode():
        pictures = whole.get_image_features(torch.from_numpy(model.preprocessing.tensor(images)))
        texts = whole.get_text_features(torch.from_numpy(model.input_ids(TEXTS)))
    for engine in engines:
        for found, expected in zip(vectors(spec, engine, images), (pictures, texts), strict=True):
            np.testing.assert_allclose(found, expected.pooler_output, atol=3e-5, err_msg=engine)


def edited(tmp_path, **settings):
    folder = shutil.copytree(tiny_siglip2(), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    for tower in ("text_config", "vision_config"):
        config[tower] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    return ModelSpec("embed", "siglip2-fast", folder)


@pytest.mark.parametrize(
    ("name", "folder"), [("siglip-base", tiny_siglip), ("siglip2-fast", tiny_siglip2)]
)
def test_towers_equal_the_whole_model(name, folder):
    assert_equals_transformers(
        ModelSpec("embed", name, folder()), ("onnxruntime", "openvino", "torch")
    )


@pytest.mark.parametrize("case", ["bfloat16", "checkpoint", "heads", "activation"])
def test_other_settings_and_forms_of_weights(tmp_path, monkeypatch, case):
    import torch
    from safetensors.torch import load_file, save_file

    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "graphs"))
    settings = {
        "heads": {"num_attention_heads": 4, "layer_norm_eps": 0.01},
        "activation": {"hidden_act": "relu"},  # it is left to torch's exporter
    }
    spec = edited(tmp_path, **settings.get(case, {}))
    tensors = load_file(file := spec.weights / "model.safetensors")
    if case == "bfloat16":
        save_file({k: v.bfloat16() for k, v in tensors.items()}, file, {"format": "pt"})
    elif case == "checkpoint":
        torch.save(tensors, spec.weights / "pytorch_model.bin")
        file.unlink()
    assert_equals_transformers(spec, ["onnxruntime"])


def test_weights_that_do_not_fit_the_config_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "graphs"))
    with pytest.raises(WeightsError, match=r"fc1.weight has shape \(128, 64\), not \(96, 64\)"):
        vectors(edited(tmp_path, intermediate_size=96), "onnxruntime", noise(1))


def test_layers_keep_the_names_that_saved_variants_hold():
    def layers(graph):
        model = onnx_graph.load(graph_files.source_file(graph).path)
        found = {(layer.node.name, layer.node.input[0]) for layer in int8.layers(model)}
        return {pair for pair in found if "/encoder/" in pair[0]}

    graph = load_model(tiny_siglip_spec())._image
    assert layers(graph) == layers(replace(graph, assemble=None)) != set()


@pytest.mark.parametrize("assembled", [False, True])
def test_a_saved_variant_is_built_on_the_graph_that_it_was_made_on(assembled):
    spec = tiny_siglip_spec()
    facts = "embed", spec.name, load_model(spec).info.fingerprint
    save_variant(SavedVariant("old", "fp16-sim", *facts, assembled=assembled))
    with LoadedEngine(spec, EngineSpec("onnxruntime", "old")) as engine:
        graph = engine.model._image
        exported = graph_files.source_file(replace(graph, assemble=None))
        assert (engine.builder.source(graph) == exported) != assembled


def test_a_graph_whose_weights_were_evicted_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path))
    before = vectors(tiny_siglip_spec(), "onnxruntime", noise(1))
    image, text = tmp_path.glob("*.weights")
    image.unlink()
    text.write_bytes(b"cut short")
    np.testing.assert_equal(vectors(tiny_siglip_spec(), "onnxruntime", noise(1)), before)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_int8_with_a_range_for_each_token_stays_close(backend):
    spec, images = ModelSpec("embed", "siglip2-fast", tiny_siglip2()), noise(4, seed=1)
    exact = vectors(spec, backend, images)[0]
    found = vectors(spec, f"{backend}:int8-static", images, as_files(tuple(noise(8))))[0]
    assert 0.999 < (unit(exact) * unit(found)).sum(axis=1).min() < 1 - 1e-7


@pytest.mark.parametrize("engine", ["onnxruntime:int8", "onnxruntime:fp16-sim", "openvino:int8"])
def test_every_other_variant_runs_the_assembled_graph(engine):
    spec, images = ModelSpec("embed", "siglip2-fast", tiny_siglip2()), noise(3)
    exact, found = (vectors(spec, name, images)[0] for name in ("onnxruntime", engine))
    assert (unit(exact) * unit(found)).sum(axis=1).min() > 0.99


def test_the_second_tokenizer_keeps_punctuation_and_pads_after_its_end():
    model = load_model(ModelSpec("embed", "siglip2-fast", tiny_siglip2()))
    plain, loud, marked, long = model.input_ids(
        ["a car", " A  CAR", "a car!", "car " * 90]
    ).tolist()
    assert plain == loud != marked
    end = plain.index(1)
    assert (plain[end + 1 :], len(long), long[-1]) == ([0] * (63 - end), 64, 1)


def test_a_first_use_imports_no_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path))
    code = (
        "import sys; from tests.tasks.embed.test_siglip import *;"
        "vectors(tiny_siglip_spec(), 'onnxruntime:int8-static', noise(1), as_files(noise(2)));"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)


def test_a_missing_tower_is_never_filled_with_random_weights(tmp_path):
    from safetensors.numpy import load_file, save_file

    folder = shutil.copytree(tiny_siglip(), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    kept = {name: value for name, value in tensors.items() if name.startswith("vision")}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(WeightsError, match=r"lack .* of SiglipTextModel"):
        load_model(ModelSpec("embed", str(folder))).embed_texts(run_module, ["a"])


def test_an_overlong_prompt_is_refused():
    with pytest.raises(InputError, match="limit"):
        load_model(tiny_siglip_spec()).input_ids(["a" * 5000])
