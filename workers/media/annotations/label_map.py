"""The `labelmap.txt` that CVAT and Datumaro write with Pascal VOC labels and with masks."""

from __future__ import annotations

from pathlib import Path

from workers.core.text import read_text
from workers.media.annotations.fields import reading, whole

LABEL_MAP = "labelmap.txt"


def read_label_map(path: Path) -> dict[str, tuple[int, ...]]:
    """Each name, in order, with its colour if it has one. A line is `name:r,g,b:parts:actions`."""
    colours = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, colour, *_ = *line.strip().rsplit(":", 3), ""
        with reading(path, f"line {number}"):
            values = tuple(whole(v, "a colour") for v in colour.split(",") if colour.strip())
            if values and (len(values) != 3 or not all(0 <= value <= 255 for value in values)):
                raise ValueError("a colour is red, green and blue, from 0 to 255")
        colours[name.strip()] = values
    return colours
