import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.support import REPOSITORY
from tests.tasks.classify.models import tiny_timm, tiny_vit
from workers.core.errors import FramescopeError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.models import image_processors
from workers.tasks.classify import transformers_folder
from workers.tasks.classify.imagenet import imagenet_labels

ENGINES = ("torch", "onnxruntime", "openvino")
_COARSE = np.random.default_rng(1).integers(0, 256, (2, 9, 12, 3), np.uint8)
PICTURES = [
    Image.fromarray(c).resize(s) for c, s in zip(_COARSE, [(333, 250), (201, 300)], strict=True)
]


def classified(folder, engine="torch"):
    loaded = LoadedEngine(ModelSpec("classify", str(folder)), EngineSpec(engine))
    try:
        return loaded.predict([np.asarray(picture) for picture in [*PICTURES, PICTURES[0]]]).value
    finally:
        loaded.close()


def timm_scores(model, pictures):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return np.array([model(transform(p)[None])[0].softmax(0).numpy() for p in pictures])


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("architecture", "engine"), [*(("test_resnet", e) for e in ENGINES), ("test_vit", "torch")]
)
def test_timm_gives_its_own_scores(tmp_path, architecture, engine):
    expected = timm_scores(tiny_timm(tmp_path, architecture), PICTURES)
    found = classified(tmp_path, engine)
    np.testing.assert_allclose([result.scores for result in found[:2]], expected, atol=2e-4)
    assert found[0].labels[281] == "tabby, tabby cat"


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_transformers_gives_its_own_scores(tmp_path, problem):
    pipeline = transformers.pipeline(
        "image-classification", str(tiny_vit(tmp_path, problem_type=problem))
    )
    for picture, result in zip(PICTURES, classified(tmp_path, "onnxruntime"), strict=False):
        expected = {row["label"]: row["score"] for row in pipeline(picture)}
        assert dict(zip(result.labels, result.scores, strict=True)) == pytest.approx(
            expected, abs=0.01
        )
        assert result.multi_label == bool(problem)


@pytest.mark.parametrize("subset", ["imagenet-1k", "imagenet-12k", "imagenet-21k-goog"])
def test_imagenet_names_are_timms(subset):
    names = tuple(timm.data.ImageNetInfo(subset).label_descriptions())
    assert imagenet_labels(len(names)) == names


def test_stated_names_win_and_a_lone_output_has_an_opposite(tmp_path):
    tiny_timm(tmp_path, classes=1, label_names=["defect"])
    result = classified(tmp_path)[0]
    assert result.labels == ("not defect", "defect") and result.scores.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "kind",
    [
        "ConvNext",
        "DeiT",
        "Beit",
        "Bit",
        "MobileNetV2",
        "MobileViT",
        "EfficientNet",
        "Levit",
        "PoolFormer",
    ],
)
def test_each_processor_is_reproduced(tmp_path, kind):
    processor = getattr(transformers, f"{kind}ImageProcessor")()
    processor.save_pretrained(tmp_path)
    steps = transformers_folder.preprocessing(tmp_path)
    for picture in PICTURES:
        expected = processor(picture, return_tensors="pt")["pixel_values"].numpy()
        assert np.abs(steps.tensor([np.asarray(picture)]) - expected).max() < 3 / 255 / min(
            steps.std
        )


def test_a_processor_that_does_more_than_it_says_is_refused(tmp_path, monkeypatch):
    transformers.LevitImageProcessor(image_mean=[0.4] * 3).save_pretrained(tmp_path)
    monkeypatch.setattr(image_processors, "_in_common_terms", lambda own: own)
    with pytest.raises(FramescopeError, match="LevitImageProcessor gives other pixels"):
        transformers_folder.preprocessing(tmp_path)


def without_head(folder):
    state = load_file(folder / "model.safetensors")
    kept = {k: v.clone() for k, v in state.items() if not k.startswith(("fc.", "classifier."))}
    save_file(kept, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda f: tiny_timm(f, classes=0), "backbone with no head"),
        (lambda f: (tiny_timm(f), without_head(f)), "no tensor fc.weight"),
        (lambda f: (tiny_timm(f), edit_config(f, num_classes=7)), "does not fit"),
        (lambda f: (tiny_timm(f), edit_config(f, architecture="nonesuch")), "no architecture"),
        (lambda f: (tiny_timm(f), edit_config(f, label_names=["a"])), "1,000 names"),
        (lambda f: tiny_vit(f, "ViTModel"), "no classification head"),
        (lambda f: without_head(tiny_vit(f)), "lack 2 tensors"),
        (lambda f: tiny_vit(f, problem_type="regression"), "regression"),
        (lambda f: (tiny_vit(f) / "preprocessor_config.json").unlink(), "pre-processing"),
        (
            lambda f: edit_config(tiny_vit(f), auto_map={"AutoModelForImageClassification": "a.B"}),
            "own Python code",
        ),
    ],
)
def test_what_is_no_whole_classifier_is_refused(tmp_path, make, cause):
    make(tmp_path)
    with pytest.raises(FramescopeError, match=cause):
        classified(tmp_path)


def test_a_warm_start_imports_no_torch(tmp_path):
    folders = [tmp_path / "timm", tiny_vit(tmp_path / "vit")]
    tiny_timm(folders[0])
    for folder in folders:
        classified(folder, "onnxruntime")
    script = """
import sys, numpy
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
for folder in sys.argv[1:]:
    engine = LoadedEngine(ModelSpec("classify", folder), EngineSpec("onnxruntime"))
    engine.predict([numpy.zeros((9, 9, 3), "uint8")])
print(sorted({"torch", "timm", "transformers"} & sys.modules.keys()))
"""
    command = [sys.executable, "-c", script, *map(str, folders)]
    assert subprocess.check_output(command, cwd=REPOSITORY, text=True).strip() == "[]"


def _timm_answers(name, pictures):
    return timm_scores(
        timm.create_model(f"hf-hub:{name}", pretrained=True).eval(), pictures
    ).argmax(1)


def _transformers_answers(name, pictures):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    with torch.no_grad():
        return [int(model(**processor(p, return_tensors="pt")).logits.argmax()) for p in pictures]


@pytest.mark.verify
@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("timm/efficientnet_b0.ra_in1k", _timm_answers),
        ("microsoft/resnet-50", _transformers_answers),
    ],
)
def test_real_models_give_their_librarys_answers(cli, data, name, answers, record_property):
    files = sorted((data / "coco" / "images").iterdir())
    pictures = [Image.open(file).convert("RGB") for file in files]
    expected = dict(zip((file.name for file in files), answers(name, pictures), strict=True))
    for engine in ENGINES:
        found = cli("classify", files[0].parent, "--model", name, "--engine", engine, "--json").json
        same = sum(row["ids"][0] == expected[row["file"]] for row in found["predictions"])
        record_property(engine, int(same))  # a parallel run cannot send NumPy's
        assert (len(files), found["actual"]["runtime"]) == (80, engine) and same >= 79
