"""A runtime can compute a sound Q/DQ graph wrongly, and only a whole model shows it."""

import pytest

from tests.support.pipelines import copy_photos


@pytest.mark.verify
def test_detr_in_static_int8_holds_on_both_runtimes(cli, data, tmp_path):
    copy_photos(data, tmp_path / "judged", 6)
    copy_photos(data, tmp_path / "held", 6, first=74)
    names = "openvino", "openvino:int8-static", "onnxruntime:int8-static"
    engines = (word for name in names for word in ("--engine", name))
    gate = "--calibration", tmp_path / "held", "--fail-under", 0.9, "-o", tmp_path / "report"
    print(cli("compare", "detect", tmp_path / "judged", *engines, *gate).out)
