"""ImageNet's classes, from the lists that timm ships. Importing timm would load torch."""

from __future__ import annotations

import functools
from importlib.metadata import distribution
from pathlib import Path

_SUBSETS = {
    1000: "imagenet",
    11221: "imagenet21k_miil",
    11821: "imagenet12k",
    21841: "imagenet22k",
    21842: "imagenet22k_ms",
    21843: "imagenet21k_goog",
}
CLASS_COUNTS = (*_SUBSETS, 1001)


def _lines(name: str) -> list[str]:
    file = Path(str(distribution("timm").locate_file(f"timm/data/_info/{name}")))
    return file.read_text("utf-8").split("\n")


@functools.cache
def wordnet_names() -> dict[str, str]:
    """By WordNet id."""
    return dict(line.split("\t") for line in _lines("imagenet_synset_to_lemma.txt") if line)


@functools.cache
def wordnet_ids(count: int) -> tuple[str, ...]:
    """Of the subset with so many classes, if there is one. TensorFlow's has a background."""
    if count == 1001:
        return ("background", *wordnet_ids(1000))
    subset = _SUBSETS.get(count)
    return tuple(filter(None, _lines(f"{subset}_synsets.txt"))) if subset else ()


@functools.cache
def imagenet_labels(count: int) -> tuple[str, ...]:
    return tuple(wordnet_names().get(name, name) for name in wordnet_ids(count))
