"""A runtime can compute a sound Q/DQ graph wrongly, and only a whole model shows it."""

import shutil

import pytest


@pytest.mark.verify
def test_detr_in_static_int8_holds_on_both_runtimes(cli, data, tmp_path):
    photos = sorted((data / "coco" / "images").iterdir())
    for name, chosen in (("judged", photos[:6]), ("held", photos[-6:])):
        (tmp_path / name).mkdir()
        for photo in chosen:
            shutil.copy(photo, tmp_path / name)
    names = "openvino", "openvino:int8-static", "onnxruntime:int8-static"
    engines = (word for name in names for word in ("--engine", name))
    gate = "--calibration", tmp_path / "held", "--fail-under", 0.9, "-o", tmp_path / "report"
    print(cli("compare", "detect", tmp_path / "judged", *engines, *gate).out)
