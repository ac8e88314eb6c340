"""DETR and Grounding DINO against transformers' own pipeline, on each fp32 engine."""

import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.tiny_detectors import tiny_detr, tiny_grounding_dino
from workers.core.errors import InputError, UsageError, WeightsError
from workers.core.specs import EngineSpec
from workers.engine.loaded import LoadedEngine
from workers.models.catalog import load_model, model_spec
from workers.models.preprocessing import Preprocessing

ENGINES = ("torch", "onnxruntime", "openvino")
SCORE_TOLERANCE = 1e-4
PIXEL_TOLERANCE = 0.05
PROMPTS = (("a cat", "traffic light", "skateboard"), ("dog", "red car"))


def picture(width, height):
    coarse = np.random.default_rng(width).integers(0, 256, (6, 8, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height)))


PICTURES = (picture(320, 200), picture(211, 333))


@pytest.fixture(scope="module")
def engines():
    opened = []

    @functools.cache
    def engine(folder, backend="onnxruntime"):
        opened.append(LoadedEngine(model_spec("detect", str(folder)), EngineSpec(backend)))
        return opened[-1]

    yield engine
    for each in opened:
        each.close()


def predict(engine, images, **settings):
    return engine.predict(list(images), floor=0, **settings).value


@functools.cache
def library(folder, class_name):
    import transformers

    network = getattr(transformers, class_name).from_pretrained(folder).eval()
    return network.requires_grad_(False), transformers.AutoProcessor.from_pretrained(
        folder, backend="pil"
    )


def assert_same(found, boxes, scores, class_ids):
    order = np.argsort(-np.asarray(scores))
    assert found.scores == pytest.approx(np.asarray(scores)[order], abs=SCORE_TOLERANCE)
    assert found.boxes == pytest.approx(np.asarray(boxes)[order], abs=PIXEL_TOLERANCE)
    assert found.class_ids.tolist() == np.asarray(class_ids)[order].tolist()


@pytest.mark.parametrize("backend", ENGINES)
def test_detr_equals_the_library(engines, backend):
    network, processor = library(tiny_detr(), "DetrForObjectDetection")
    images = [PICTURES[0], PICTURES[0][::-1].copy(), PICTURES[1]]
    for image, found in zip(images, predict(engines(tiny_detr(), backend), images), strict=True):
        outputs = network(**processor(images=image, return_tensors="pt"))
        (wanted,) = processor.post_process_object_detection(outputs, 0, [image.shape[:2]])
        assert_same(found, wanted["boxes"], wanted["scores"], wanted["labels"])
        assert len(set(found.class_ids)) > 1


@pytest.mark.parametrize("backend", ENGINES)
@pytest.mark.parametrize("phrases", PROMPTS)
def test_grounding_dino_equals_the_library(engines, backend, phrases):
    network, processor = library(tiny_grounding_dino(), "GroundingDinoForObjectDetection")
    engine = engines(tiny_grounding_dino(), backend)
    results = predict(engine, PICTURES, prompt=", ".join(phrases).title())
    for image, found in zip(PICTURES, results, strict=True):
        inputs = processor(images=image, text=list(phrases), return_tensors="pt")
        outputs = network(**inputs)
        (wanted,) = processor.post_process_grounded_object_detection(
            outputs, threshold=0, target_sizes=[image.shape[:2]]
        )
        stops = [0, *np.flatnonzero(inputs["input_ids"][0] == 1012)]
        tokens = outputs.logits[0].sigmoid().numpy()
        own = np.stack([tokens[:, stops[i] + 1 : stops[i + 1]].max(1) for i in range(len(phrases))])
        assert_same(found, wanted["boxes"], own.max(0), own.argmax(0))
        assert found.labels == phrases


def test_a_new_phrase_or_size_needs_no_new_export(engines):
    engine = engines(tiny_grounding_dino())
    predict(engine, PICTURES[:1], prompt="cat")
    reply = engine.predict([picture(90, 300)], prompt="red person, a dog, zebra")
    assert reply.timing.build_ms == 0
    assert reply.value[0].labels == ("red person", "a dog", "zebra")


@pytest.mark.parametrize("size", [(64, 48), (1, 1), (2000, 1), (7680, 4320)])
@pytest.mark.parametrize("model", [tiny_detr, tiny_grounding_dino])
def test_black_tiny_thin_and_8k_frames_give_boxes_in_their_own_pixels(engines, model, size):
    prompt = "cat" if model is tiny_grounding_dino else None
    (found,) = predict(engines(model()), [np.zeros((*size[::-1], 3), np.uint8)], prompt=prompt)
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2 / size
    assert len(found) == 20 and centres.min() >= 0 and 0.1 < centres.max() <= 1.001


@pytest.mark.parametrize(
    ("prompt", "message"),
    [(None, "is empty"), ("cat, \u200b", "no word"), ("cat " * 40, "43 tokens; .* reads 32")],
)
def test_an_unusable_prompt_is_explained(engines, prompt, message):
    with pytest.raises(InputError, match=message):
        predict(engines(tiny_grounding_dino()), PICTURES, prompt=prompt)


def test_fixed_classes_refuse_a_prompt(engines):
    with pytest.raises(UsageError, match="takes no prompt"):
        predict(engines(tiny_detr()), PICTURES, prompt="cat")


def test_cached_graphs_run_without_torch(engines):
    models = {str(tiny_detr()): "", str(tiny_grounding_dino()): "cat"}
    for folder, prompt in models.items():
        predict(engines(folder), PICTURES, prompt=prompt)
    code = f"""
import sys, numpy
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
for name, prompt in {models!r}.items():
    engine = LoadedEngine(ModelSpec("detect", name), EngineSpec("onnxruntime"))
    engine.predict([numpy.zeros((9, 9, 3), "uint8")], prompt=prompt)
print(sorted(sys.modules.keys() & {{"torch", "transformers"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("damage", ["missing tensor", "cut short", "no weights", "other model"])
def test_bad_weights_are_refused_rather_than_made_up(tmp_path, damage):
    from safetensors.numpy import load_file, save_file

    folder = shutil.copytree(tiny_detr(), tmp_path / "detr")
    file = folder / "model.safetensors"
    if damage == "missing tensor":
        save_file({k: v for k, v in load_file(file).items() if "bbox" not in k}, file)
    elif damage == "cut short":
        file.write_bytes(file.read_bytes()[:5000])
    elif damage == "no weights":
        file.unlink()
    else:
        (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(WeightsError, match=str(folder)):
        spec = model_spec("detect", "detr-resnet-50", folder)
        predict(LoadedEngine(spec, EngineSpec("torch")), PICTURES)


def test_a_folder_with_only_a_word_list_tokenises_alike(tmp_path):
    folder = shutil.copytree(tiny_grounding_dino(), tmp_path / "dino")
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    (folder / "tokenizer.json").unlink()
    models = [load_model(model_spec("detect", str(f))) for f in (folder, tiny_grounding_dino())]
    first, second = (model._caption(PROMPTS[0]).input_ids for model in models)
    assert first == second and len(first) == 11


@given(st.integers(100, 4000), st.integers(100, 4000))
def test_frames_are_resized_as_the_library_does(width, height):
    from transformers.image_transforms import get_size_with_aspect_ratio

    wanted = get_size_with_aspect_ratio((height, width), 800, 1333)
    assert Preprocessing((800, 1333), "shortest-edge").place((width, height)).canvas == wanted[::-1]
