"""Detectors and segmenters with no preset, against transformers' own pipelines."""

import functools
import json
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from tests.support.tiny_architectures import CROPPED, DETECTORS, LABELS, SEGMENTERS, save_tiny
from workers.core.errors import FramescopeError
from workers.core.palette import IGNORE
from workers.core.specs import EngineSpec
from workers.engine.loaded import LoadedEngine
from workers.models.catalog import load_model, model_spec

ENGINES = ("torch", "onnxruntime", "openvino")
QUICK = ("rt_detr", "yolos", "segformer")
OCR = ("pp_ocrv5_mobile_det", "pp_ocrv5_server_det", "pp_ocrv6_medium_det", "pp_ocrv6_small_det")


def picture(width, height):
    coarse = np.random.default_rng(width).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height))


PICTURES = (picture(320, 200), picture(211, 333), picture(150, 150))


def each(kinds):
    return [pytest.param(k, marks=() if k in QUICK else pytest.mark.verify) for k in kinds]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return functools.cache(lambda kind: save_tiny(kind, tmp_path_factory.mktemp(kind)))


def predict(task, folder, backend, pictures, **settings):
    with closing(LoadedEngine(model_spec(task, str(folder)), EngineSpec(backend))) as engine:
        return engine.predict([np.asarray(picture) for picture in pictures], **settings).value


def pipeline(task, folder):
    import transformers

    return transformers.pipeline(task, str(folder), device="cpu")


@pytest.mark.parametrize("kind", ["rt_detr", "yolos"])
def test_a_detector_equals_the_pipeline(tiny, kind):
    library = pipeline("object-detection", tiny(kind))
    wanted = [library(picture, threshold=0.0) for picture in PICTURES]
    for backend in ENGINES:
        results = predict("detect", tiny(kind), backend, PICTURES, floor=0)
        for found, objects in zip(results, wanted, strict=True):
            assert found.labels == LABELS and len(found) == len(objects) >= 12
            for one in objects:
                same = found.class_ids == LABELS.index(one["label"])
                # The pipeline cuts a box's corners to whole pixels.
                same &= np.abs(found.boxes - list(one["box"].values())).max(axis=1) < 1.5
                assert np.abs(found.scores[same] - one["score"]).min(initial=1) < 0.005, backend


@pytest.mark.verify
@pytest.mark.parametrize("kind", [kind for kind in DETECTORS if kind not in QUICK])
def test_a_detector_equals_the_library_on_the_same_pixels(tiny, kind):
    """With random weights, a grey level's rounding can change which proposals start the queries."""
    import torch

    library, pictures, wanted = pipeline("object-detection", tiny(kind)), PICTURES[:2], []
    preprocessing = load_model(model_spec("detect", str(tiny(kind)))).preprocessing
    for frame in pictures:
        inputs = library.image_processor(frame, return_tensors="pt")
        ours = torch.from_numpy(preprocessing.tensor([np.asarray(frame)]))
        assert (ours - inputs["pixel_values"]).abs().max() < 2.01 / 255 / min(preprocessing.std)
        with torch.no_grad():
            outputs = library.model(**{**inputs, "pixel_values": ours})
        decode = library.image_processor.post_process_object_detection
        wanted += decode(outputs, 0.0, [frame.size[::-1]])
    for backend in ENGINES:
        results = predict("detect", tiny(kind), backend, pictures, floor=0)
        for found, objects in zip(results, wanted, strict=True):
            columns = [objects[key].numpy() for key in ("scores", "labels", "boxes")]
            assert len(found) == len(columns[0]) >= 12
            for score, class_id, box in zip(*columns, strict=True):
                same = (found.class_ids == class_id) & (np.abs(found.boxes - box).max(axis=1) < 0.1)
                assert np.abs(found.scores[same] - score).min(initial=1) < 1e-3, backend


@pytest.mark.parametrize("kind", each(SEGMENTERS))
def test_a_segmenter_equals_the_pipeline(tiny, kind):
    crops = SEGMENTERS[kind][2] is CROPPED
    # The pipeline stretches a crop's mask over the frame, so it is held to the crop's own place.
    pictures, seen = ([picture(108, 72)], np.s_[4:68, 22:86]) if crops else (PICTURES, np.s_[:])
    library = pipeline("image-segmentation", tiny(kind))
    for backend in ENGINES:
        results = predict("segment", tiny(kind), backend, pictures)
        for found, frame in zip(results, pictures, strict=True):
            if crops:
                outputs = library.model(**library.image_processor(frame, return_tensors="pt"))
                decode = library.image_processor.post_process_semantic_segmentation
                wanted = decode(outputs, [(64, 64)])[0].numpy()
            else:
                parts = library(frame, subtask="semantic")
                wanted = sum(LABELS.index(p["label"]) * (np.asarray(p["mask"]) > 0) for p in parts)
            assert found.classes.shape == frame.size[::-1] and found.labels == LABELS
            assert len(np.unique(wanted)) > 1
            assert np.mean(found.classes[seen] == wanted) > 0.995, backend
            assert np.sum(found.classes != IGNORE) == wanted.size


def test_the_sweep_has_every_architecture():
    from transformers.models.auto import modeling_auto as auto

    assert {*DETECTORS, *OCR, "detr"} == set(auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES)
    assert set(SEGMENTERS) == set(auto.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES)


def test_a_warm_start_imports_no_torch(tiny):
    predict("detect", tiny("rt_detr"), "onnxruntime", PICTURES[:1])
    code = f"""
import sys, numpy
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
engine = LoadedEngine(ModelSpec("detect", {str(tiny("rt_detr"))!r}), EngineSpec("onnxruntime"))
engine.predict([numpy.zeros((9, 9, 3), "uint8")])
print(sorted(sys.modules.keys() & {{"torch", "transformers"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("task", "kind", "file", "change", "cause"),
    [
        ("segment", "yolos", "config", {}, "no AutoModelForSemanticSegmentation"),
        ("detect", "yolos", "config", {"auto_map": {"AutoModel": "a.B"}}, "is never run"),
        ("detect", "yolos", "config", {"model_type": None}, "does not state a model_type"),
        ("segment", "segformer", "config", {"depths": [2] * 4}, "lack .* tensors"),
        ("detect", "yolos", "preprocessor_config", {"do_sharpen": True}, "do_sharpen"),
        (
            "detect",
            "yolos",
            "preprocessor_config",
            {"pad_size": {"height": 160, "width": 160}},
            "pad_size",
        ),
        (
            "detect",
            "rt_detr",
            "preprocessor_config",
            {"image_processor_type": "DetrImageProcessor"},
            "neither by a softmax",
        ),
        (
            "segment",
            "segformer",
            "preprocessor_config",
            {"do_flip_channel_order": True},  # which this processor does not do
            "gives other pixels",
        ),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tiny, tmp_path, task, kind, file, change, cause):
    path = shutil.copytree(tiny(kind), tmp_path / kind) / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(FramescopeError, match=cause):
        load_model(model_spec(task, str(path.parent)))


@pytest.mark.parametrize("kind", OCR)
def test_text_detectors_are_refused(tmp_path, kind):
    import transformers

    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    (tmp_path / "model.safetensors").write_text("never read")
    transformers.PPOCRV5ServerDetImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(FramescopeError, match=r"limit_\w+ = .* is not supported"):
        load_model(model_spec("detect", str(tmp_path)))
