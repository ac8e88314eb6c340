"""Where following looks, and what it believes. The network is a stand-in that sees colours."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.core.errors import InputError, UsageError
from workers.tasks.segment.sam2.follower import Follower
from workers.tasks.segment.sam2.networks import Decoded
from workers.tasks.segment.sam2.prompts import Prompt
from workers.tasks.segment.sam2.windows import Framing, Rect

RED, BLUE = (220, 20, 20), (20, 20, 220)


class Gullible:
    """Like SAM at its worst: whatever is not black is the object."""

    full_side, side, grid, memories, pointers = 128, 64, 4, 4, 16

    def __init__(self):
        self.crops, self.recalled = [], []

    def encode_window(self, run, crop):
        self.crops.append(crop.shape[1::-1])
        return crop.any(axis=2)

    def attend(self, run, maps, memories, pointers):
        self.recalled.append((memories, pointers))
        return maps

    def decode(self, run, maps, mask=None):
        return Decoded(np.where(maps, 9.0, -9.0), 0.9, np.zeros(8), 9 if maps.any() else -9)

    def memorise(self, run, maps, mask):
        return np.zeros((16, 4))


def scene(*squares):
    image = np.zeros((240, 320, 3), np.uint8)
    for x, y, colour, *side in squares:
        side = side[0] if side else 20
        image[max(y, 0) : max(y + side, 0), max(x, 0) : max(x + side, 0)] = colour
    return image


def follow(frames, stride=1):
    """The first frame's object, on the other frames."""
    follower, mask = Follower(network := Gullible()), frames[0].any(axis=2)
    follower.anchor(None, 0, frames[0], {1: mask})
    follower.step(None, 0, frames[0], [], {1: mask})
    steps = enumerate(frames[1:], 1)
    return [follower.step(None, n * stride, image, [1], {})[1] for n, image in steps], network


def present(found):
    return [one.mask is not None for one in found]


def test_a_small_object_is_followed_at_the_full_scale_with_bounded_memory():
    frames = [scene((x, 100, RED)) for x in range(10, 290, 5)]
    found, network = follow(frames)
    for one, image in zip(found, frames[1:], strict=True):
        assert np.array_equal(one.mask, image.any(axis=2))
    assert network.crops == [(160, 120)] * len(frames)
    assert [len(part) for part in network.recalled[-1]] == [4, 16]


def test_a_move_of_the_window_is_not_a_move_of_the_memory():
    _, network = follow([scene((x, 100, RED)) for x in range(10, 290, 5)])
    shifts = [(m[1].places - m[0].places)[0, 0] for m, _ in network.recalled[1:]]
    assert 1 <= np.count_nonzero(np.round(shifts, 3)) <= 4
    assert min(shifts) < -1 and max(shifts) < 1e-3


@pytest.mark.parametrize("square", [(250, 200, RED), (10, 10, RED, 200)])
def test_an_object_that_jumps_or_outgrows_its_window_is_masked_whole(square):
    (found,), _ = follow([scene((30, 30, RED)), scene(square)])
    assert np.array_equal(found.mask, scene(square).any(axis=2))
    assert (found.confidence < 0.5) == (square[0] == 250)


@pytest.mark.parametrize(("stride", "gap"), [(1, 12), (20, 1)])
def test_an_object_that_left_has_ended_and_costs_nothing(stride, gap):
    leaving = [scene((100, y, RED)) for y in (30, 10, -10)]
    twin = [scene((100, 5, RED))] * 5
    found, network = follow(leaving + [scene()] * gap + twin, stride)
    assert present(found) == [True] * 2 + [False] * (gap + 5)
    assert found[-1].ended and len(network.crops) == 4


@pytest.mark.parametrize("tops", [(220, 220, 220), (200, 200, 215)])
@pytest.mark.parametrize(("hidden", "again"), [(60, True), (160, False)])
def test_an_object_that_stays_at_an_edge_may_be_hidden_for_a_while(tops, hidden, again):
    """It barely reaches into the frame, or its top is covered first."""
    there = [scene((100, top, RED, 40)) for top in tops]
    found, network = follow(there + [scene()] * hidden + there[:1])
    assert present(found)[-1] == again and found[-1].ended != again
    assert len(network.crops) < 20


def test_an_object_that_is_leaving_does_not_jump_to_its_twin():
    frames = [scene((100, y, RED)) for y in (30, 10, -10)] + [scene((150, 70, RED))] * 3
    assert present(follow(frames)[0]) == [True, True, False, False, False]


def test_a_twin_that_stood_there_all_along_is_not_taken_for_a_hidden_object():
    follower, twin = Follower(Gullible()), (280, 20, RED)
    image, mask = scene((100, 100, RED), twin), scene((100, 100, RED)).any(axis=2)
    follower.anchor(None, 0, image, {1: mask})
    follower.step(None, 0, image, [], {1: mask})
    found = [follower.step(None, index, scene(twin), [1], {})[1] for index in range(1, 20)]
    assert not any(present(found)) and found[0].confidence < 0.5
    assert np.array_equal(follower.step(None, 20, image, [1], {})[1].mask, mask)


