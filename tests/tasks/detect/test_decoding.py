import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.core.errors import InputError
from workers.models.activations import sigmoid
from workers.tasks.detect.decoding import require_phrases, split_phrases, to_detections


@pytest.mark.parametrize(
    "prompt",
    [
        "red car, dog",
        "Red Car. DOG.",
        "\ufeffred  car\r\n\r\ndog\n",
        "red car ; dog , Red car",
        "red car\uff0cdog\u3002",
    ],
)
def test_every_way_to_separate_phrases_gives_the_same_ones(prompt):
    assert split_phrases(prompt) == ("red car", "dog")


def test_a_decimal_point_does_not_end_a_phrase():
    assert split_phrases("1.5 litre bottle. bus 7. cat") == ("1.5 litre bottle", "bus 7", "cat")


@given(st.text(max_size=60))
def test_phrases_survive_being_joined_again(prompt):
    phrases = split_phrases(prompt)
    assert all(phrases) and split_phrases(", ".join(phrases)) == phrases


@pytest.mark.parametrize("prompt", [None, "", " , .\n"])
def test_an_empty_prompt_is_refused(prompt):
    with pytest.raises(InputError, match="prompt is empty"):
        require_phrases(prompt)


def test_a_huge_prompt_is_refused():
    with pytest.raises(InputError, match="limit"):
        split_phrases("a" * 100_000)


def test_boxes_come_in_pixels_best_first_down_to_the_floor():
    scores = np.array([[0.2, 0.3], [0.001, 0.002], [0.9, 0.1]])
    boxes = np.array([[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [0.25, 0.5, 0.5, 0.2]])
    found = to_detections(scores, boxes, (200, 100), ("a", "b"))
    assert found.class_ids.tolist() == [0, 1]
    assert found.boxes == pytest.approx(np.array([[0, 40, 100, 60], [0, 0, 200, 100]]))
    assert len(to_detections(scores, boxes, (200, 100), ("a", "b"), floor=0)) == 3


@pytest.mark.filterwarnings("error")
def test_sigmoid_takes_masked_logits():
    assert sigmoid(np.array([-np.inf, -1e4, 0, 1e4])).tolist() == [0, 0, 0.5, 1]
