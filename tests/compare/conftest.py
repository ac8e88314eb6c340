import pytest

from tests.support.comparing import colour_card, spoil_dark_frames


@pytest.fixture(scope="package")
def card(tmp_path_factory):
    return colour_card(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="package")
def wrong_in_the_dark(card):
    return spoil_dark_frames(card.with_name("colours.onnx"), card.with_name("wrong.onnx"))


@pytest.fixture(scope="package")
def nan_in_the_dark(card):
    return spoil_dark_frames(
        card.with_name("colours.onnx"), card.with_name("nan.onnx"), float("nan")
    )
