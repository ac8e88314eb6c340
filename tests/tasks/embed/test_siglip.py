import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.support import REPOSITORY
from tests.support.siglip import tiny_siglip, tiny_siglip_spec
from workers.core.errors import InputError, WeightsError
from workers.core.specs import ModelSpec
from workers.models import weights
from workers.models.catalog import load_model, presets

TEXTS = ["A photo of a Cat.", "  two\tdogs,  3.5 m apart! ", "=1+1 <b>", "日本 café", "car " * 90]


def run_module(graph, inputs):
    import torch

    with torch.inference_mode():
        return {"embedding": graph.module()(*map(torch.from_numpy, inputs.values())).numpy()}


@pytest.fixture(scope="module")
def base():
    preset = next(preset for preset in presets("embed") if preset.default)
    folder = weights.fetch_snapshot(preset.repo, preset.files)
    return load_model(ModelSpec("embed", preset.name)), folder


def test_processing_equals_the_publishers(base, data):
    from transformers import AutoProcessor

    model, folder = base
    processor = AutoProcessor.from_pretrained(folder)
    expected = processor(text=TEXTS, padding="max_length", max_length=64, truncation=True)
    assert model.input_ids(TEXTS).tolist() == np.asarray(expected["input_ids"]).tolist()

    images = [Image.open(f).convert("RGB") for f in sorted((data / "coco/images").iterdir())[:3]]
    images += [image.resize((360, 640)) for image in images]
    expected = processor(images=images, return_tensors="np")["pixel_values"]
    levels = np.abs(model.preprocessing.tensor([np.asarray(i) for i in images]) - expected) * 127.5
    assert levels.max() < 1.01
    assert levels.mean() < 0.01


def test_towers_equal_the_whole_model():
    import torch
    from transformers import SiglipModel

    model, whole = load_model(tiny_siglip_spec()), SiglipModel.from_pretrained(tiny_siglip())
    images = [np.full((50, 70, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 40, 200))]
    with torch.inference_mode():
        pictures = whole.get_image_features(torch.from_numpy(model.preprocessing.tensor(images)))
        texts = whole.get_text_features(torch.from_numpy(model.input_ids(TEXTS)))
    found = [e.vector for e in model.predict(run_module, images)]
    np.testing.assert_allclose(found, pictures.pooler_output, atol=1e-5)
    found = [e.vector for e in model.embed_texts(run_module, TEXTS)]
    np.testing.assert_allclose(found, texts.pooler_output, atol=1e-5)


def test_processing_imports_no_torch():
    code = (
        "import sys, numpy; from tests.support.siglip import tiny_siglip_spec;"
        "from workers.models.catalog import load_model; m = load_model(tiny_siglip_spec());"
        "m.input_ids(['a']); m.preprocessing.tensor([numpy.zeros((9, 9, 3), 'uint8')]);"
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
