import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtGui import QFont, QFontMetrics

from guiapp.widgets.eliding import shortened


class Monospaced:
    horizontalAdvance = staticmethod(len)

    def elidedText(self, text, mode, width):
        return text[: max(width - 1, 0)] + "…"[:width]


@pytest.mark.parametrize(
    ("text", "forms"),
    [
        ("a1/clips/bottle.mp4", ["…/clips/bottle.mp4", "…/bottle.mp4", "bottle.mp4", "bottle"]),
        ("clips/bottle.mp4#12", ["…/bottle.mp4#12", "bottle.mp4#12", "bottle#12"]),
        ("Saved /home/me/a.json", ["Saved …/me/a.json", "Saved …/a.json", "Saved a.json"]),
        ("openvino@lab/cpu=runs/best.onnx", ["openvino@lab/cpu=…/best.onnx"]),
        (r"C:\data\a.jpg", [r"…\data\a.jpg", r"…\a.jpg"]),
        ("/model.22/dfl/Conv", ["/model.22/dfl/Co…"]),
        ("12 / 40 frames, 3.5/s", ["12 / 40 frames, 3.…"]),
    ],
)
def test_a_file_s_name_goes_last(text, forms):
    for form in [text, *forms]:
        assert shortened(Monospaced(), text, len(form)) == form


def test_a_sentence_loses_its_end_and_a_name_its_middle(qapp):
    metrics = QFontMetrics(QFont())
    assert shortened(metrics, "A long sentence. " * 9 + "And its end.", 150).endswith("…")
    assert shortened(metrics, "a-long-name-" * 9 + "012.mp4", 150).endswith("012")


@given(st.text("ab/\\.…= #1", max_size=40), st.integers(0, 40))
def test_any_text_fits_and_only_changes_if_it_must(text, width):
    short = shortened(Monospaced(), text, width)
    assert len(short) <= width and (short == text or len(text) > width)
