import random
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import EXAMPLE_CARDS, REPOSITORY
from workers.core.errors import FramescopeError, InputError, NewerFormatError
from workers.models.cards.draft import Draft
from workers.models.cards.reading import parse_card, read_card

HEAD = 'task = "detect"\nfile = "a.onnx"\n\n'
EXAMPLES = list(EXAMPLE_CARDS.values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEAD + "lables = []", r"line 4: .*`lables`.*\n.*`labels`"),
        (HEAD + '[outputs]\nboxes = "b"\nlogit = "l"', r"line 6: .*`logit`.*\n.*`logits`"),
        (HEAD + '[inputs]\nimage = "x"\nsize = 3', r"line 6: .*\n.*above \[inputs\]"),
        (HEAD + '[ouputs]\nboxes = "b"', r"line 4: .*`ouputs`"),
        (HEAD + 'palette = ["#000000"]', r"line 4: a detect card has no key `palette`"),
        (HEAD + 'resize = "strech"', r"line 4: `resize` has 'strech'.*'stretch'"),
        (HEAD + "size = [640, 0]", r"line 4: `size` has 0"),
        (HEAD + "size = 100000", r"line 4: `size`.*8192"),
        (HEAD + "std = [1, 0, 1]", r"line 4: `std`"),
        (HEAD + "mean = nan", r"line 4: `mean`"),
        (HEAD + 'labels = "absent.txt"', r"line 4: .*absent\.txt"),
        (HEAD + 'factory = "a.py:b"', r"line 4: .*one model"),
        (HEAD + "size = [1,,]", r"not valid TOML.*line 4"),
        (HEAD + "size =\u00a0640", r"line 4.*\n.*no-break space"),
        (HEAD + "resize = \u201cpad\u201d", r"line 4.*\n.*curly quotes"),
        (HEAD + "size = " + "[" * 5000, r"nested too deeply"),
        ('\ntsak = "detect"', r"line 2: .*`tsak`.*\n.*`task`"),
        ('task = "caption"', r"line 1: .*\n.*embed, detect"),
        ("", r"`task` is missing"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_mistake_is_named_with_its_line(text, expected):
    with pytest.raises(InputError, match=r"my\.toml.*" + expected):
        parse_card(text, Path("my.toml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_saved_on_windows(tmp_path, encoding):
    (tmp_path / "names.txt").write_bytes("猫\r\n\r\n red car \r\n".encode(encoding))
    text = HEAD + 'labels = "names.txt"\nresize = "Letterbox"\nsize = 64\nmean = 0\n'
    (tmp_path / "a.toml").write_bytes(text.replace("\n", "\r\n\r\n").encode(encoding))
    card = read_card(tmp_path / "a.toml")
    assert (card.labels, card.resize, card.size) == (["猫", "red car"], "letterbox", [64, 64])


def test_an_empty_label_file_is_refused(tmp_path):
    (tmp_path / "names.txt").write_text("\n")
    with pytest.raises(InputError, match=r"line 4: .*names\.txt holds no labels"):
        parse_card(HEAD + 'labels = "names.txt"', tmp_path / "a.toml")


def test_versions():
    card = read_card(REPOSITORY / "tests" / "samples" / "card-v1" / "model.toml")
    assert (card.task, card.palette[1], card.inputs) == ("segment", [255, 0, 16], {"image": "x"})
    with pytest.raises(NewerFormatError):
        parse_card(f"version = 2\nnovelty = 1\n{HEAD}", Path("a.toml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_examples_parse_and_their_mutations_never_crash(example):
    assert read_card(example).file.endswith(".onnx")
    for seed in range(60):
        chance, text = random.Random(seed), example.read_text("utf-8")
        at = chance.randrange(len(text))
        piece = chance.choice(["", "[", '"', "\n", "=", "-1", "{a=1}", "true", "\\u0000", ".", "~"])
        with suppress(FramescopeError):
            parse_card(text[:at] + piece + text[at + chance.randrange(9) :], example)


@given(st.lists(st.text(min_size=1).filter(lambda label: "\0" not in label), max_size=30))
def test_any_labels_survive_a_draft(labels):
    text = Draft({"task": "detect", "file": "a.onnx", "labels": labels}, (), (), ()).text({})
    assert parse_card(text, Path("a.toml")).labels == labels
