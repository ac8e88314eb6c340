"""The card inside a file, and the keys that let a card say any pre-processing."""

import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.cards.conftest import predict, stripes
from tests.support import REPOSITORY
from tests.support.card_graphs import colour_segmenter, write_card
from workers.core.errors import FramescopeError, InputError, NewerFormatError
from workers.core.palette import IGNORE
from workers.core.progress import listening
from workers.models.cards.embedded import (
    CARD_KEY,
    NOTES_KEY,
    card_metadata,
    embedded_card,
    no_card_metadata,
)
from workers.models.cards.image_input import ImageInput, image_keys
from workers.models.cards.tensors import Tensor, read_signature
from workers.models.preprocessing import Preprocessing

SAMPLE = REPOSITORY / "tests" / "samples" / "exported-v1"
FILE = Path("/models/a.onnx")
ANY_SIZE = Tensor("x", ("n", "c", "h", "w"))


def test_the_first_format_opens(cli, load, tmp_path):
    outcome = cli("card", "draft", SAMPLE / "model.onnx", "-o", tmp_path / "a.toml", "--json")
    assert outcome.json["guessed"] == [] and "model.onnx: A note." in outcome.err
    image, classes = stripes()
    (mask,) = predict(load(tmp_path / "a.toml"), image)
    assert mask.labels == ("blue", "green", "红") and (mask.classes == 2 - classes).mean() > 0.97
    refusal = cli("card", "draft", SAMPLE / "no-card.onnx", expect=2).err
    assert "no-card.onnx cannot run by itself: a reason." in refusal


@pytest.mark.parametrize(
    ("task", "line"),
    [
        ("segment", 'file = "other.onnx"'),
        ("segment", 'factory = "net.py:build"'),
        ("segment", 'weights = "net.pth"'),
        ("segment", 'labels = "names.txt"'),
        ("segment", '"\\u006cabels" = "names.txt"'),
        ("detect", 'phrases = "p.pt"'),
        ("detect", 'phrases = "detr-resnet-50"'),
        ("detect", 'decode = "net.py:decode"'),
        ("detect", 'priors = "p.npy"'),
        ("tensor", 'feed = "f.npz"'),
        ("match", 'extractor = "e.toml"'),
        ("match", 'extractor = ["sift"]'),
    ],
)
def test_it_names_no_file_and_no_code(task, line):
    with pytest.raises(InputError, match=r"inside .*a\.onnx.*names another file or code"):
        embedded_card(FILE, {CARD_KEY: f'version = 1\ntask = "{task}"\n{line}'})


def test_it_may_name_a_preset():
    assert embedded_card(FILE, card_metadata("match", {"extractor": "sift"})).extractor == "sift"


def test_versions():
    with pytest.raises(NewerFormatError, match=r"a\.onnx is from a later release"):
        embedded_card(FILE, {CARD_KEY: 'version = 99\ntask = "new"\nfile = "x"'})
    with pytest.raises(InputError, match="states no `version`"):
        embedded_card(FILE, {CARD_KEY: 'task = "segment"'})


def test_it_speaks_only_for_the_tasks_that_it_serves():
    metadata = card_metadata("classify", {})
    assert embedded_card(FILE, metadata, "embed").task == "classify"
    assert embedded_card(FILE, metadata, "detect") is None
    assert embedded_card(FILE, no_card_metadata("segment", "why"), "tensor") is None
    assert embedded_card(FILE, {"names": "['a']"}) is None


def test_its_notes_are_short_and_plain():
    heard = []
    with listening(heard.append):
        embedded_card(FILE, card_metadata("embed", {}) | {NOTES_KEY: "\x1b[2J" * 9999 + "\na" * 99})
    assert len(heard) == 8 and all(n.text.isprintable() and len(n.text) < 1100 for n in heard)


def test_a_damaged_card_never_crashes():
    metadata = read_signature(SAMPLE / "model.onnx").metadata
    text = metadata[CARD_KEY]
    for seed in range(200):
        chance = random.Random(seed)
        at = chance.randrange(len(text))
        piece = chance.choice(["", "[", '"', "\n", "=", "-1", "{a=1}", "[[1]]", "\\u0000", "."])
        damaged = text[:at] + piece + text[at + chance.randrange(9) :]
        with suppress(FramescopeError):
            assert embedded_card(FILE, metadata | {CARD_KEY: damaged}).file == str(FILE)


@st.composite
def publishers_steps(draw):
    """Whatever the settings of timm and transformers can come to."""
    sides = st.tuples(st.integers(8, 40), st.integers(8, 40))
    levels = st.tuples(*[st.floats(0.125, 1)] * 3)
    resizes = ["stretch", "shortest-edge", "timm-crop", "timm-squash", "timm-border"]
    steps = Preprocessing(
        draw(sides),
        draw(st.sampled_from(resizes)),
        draw(st.sampled_from(["bilinear", "bicubic", "hamming", "opencv-bilinear"])),
        mean=draw(levels),
        std=draw(levels),
    )
    if steps.resize.startswith("timm-"):
        border = tuple(round(255 * level) for level in steps.mean)
        padding = border if steps.resize == "timm-border" else 0
        return replace(steps, crop_fraction=draw(st.floats(0.5, 1.5)), pad_value=padding)
    return replace(
        steps,
        size=tuple(sorted(steps.size)),
        width_first=draw(st.booleans()),
        multiple_of=draw(st.sampled_from([1, 4])),
        least=draw(st.sampled_from([1, 8])),
        crop=draw(st.none() | sides),
        channel_order=draw(st.sampled_from(["rgb", "bgr"])),
        value_range=draw(st.sampled_from([1, 1.0, 2.0, 255, 255.0])),
    )


@given(publishers_steps(), st.integers(1, 300), st.integers(1, 300))
def test_a_card_feeds_a_graph_as_any_publisher_does(steps, width, height):
    card = embedded_card(FILE, card_metadata("embed", image_keys(steps)))
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    found, placement = ImageInput(card, ANY_SIZE).one(frame)
    np.testing.assert_allclose(found, steps.tensor([frame]), rtol=1e-5, atol=1e-5)
    assert placement == steps.place((width, height))


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"resize": "shortest-edge", "size": [8, 8]}, "needs `shortest_edge`"),
        ({"resize": "pad", "size": [8, 8], "crop_size": [4, 4]}, "`crop_size` follows"),
        ({"resize": "crop", "size": [8, 8], "crop_fraction": 1.5}, "at most 1"),
        ({"crop_size": [4, 4]}, "`size` is missing"),
    ],
)
def test_keys_that_do_not_go_together(keys, problem):
    with pytest.raises(InputError, match=problem):
        ImageInput(embedded_card(FILE, card_metadata("embed", keys)), ANY_SIZE)


def test_what_a_crop_hides_from_a_segmenter_is_ignored(tmp_path, load):
    keys = 'resize = "shortest-edge"\nshortest_edge = 20\ncrop_size = [20, 30]'
    card = write_card(colour_segmenter(tmp_path / "a.onnx", (20, 30)), "segment", keys)
    image, classes = stripes()
    (mask,) = predict(load(card), image)
    assert (mask.classes[:, 30:90] == classes[:, 30:90]).all()
    assert (np.delete(mask.classes, np.s_[30:90], axis=1) == IGNORE).all()
