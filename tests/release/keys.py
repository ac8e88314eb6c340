"""The model fingerprints that users' indexes, variants and comparisons hold."""

from pathlib import Path

from tests.release.inputs import write_cards, write_stand_in_weights
from workers.models.catalog import load_model, model_spec  # a command would need real weights

PRESETS = [
    ("embed", "siglip-base", "siglip"),
    ("detect", "detr-resnet-50", "detr"),
    ("detect", "grounding-dino-tiny", "grounding-dino"),
    ("segment", "deeplabv3-resnet101", "authors/deeplab.pth"),
    ("segment", "deeplabv3-mobilenet", "authors/deeplab.pth"),
    ("segment", "dinov2-clicks", "dinov2"),
    ("match", "superpoint-lightglue", "lightglue"),
    ("match", "disk-lightglue", "authors"),
    ("match", "aliked-lightglue", "authors"),
]


def fingerprints():
    write_cards()
    write_stand_in_weights()
    found = {
        f"{task} card": model_spec(task, f"{task}/model.toml")
        for task in ("embed", "detect", "segment", "match")
    } | {name: model_spec(task, name, Path(weights)) for task, name, weights in PRESETS}
    return {name: load_model(spec).info.fingerprint for name, spec in found.items()}
