"""Small labelled data sets to fine-tune on."""

import json

import numpy as np
from PIL import Image

from workers.media.inputs import open_source
from workers.media.labels import edits, finding, store
from workers.media.labels.values import new_label

COLOURS = {"car": (230, 40, 40), 'a "<b>van</b>", =1': (40, 60, 230)}
GROUPS = {"person": "people", "animal": "animals", "vehicle": "vehicles"}


def write_squares(folder, count=10, seed=0):
    """Coloured squares on blotchy ground, in two sizes of frame. The last frame has none."""
    random, images, annotations = np.random.default_rng(seed), [], []
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        width, height = (128, 96) if number % 2 else (120, 100)
        ground = Image.fromarray(random.integers(0, 255, (6, 8, 3), np.uint8))
        pixels = np.array(ground.resize((width, height)))
        for category, colour in enumerate(COLOURS.values() if number < count - 1 else (), 1):
            left, top = int(random.integers(0, 20)) + 60 * (category - 1), int(random.integers(55))
            pixels[top : top + 36, left : left + 36] = colour
            annotations.append(
                {"image_id": number, "category_id": category, "bbox": [left, top, 36, 36]}
            )
        Image.fromarray(pixels).save(folder / "images" / f"{number}.png")
        images.append(
            {"id": number, "file_name": f"{number}.png", "width": width, "height": height}
        )
    categories = [{"id": number, "name": name} for number, name in enumerate(COLOURS, 1)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(coco))
    return {"data": folder / "labels.json", "images": folder / "images"}


def write_regrouped(coco_folder, folder):
    """People, animals and vehicles: every second photograph to train on, and the others."""
    coco = json.loads((coco_folder / "instances.json").read_text())
    numbers = {group: number for number, group in enumerate(GROUPS, 1)}
    new_id = {one["id"]: numbers.get(one["supercategory"]) for one in coco["categories"]}
    photographs = sorted(coco["images"], key=lambda image: image["file_name"])
    paths = folder / "train.json", folder / "others.json"
    for first, path in enumerate(paths):
        ids = {image["id"] for image in photographs[first::2]}
        half = {
            "images": photographs[first::2],
            "categories": [{"id": numbers[group], "name": GROUPS[group]} for group in GROUPS],
            "annotations": [
                one | {"category_id": new_id[one["category_id"]]}
                for one in coco["annotations"]
                if one["image_id"] in ids and new_id[one["category_id"]]
            ],
        }
        path.write_text(json.dumps(half))
    return paths


def review(file, objects, reviewed=True):
    """Gives frames of a video or an image the user's labels: {index: [(class, box)]}."""
    source = open_source(file)
    for index, own in objects.items():
        for name, box in own:
            store.apply(edits.add(finding.read_source(source).at(index), new_label(name, box)))
        store.apply(edits.review([finding.read_source(source).at(index)], reviewed))
