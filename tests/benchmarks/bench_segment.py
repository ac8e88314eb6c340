"""DeepLabV3 against eager torch; the cost of a mask and of a click; memory over many frames."""

from functools import partial

import numpy as np
from PIL import Image

from tests.benchmarks.harness import Figure, side_by_side
from tests.benchmarks.live import QUICK, memory_growth, redraw
from tests.support import SHARED
from tests.support.segmenters import random_deeplab
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.client import Engine
from workers.media.images import read_image
from workers.models.catalog import presets
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from workers.tasks.segment.clicks import Example, mask_from_examples, patches_of
from workers.tasks.segment.decoding import segmentation_from_logits


def run():
    yield from redraw("a 1080p mask", mask_layer)
    yield click()
    card = SHARED / "data" / "deeplab" / "model.toml"
    options = ["--model", card, "--engine", "onnxruntime", "-o", "masks", "--coco", "a.json"]
    yield memory_growth("segment", options, 20 if QUICK else 400)
    yield speed()


def mask_layer():
    from guiapp.canvas.masks import MaskLayer

    layer, logits = MaskLayer(), np.random.default_rng(0).normal(size=(21, 6, 9))
    layer.set_mask(segmentation_from_logits(logits, (1920, 1080), ()).classes)
    return layer


def click():
    """A disc of one kind of patch on a ground of another."""
    rows, columns = np.indices((32, 32)).reshape(2, -1) - 16
    vectors = np.eye(384, dtype=np.float32)[(np.hypot(rows, columns) < 10).astype(int)]
    patches = patches_of(vectors, np.zeros((1080, 1920, 3), np.uint8))
    examples = [Example(vectors[16 * 33], True)] * 5
    (seconds,) = side_by_side(partial(mask_from_examples, patches, examples))
    return Figure("A 1080p mask from five clicks and cached features", seconds * 1000, unit="ms")


def speed():
    """Whole frames, from pixels to a mask, with random weights. The baseline is torchvision's."""
    import torch
    from torchvision.models import get_model
    from torchvision.transforms import functional

    name = "deeplabv3-mobilenet" if QUICK else "deeplabv3-resnet101"
    network = next(preset for preset in presets() if preset.name == name).options["network"]
    image = read_image(min((SHARED / "data" / "coco" / "images").iterdir()))
    model = get_model(network, weights=None, weights_backbone=None).eval()
    model.load_state_dict(torch.load(random_deeplab(network), weights_only=True), strict=False)

    @torch.inference_mode()
    def eager():
        tensor = functional.to_tensor(functional.resize(Image.fromarray(image), [513, 513]))
        logits = model(functional.normalize(tensor, IMAGENET_MEAN, IMAGENET_STD)[None])["out"]
        torch.nn.functional.interpolate(logits, image.shape[:2], mode="bilinear").argmax(1)

    spec = ModelSpec("segment", name, random_deeplab(network))
    with (
        Engine(spec, EngineSpec("onnxruntime")) as onnxruntime,
        Engine(spec, EngineSpec("openvino")) as openvino,
    ):
        engines = (partial(engine.predict, [image]) for engine in (onnxruntime, openvino))
        plain, *ours = side_by_side(eager, *engines, rounds=1 if QUICK else 3)
    detail = f"torch {plain:.3f} s, onnxruntime {ours[0]:.3f} s, openvino {ours[1]:.3f} s"
    title = f"{name}: best fp32 engine against eager torch"
    return Figure(title, plain / min(ours), at_least=1.4, detail=detail)
