import numpy as np
import pytest
from PySide6.QtCore import QRectF
from PySide6.QtGui import QImage

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.overlays import items_of
from guiapp.canvas.view import FrameView
from workers.core.overlays import Boxes, BoxMark, LabelPlaces
from workers.core.run_lengths import RunLengths

RED = (255, 0, 0)


@pytest.fixture
def view(qtbot):
    view = FrameView()
    qtbot.addWidget(view)
    view.resize(400, 300)
    with qtbot.waitExposed(view):
        view.show()
    view.set_pixels(np.zeros((600, 800, 3), np.uint8))
    return view


def red_pixels(view):
    image = view.viewport().grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
    pixels = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), -1, 4)
    return (pixels[..., :3] == RED).all(axis=2)


@pytest.mark.parametrize("area", [QRectF(0, 0, 800, 600), QRectF(190, 190, 24, 18)])
def test_a_line_and_its_label_keep_their_size_at_any_zoom(view, area):
    view.set_overlay("boxes", None, [BoxesItem([BoxMark((200, 200, 600, 500), RED, "dog")])])
    view.show_region(area)
    red, corner = red_pixels(view), view.to_widget(200, 200).toPoint()
    line = np.flatnonzero(red[corner.y() + 40, : corner.x() + 50])
    assert len(line) == 2 and abs(line.mean() - corner.x()) <= 1.5
    assert 15 <= red[: corner.y(), corner.x() + 1].sum() <= 17


def test_a_point_picks_the_smallest_box_around_it():
    boxes = BoxesItem([BoxMark((0, 0, 100, 100), RED), BoxMark((40, 40, 60, 60), RED)])
    assert [boxes.row_at(x, 50) for x in (10, 50, 200)] == [0, 1, None]
    assert BoxesItem().row_at(0, 0) is None


def test_labels_stay_in_the_picture_and_off_each_other():
    places = LabelPlaces(100, 10)
    assert [places.take(80, 50, 40) for _ in range(3)] == [(60, 40), (60, 50), None]
    assert places.take(-9, -9, 40) == (0, 0)


def show(view, *marks):
    view.set_overlay("boxes", None, items_of(Boxes(marks)))


def is_red(view, x, y):
    point = view.to_widget(x, y).toPoint()
    return red_pixels(view)[point.y() - 2 : point.y() + 3, point.x() - 2 : point.x() + 3].any()


@pytest.mark.parametrize("area", [QRectF(0, 0, 800, 600), QRectF(280, 280, 40, 30)])
def test_a_mask_is_outlined_in_place_at_any_zoom(view, area):
    inside = np.zeros((600, 800), bool)
    inside[250:400, 300:500] = True
    show(view, BoxMark((200, 200, 600, 500), RED, mask=RunLengths.from_pixels(inside)))
    view.show_region(area)
    assert [is_red(view, x, 295) for x in (285, 300, 315)] == [False, True, False]
    tints = (
        view.viewport().grab().toImage().pixelColor(view.to_widget(x, 295).toPoint())
        for x in (285, 315)
    )
    assert [colour.red() for colour in tints] == [0, 102]


def test_a_rotated_box_and_a_pose_are_drawn_and_picked_by_their_own_lines(view):
    diamond = ((400, 100), (600, 300), (400, 500), (200, 300))
    pose = {"points": ((300, 300), (500, 300)), "limbs": ((0, 1),)}
    mark = BoxMark((200, 100, 600, 500), RED, corners=diamond, **pose)
    show(view, mark)
    assert [is_red(view, *at) for at in ((500, 200), (400, 300), (600, 100))] == [True, True, False]
    assert [BoxesItem([mark]).row_at(x, 150) for x in (400, 250)] == [0, None]
