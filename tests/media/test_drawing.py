import numpy as np
import pytest

from tests.support.detections import frame
from tests.support.media import write_images
from workers.core.errors import UsageError
from workers.core.frames import FrameSet, Source
from workers.core.overlays import BoxMark, Lines
from workers.media.drawing import draw_boxes, draw_mask, draw_overlay
from workers.media.images import read_image
from workers.media.inputs import resolve_input
from workers.media.pictures import picture_writer, playing_rate

RED = (255, 0, 0)
BLACK = np.zeros((100, 200, 3), np.uint8)


def test_a_box_is_an_outline_with_its_label_above():
    drawn = draw_boxes(BLACK, [BoxMark((50, 40, 150, 90), RED, "dog 0.90")])
    assert tuple(drawn[70, 50]) == tuple(drawn[90, 100]) == tuple(drawn[30, 51]) == RED
    assert not drawn[45:85, 55:145].any() and not BLACK.any()


def test_a_dashed_box_has_gaps():
    edge = draw_boxes(BLACK, [BoxMark((50, 40, 150, 90), RED, dashed=True)])[40, 50:150, 0]
    assert 0.3 < (edge > 0).mean() < 0.7


@pytest.mark.parametrize("pixels", [BLACK, BLACK[:1, :1]])
def test_wild_boxes_and_labels_are_drawn_within_the_picture(pixels):
    marks = [
        BoxMark((-1e9, -1e9, 1e9, 1e9), RED, "猫\n\udcff"),
        BoxMark((9, 9, 3, 3), RED, "", True),
    ]
    drawn = draw_boxes(pixels, marks)
    assert drawn.shape == pixels.shape and drawn.any()


def test_a_mask_tints_its_classes_and_outlines_them():
    classes = np.zeros((50, 100), np.uint8)
    classes[10:40, 10:40] = 1
    drawn = draw_mask(BLACK, classes, np.array([(9, 9, 9), (200, 0, 0)], np.uint8), 0.5)
    assert [drawn[50, x].tolist() for x in (5, 20, 50)] == [[0, 0, 0], [200, 0, 0], [100, 0, 0]]


def test_an_overlay_follows_a_resized_picture():
    lines = Lines(np.array([[21.0, 41.0]]), np.array([[301.0, 41.0]]), np.array(RED))
    drawn = draw_overlay(BLACK, lines, scale=0.5)
    assert drawn[20, 10:150, 0].all() and not drawn[20, 160:].any()


def test_a_sampled_video_keeps_its_pace(tmp_path):
    video = Source(tmp_path, "clip.mp4", "video", 300, 8, 8, 10.0, "")
    assert playing_rate([FrameSet(video, np.arange(0, 300, 5))]) == 6
    assert playing_rate([FrameSet(video, np.array([0, 299]))]) == 1


def test_many_frames_go_to_a_folder_but_not_to_one_picture(tmp_path):
    shot = frame(None, index=12)
    sets = [FrameSet(shot.ref.source, np.array([11, 12]))]
    with picture_writer(tmp_path, sets) as add:
        add(shot, BLACK + 7)
    assert (read_image(tmp_path / "clip_000012.png") == 7).all()
    with pytest.raises(UsageError, match="2 frames"), picture_writer(tmp_path / "a.png", sets):
        pass


@pytest.mark.parametrize("source", ["in", "in/frame_0.png"])
@pytest.mark.parametrize("output", ["in", "in/frame_0.png"])
def test_painted_frames_never_replace_their_originals(tmp_path, source, output):
    write_images(tmp_path / "in", 1)
    sets, _ = resolve_input(tmp_path / source)
    with pytest.raises(UsageError, match="could replace"), picture_writer(tmp_path / output, sets):
        pass
