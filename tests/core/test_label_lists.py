import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.core.errors import InputError
from workers.core.label_lists import in_order, read_label_list
from workers.models.cards.reading import read_labels


def saved(folder, text):
    (folder / "labels.txt").write_text(text, "utf-8")
    return folder / "labels.txt"


@pytest.mark.parametrize(
    "text",
    [
        "cat\n\nhot dog\n",
        "#\n# my classes\n#\ncat  # and kittens\n//bird\nhot dog",
        "```text\ncat\nhot dog\n```",
        "0: cat\n1: hot dog",
        "1:hot dog\n0:cat",
        "0 cat\n1  hot dog",
        "0\tcat\n1\thot dog",
        "0,cat\n1,hot dog",
        "0. cat\n1. hot dog",
        "names:\n  0: cat\n  1: hot dog",
        "names:\n  - cat\n  - hot dog",
        "{0: 'cat',\n 1: \"hot dog\"}",
    ],
)
def test_lists_as_people_type_them(tmp_path, text):
    assert read_labels(saved(tmp_path, text)) == ["cat", "hot dog"]


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["!", "#", "$", "{", "}"],
        ["#1", "#2", "C#"],
        ["4:3", "16:9", "0.5 l", "1,000"],
        ["1 euro", "2 euro", "5 cent"],
        ["0 stars", "1 star", "2 stars"],
        ["0 deg", "90 deg"],
        ["n01440764 tench, Tinca tinca", "10 downing street"],
    ],
)
def test_names_that_only_look_like_ids_or_comments_stay(tmp_path, names):
    assert read_labels(saved(tmp_path, "\n".join(names))) == names


def test_stated_ids_hold_where_some_are_missing(tmp_path):
    assert read_labels(saved(tmp_path, "0  cat\n2  dog")) == ["cat", "N/A", "dog"]
    assert read_label_list(saved(tmp_path, "3: cat"), first=1) == {3: "cat"}
    assert read_label_list(saved(tmp_path, "cat"), first=1) == {1: "cat"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0: cat\n\ndog", "line 3: it has no id"),
        ("0: cat\n0: dog", "line 2: the id 0 is taken"),
        ("# nothing yet", "holds no labels"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_label_list(saved(tmp_path, text))


@given(
    st.lists(st.from_regex(r"[a-zé猫]{1,5}( [a-z]{1,5})?", fullmatch=True), min_size=1, max_size=6),
    st.sampled_from(["{1}", "{0}: {1}", "{0}={1}", "{0}\t{1}", " {0}: '{1}',"]),
    st.sampled_from(["\n", "\r\n\r\n", "\n# 7: note\n"]),
)
def test_no_spelling_of_a_list_shifts_its_classes(tmp_path, names, line, between):
    text = between + between.join(line.format(*entry) for entry in enumerate(names))
    assert in_order(read_label_list(saved(tmp_path, text))) == names
