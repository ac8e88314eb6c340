"""Tiny classifiers, and footage whose classes are known."""

import json

import numpy as np
from onnx import helper, numpy_helper
from PIL import Image

from tests.support.card_graphs import save_graph, write_card

COLOURS = {"red": (220, 30, 10), "green": (10, 220, 30), "blue": (30, 10, 220)}


def colour_graph(path, order=(0, 1, 2), softmax=False, flat=True, output="y", metadata=None):
    """Class `i` scores by the mean of the channel `order[i]`."""
    weights = numpy_helper.from_array(np.eye(3, dtype=np.float32)[[*order], :, None, None] * 5)
    steps = [("Conv", ["w"], {}), ("GlobalAveragePool", [], {})]
    steps += [("Flatten", [], {})] * flat + [("Softmax", [], {"axis": 1})] * softmax
    names = ["x", *(f"t{number}" for number in range(len(steps) - 1)), output]
    nodes = [helper.make_node("Constant", [], ["w"], value=weights)] + [
        helper.make_node(kind, [names[number], *more], [names[number + 1]], kind, **attributes)
        for number, (kind, more, attributes) in enumerate(steps)
    ]
    shape = ["n", len(order)] if flat else ["n", len(order), 1, 1]
    return save_graph(path, nodes, {"x": ["n", 3, 16, 16]}, {output: shape}, metadata)


def colour_card(path, labels=tuple(COLOURS), text="", **how):
    return write_card(
        colour_graph(path, **how), "classify", f"labels = {json.dumps(labels)}\n{text}"
    )


def write_pictures(root, colours):
    """`colours` maps relative paths to names of COLOURS."""
    for name, colour in colours.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (320, 240), COLOURS[colour]).save(root / name)
    return root


def class_folders(root):
    """Four of the five lie in the folder of their own colour."""
    names = ("red/1.png", "red/2.png", "red/3.png", "green/1.png", "blue/deep/1.png")
    return write_pictures(
        root, dict(zip(names, ("red", "red", "green", "green", "blue"), strict=True))
    )


def tiny_timm(folder, architecture="test_resnet", classes=1000, **stated):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=classes).eval()
    with torch.no_grad():
        for weight in model.get_classifier().parameters():
            weight.normal_(0, 1)
    save_for_hf(model, folder, stated, safe_serialization=True)
    return model


def tiny_vit(folder, kind="ViTForImageClassification", **stated):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        image_size=32,
        patch_size=8,
        initializer_range=0.3,
        id2label=dict(enumerate(["ant", "bee", "cat", "dog"])),
        **stated,
    )
    getattr(transformers, kind)(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder
