"""A detector that always gives the same boxes, and photographs on which some are wrong."""

from PIL import Image

from tests.support.card_graphs import write_card
from tests.support.compared_boxes import fixed_detector, grey_frames, write_truth

NAMES = ["cat", "=dog"]
LEFT, RIGHT, LOW = (4, 4, 28, 28), (36, 4, 60, 28), (4, 36, 28, 60)
LABELS = {
    "0.png": [(LEFT, "cat"), (RIGHT, "=dog")],
    "1.png": [(LEFT, "=dog"), (RIGHT, "=dog")],  # confused
    "2.png": [(LEFT, "cat"), (LOW, "cat")],  # a false positive, and a false negative
}


def wrong_at_times(folder):
    """The model's card, the photographs, and the labels beside them."""
    (photos := folder / "set" / "images").mkdir(parents=True)
    for name, pixels in zip(LABELS, grey_frames(3), strict=True):
        Image.fromarray(pixels).save(photos / name)
    boxes = [(LEFT, 0.9, "cat"), (RIGHT, 0.6, "=dog"), (LOW, 0.2, "cat")]
    card = write_card(
        fixed_detector(folder / "m.onnx", NAMES, boxes), "detect", f"labels = {NAMES}"
    )
    return card, photos, write_truth(folder / "set" / "instances.json", LABELS, NAMES)