def test_an_object_that_dips_out_of_the_frame_is_found_again():
    frames = [scene((100, y, RED)) for y in (30, 10, -10, -30, -30, -10, 10)]
    assert present(follow(frames)[0]) == [True, True, False, False, True, True]


@pytest.mark.parametrize(("colour", "again"), [(RED, True), (BLUE, False)])
def test_a_hidden_object_is_searched_for_cheaply_and_known_by_its_colours(colour, again):
    frames = [scene((100, 100, RED))] * 2 + [scene()] * 100 + [scene((280, 20, colour))] * 6
    found, network = follow(frames)
    assert not any(present(found)[1:101]) and not found[-1].ended
    assert present(found)[-1] == again
    assert len(network.crops) < 30


def test_objects_close_together_share_an_encoding():
    squares = [(100, 100, RED), (130, 110, BLUE), (290, 10, BLUE)]
    follower, image = Follower(network := Gullible()), scene(*squares)
    masks = {key: scene(square).any(axis=2) for key, square in enumerate(squares)}
    follower.anchor(None, 0, image, masks)
    follower.step(None, 0, image, [], masks)
    follower.step(None, 1, image, list(masks), {})
    assert network.crops == [(160, 120)] * 4


def test_a_correction_overrules_the_frames_before_it_and_revives_an_ended_object():
    follower = Follower(network := Gullible())
    frames = [scene((100, y, RED)) for y in (30, 10, -10)] + [scene()] * 12
    frames += [scene((200, 150, RED))] * 2
    prompted = {index: {1: frames[index].any(axis=2)} for index in (0, 15)}
    for index, masks in prompted.items():
        follower.anchor(None, index, frames[index], masks)
    for index, image in enumerate(frames):
        known = prompted.get(index, {})
        found = follower.step(None, index, image, [] if known else [1], known)
    assert found[1].confidence > 0.8
    assert [memory.age for memory in network.recalled[-1][0]] == [0, 0]


def test_a_pass_resumes_from_stored_masks_with_its_guard_intact():
    follower, frames = Follower(Gullible()), [scene((100, y, RED)) for y in (50, 30, 10, -10)]
    follower.anchor(None, 0, frames[0], {1: frames[0].any(axis=2)})
    for index, image in enumerate([*frames[1:], *[scene()] * 12], 1):
        follower.step(None, index, image, [], {1: image.any(axis=2) if image.any() else None})
    assert follower.step(None, 16, frames[2], [1], {})[1].ended


def test_what_cannot_be_followed_is_refused():
    follower, image = Follower(Gullible()), scene((9, 9, RED))
    with pytest.raises(UsageError, match="Object 1 has no prompted frame"):
        follower.step(None, 0, image, [1], {})
    with pytest.raises(InputError, match="not of that frame's size"):
        follower.anchor(None, 0, image, {1: np.ones((5, 5), bool)})
    follower.anchor(None, 0, image, {1: image.any(axis=2)})
    with pytest.raises(InputError, match="Frame 1 is 320×100"):
        follower.step(None, 1, image[:100], [1], {})


@pytest.mark.parametrize(
    "prompt",
    [
        Prompt(),
        Prompt(((5, 5, False),)),
        Prompt(((320, 5, True),)),
        Prompt(((float("nan"), 5, True),)),
        Prompt(box=(9, 9, 9, 20)),
        Prompt(box=(320, 0, 324, 20)),
        Prompt(box=(0, 0, 640, 480)),
        Prompt(box=(0, 0, float("nan"), 9)),
    ],
)
def test_a_prompt_that_points_at_nothing_in_the_frame_is_refused(prompt):
    with pytest.raises(UsageError):
        prompt.check((320, 240))


@st.composite
def frames_with_boxes(draw):
    size = draw(st.tuples(st.integers(1, 4000), st.integers(1, 4000)))
    spans = (st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True) for side in size)
    boxes = st.tuples(*(span.map(sorted) for span in spans)).map(Rect.of_spans)
    return size, draw(st.lists(boxes, min_size=1, max_size=5))


@given(frames_with_boxes(), st.sampled_from([0.4375, 0.5, 1]))
def test_each_window_holds_its_object_inside_the_frame_and_is_kept(case, least):
    framing, boxes = Framing(case[0], least), dict(enumerate(case[1]))
    windows = framing.plan(boxes)
    for key, box in boxes.items():
        assert windows[key] | box == windows[key]
        assert windows[key] | framing.whole == framing.whole
        assert framing.suits(windows[key], box)
    assert set(framing.plan(boxes, list(windows.values())).values()) <= set(windows.values())
